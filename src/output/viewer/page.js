"use strict";
// Labels reach the page through textContent and URLSearchParams alone, so they stay text.
const $ = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const boxes = new Map();
let size = { width: 640, height: 480 };
let classes = { objects: null, places: null };
// What is to be taught: {id}, {box}, or {} for whatever is in front.
let pick = {};

const url = (path, query = {}) => `${path}?${new URLSearchParams(token ? { ...query, token } : query)}`;
const counted = (views) => `${views} view${views === 1 ? "" : "s"}`;
const caption = ({ label, confidence }) => (label === null ? "unknown" : `${label} ${Math.round(100 * confidence)}%`);

async function ask(address, options) {
  const response = await fetch(address, options);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.split("\n")[0].replace(/:$/, "."));
  return answer;
}

const post = (path, body) =>
  ask(url(path), { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

function say(text, bad = false) {
  $("outcome").textContent = text;
  $("outcome").classList.toggle("bad", bad);
}

function place(element, [x0, y0, x1, y1]) {
  const [across, down] = [(x) => `${(100 * x) / size.width}%`, (y) => `${(100 * y) / size.height}%`];
  Object.assign(element.style, { left: across(x0), top: down(y0), width: across(x1 - x0), height: down(y1 - y0) });
}

function choose(what) {
  pick = what;
  $("picked").classList.remove("lost");
  for (const [id, box] of boxes) box.setAttribute("aria-pressed", id === pick.id);
  $("drawn").hidden = !pick.box;
  if (pick.box) place($("drawn"), pick.box);
  const isObject = "id" in pick || "box" in pick;
  $("place").checked = !classes.objects || ($("place").checked && !isObject);
  $("picked").textContent =
    !classes.objects && !classes.places ? "To teach here, run with a folder for the objects or for the scene."
    : $("place").checked ? "Name this place."
    : isObject ? "Name what is marked in blue. Over 5 s, turn it or move round it."
    : "Click an object, or hold one up in the middle of the view, and name it.";
}

function newBox(id) {
  const box = Object.assign(document.createElement("button"), { type: "button", className: "box" });
  box.append(...["name", "range"].map((className) => Object.assign(document.createElement("span"), { className })));
  box.setAttribute("aria-pressed", id === pick.id);
  box.onclick = () => {
    choose(id === pick.id ? {} : { id });
    say("");
    $("label").focus({ preventScroll: true });
  };
  boxes.set(id, $("boxes").appendChild(box));
  return box;
}

async function show({ width, height, color, depth, result }) {
  size = { width, height };
  $("stage").style.setProperty("--aspect", width / height);
  $("color").src = `data:image/jpeg;base64,${color}`;
  $("depth").src = `data:image/jpeg;base64,${depth}`;
  await $("color").decode();
  $("scene").textContent = result.scene ? `Scene: ${caption(result.scene)}` : "";
  for (const [id, box] of boxes) {
    if (!result.objects.some((object) => object.id === id)) boxes.delete(id), box.remove();
  }
  if ("id" in pick) $("picked").classList.toggle("lost", !boxes.has(pick.id));
  for (const object of result.objects) {
    const box = boxes.get(object.id) ?? newBox(object.id);
    const [x0, y0, , y1] = object.box;
    place(box, object.box);
    const marks = { known: object.label !== null, high: y0 < 0.06 * height, low: y1 > 0.94 * height, right: x0 > 0.75 * width };
    for (const [mark, on] of Object.entries(marks)) box.classList.toggle(mark, on);
    box.label = object.label;
    box.firstChild.textContent = caption(object);
    box.lastChild.textContent = `${Math.hypot(...object.position_m).toFixed(2)} m`;
  }
}

function showHealth(health, problems) {
  $("health").className = health?.state ?? "";
  $("health").textContent = !health ? "not connected"
    : `${health.state} · ${health.result_hz.toFixed(0)} Hz · ${health.latency_ms.p50.toFixed(1)} ms · ${health.dropped} dropped`;
  $("problem").textContent = [health?.problem, ...problems].filter(Boolean).join(". ");
  $("problem").hidden = !$("problem").textContent;
}

function classItem({ label, views, previews }, isPlace, version, open) {
  const item = $("class").content.firstElementChild.cloneNode(true);
  const preview = (view) => url("preview", { label, view, place: isPlace, version });
  item.querySelector("img").src = preview(0);
  item.querySelector(".name").textContent = label;
  item.querySelector(".count").textContent = counted(views);
  item.querySelector("details").ontoggle = () =>
    item.querySelector(".views").replaceChildren(
      ...Array.from({ length: previews }, (_, view) => Object.assign(new Image(), { src: preview(view), alt: "" })),
    );
  item.querySelector("button").onclick = () => {
    if (!confirm(`Forget ${counted(views)} of “${label}”?`)) return;
    post("forget", { label, place: isPlace }).then(() => say(`Forgot “${label}”.`), (error) => say(error.message, true));
  };
  item.querySelector("details").open = open;
  return item;
}

function restoreButton(label, place) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: `Restore “${label}”` });
  button.onclick = () =>
    post("restore", { label, place }).then(({ views }) => say(`Restored ${counted(views)} of “${label}”.`), (error) => say(error.message, true));
  return button;
}

