"""The viewer's page in Chromium. Screenshots go to target/screenshots."""

import contextlib
import http.server
import re
import shutil
import subprocess
import threading

import pytest
from conftest import FATHOM
from playwright.sync_api import expect, sync_playwright

SHOTS = FATHOM.parents[1] / "screenshots"
SCREENS = {
    "desktop": {"viewport": {"width": 1200, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True},
}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if not path:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        # No name resolves, so nothing can leave this machine.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[rules])


@contextlib.contextmanager
def demo(*flags):
    line = [FATHOM, "demo", "--view", "127.0.0.1:0", *flags]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as run:
        try:
            yield next(re.search(r"http://\S+", x)[0] for x in run.stderr if "http://" in x)
        finally:
            run.terminate()
    assert run.returncode == 0


@pytest.mark.parametrize("screen", SCREENS)
def test_an_object_is_clicked_named_previewed_and_forgotten(browser, screen, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    flags = ["--token-file", tmp_path / "token"] if screen == "phone" else []
    label = {"desktop": "my part", "phone": "<b>=1+1 ../tasse à café"}[screen]
    with demo(*flags) as url, browser.new_context(**SCREENS[screen]) as context:
        page, asked, errors = context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        unknown = page.locator(".box:not(.known)")
        expect(unknown).to_have_count(2)
        expect(page.locator("#health")).to_contain_text("streaming")
        expect(page.locator("#scene")).to_contain_text("%")
        # The boxes move, so they never hold still as a plain click wants.
        (unknown.first.tap if screen == "phone" else unknown.first.click)(force=True)
        expect(page.locator("#label")).to_be_focused()
        page.keyboard.type(label + "\n")
        expect(page.locator("#outcome")).to_contain_text(f"Taught “{label}”")
        expect(page.locator(".box.known .name", has_text=label)).to_have_count(1)
        assert page.locator("b").count() == 0

        item = page.locator("#objects li", has_text=label)
        item.locator("summary").click()
        expect(item.locator(".views img").first).not_to_have_js_property("naturalWidth", 0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.screenshot(path=SHOTS / f"{screen}.png", full_page=True)
        item.get_by_role("button", name="Forget").click()
        expect(item).to_have_count(0)
        expect(unknown).to_have_count(2)
        page.get_by_role("button", name=f"Restore “{label}”").click()
        expect(item).to_have_count(1)
        expect(page.locator("#forgotten")).to_be_hidden()
        assert not errors
        assert all(address.startswith((url.split("?")[0], "data:")) for address in asked)


def test_another_sites_page_can_neither_read_nor_change_anything(browser):
    other = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=other.serve_forever, daemon=True).start()
    with demo() as url, browser.new_context() as context:
        page = context.new_page()
        classes = page.request.get(url + "classes").json()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        tries = """async ([url, label]) => {
            const body = JSON.stringify({label}), json = {"content-type": "application/json"};
            await fetch(url + "forget", {method: "POST", mode: "no-cors", body}).catch(() => {});
            const picture = Object.assign(new Image(), {src: url + "preview?label=" + label});
            const tries = [fetch(url + "frame"), picture.decode(),
                           fetch(url + "forget", {method: "POST", headers: json, body})];
            const frame = Object.assign(document.createElement("iframe"), {src: url});
            await new Promise((done) => (document.body.appendChild(frame).onload = done));
            return (await Promise.allSettled(tries)).map(({status}) => status);
        }"""
        assert page.evaluate(tries, [url, classes["objects"][0]["label"]]) == ["rejected"] * 3
        assert page.frames[1].locator("#teach").count() == 0
        assert page.request.get(url + "classes").json() == classes
    other.shutdown()