async function showForgotten() {
  const { objects, places } = await ask(url("forgotten"));
  const buttons = (list, place) => Array.from(new Set(list.map(({ label }) => label)), (label) => restoreButton(label, place));
  $("forgotten").lastChild.replaceChildren(...buttons(objects, false), ...buttons(places, true));
  $("forgotten").hidden = objects.length + places.length === 0;
}

async function showClasses(version) {
  classes = await ask(url("classes"));
  await showForgotten();
  for (const kind of ["objects", "places"]) {
    const list = $(kind).querySelector("ul");
    const open = new Set(Array.from(list.querySelectorAll("[open] .name"), (name) => name.textContent));
    const item = (one) => classItem(one, kind === "places", version, open.has(one.label));
    list.replaceChildren(...(classes[kind] ?? []).map(item));
    $(kind).hidden = !classes[kind];
  }
  $("labels").replaceChildren(...[...(classes.objects ?? []), ...(classes.places ?? [])].map(({ label }) => new Option(label)));
  $("as-place").hidden = !(classes.objects && classes.places);
  if (!$("teach").ariaBusy) $("controls").disabled = !classes.objects && !classes.places;
  choose(pick);
}

$("place").onchange = () => choose({});

$("teach").onsubmit = async (event) => {
  event.preventDefault();
  const turning = event.submitter === $("turning");
  const lesson = { label: $("label").value, ...($("place").checked ? { place: true } : pick), ...(turning && { seconds: 5 }) };
  [$("controls").disabled, $("teach").ariaBusy] = [true, "true"];
  say(turning ? "Looking for 5 s: show it from all sides…" : "Looking…");
  const before = boxes.get(lesson.id)?.label;
  try {
    const { label, views } = await post("teach", lesson);
    const rival = before && before !== label ? ` It was named “${before}”: if that was a mistaken lesson, forget it.` : "";
    say(`Taught “${label}” from ${counted(views)}.${rival}`);
    $("label").value = "";
    choose({});
  } catch (error) {
    say(error.message, true);
  }
  [$("controls").disabled, $("teach").ariaBusy] = [false, null];
};

// With a mouse, a drag marks a box where no object is found. A finger scrolls the page.
$("color").onpointerdown = (down) => {
  const at = ({ clientX, clientY }) => {
    const { left, top, width, height } = $("color").getBoundingClientRect();
    const within = (share, length) => Math.round(Math.min(Math.max(share, 0), 1) * length);
    return [within((clientX - left) / width, size.width), within((clientY - top) / height, size.height)];
  };
  choose({});
  if (down.pointerType === "touch") return;
  $("color").setPointerCapture(down.pointerId);
  $("color").onpointermove = (move) => {
    const [[ax, ay], [bx, by]] = [at(down), at(move)];
    const box = [Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)];
    choose(box[2] - box[0] > 8 && box[3] - box[1] > 8 ? { box } : {});
  };
  $("color").onlostpointercapture = () => {
    $("color").onpointermove = null;
    if (pick.box) $("label").focus({ preventScroll: true });
  };
};

// The next frame is asked for only when the last is on the screen, so nothing queues up.
(async () => {
  for (let query = {}, listed = null; ; ) {
    try {
      const { health, problems, versions, view } = await ask(url("frame", query), { signal: AbortSignal.timeout(10000) });
      showHealth(health, problems);
      $("stage").classList.toggle("stale", !view);
      if (view) await show(view), (query = { after: view.result.frame });
      if (listed !== `${versions}`) await showClasses(`${versions}`), (listed = `${versions}`);
      await new Promise(requestAnimationFrame);
    } catch (error) {
      showHealth(null, [`Fathom does not answer: ${error.message}`]);
      $("stage").classList.add("stale");
      [query, listed] = [{}, null];
      await new Promise((wake) => setTimeout(wake, 1000));
    }
  }
})();
