"""Time teaching and the viewer on a small taught folder and on large ones.

    python benches/teaching.py target/release/fathom [CLASSES...]

Each class has 50 views, copied from one of six simulated lessons. It needs only Python.
"""

import contextlib
import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FATHOM = Path(sys.argv[1]).resolve()


def fathom(*words: Any) -> list[Any]:
    line = [str(word) for word in (FATHOM, *words, "--json")]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    return [json.loads(row) for row in done.stdout.splitlines()]


class Run:
    """A run at 30 Hz with its viewer, and its results as they come."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stderr and process.stdout
        found = (re.search(r"http://\S+", line) for line in process.stderr)
        self.url = next(match[0] for match in found if match)
        self.pid = process.pid
        self.results: list[Any] = []
        threading.Thread(target=self.collect, args=[process.stdout]).start()

    def collect(self, lines: Iterator[str]) -> None:
        for line in lines:
            self.results.append(json.loads(line))

    def ask(self, path: str, body: Any = None) -> Any:
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"content-type": "application/json"}
        )
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

    def wait_for(self, label: str) -> None:
        while not any(thing["label"] == label for thing in self.results[-1]["objects"]):
            time.sleep(0.002)

    def latency_ms(self, seconds: float) -> float:
        first = len(self.results)
        time.sleep(seconds)
        return float(statistics.median(result["latency_ms"] for result in self.results[first:]))

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


@contextlib.contextmanager
def running(source: Path, folder: Path) -> Iterator[Run]:
    line = [FATHOM, "run", source, "--realtime", "--objects", folder, "--json", "--view", "0"]
    pipe = subprocess.PIPE
    with subprocess.Popen([str(x) for x in line], stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield Run(process)
        finally:
            process.terminate()


def browsers(run: Run) -> None:
    """Latency with nobody watching, with a reader at full speed, and with ten that never read."""
    alone, frames, end = run.latency_ms(2), 0, time.monotonic() + 2
    first, after = len(run.results), ""
    while time.monotonic() < end:
        after, frames = f"?after={run.ask('frame' + after)['view']['result']['frame']}", frames + 1
    watched = statistics.median(result["latency_ms"] for result in run.results[first:])
    port = int(run.url.rstrip("/").rpartition(":")[2])
    stalled = [socket.create_connection(("127.0.0.1", port)) for _ in range(10)]
    for connection in stalled:
        connection.sendall(b"GET /frame HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
    print(f"  latency {alone:.2f} ms alone, {watched:.2f} watched at {frames / 2:.0f} Hz,", end="")
    print(f" {run.latency_ms(2):.2f} with ten stalled browsers")


def measure(work: Path, classes: int, boxes: list[str]) -> None:
    folder, source = work / str(classes), work / "walk.mcap"
    lessons = sorted((work / "lessons").iterdir())
    # The last two objects are left untaught.
    for index in range(classes):
        shutil.copytree(lessons[index % 4], folder / f"class {index}")
    print(f"{classes} classes")
    for name in ["first start", "later start"]:
        start = time.monotonic()
        fathom("run", "sim", "--objects", folder, "--frames", 1)
        print(f"  {name} {time.monotonic() - start:.2f} s")
    with running(source, folder) as run:
        time.sleep(1.5)
        start = time.monotonic()
        run.ask("teach", {"label": "by the page", "id": 4})
        run.wait_for("by the page")
        print(f"  from the page's request to the first result {time.monotonic() - start:.2f} s")
        shutil.copytree(lessons[5], folder / ".new")
        start = time.monotonic()
        (folder / ".new").rename(folder / "by another")
        run.wait_for("by another")
        print(f"  from 50 new views on disk to the first result {time.monotonic() - start:.2f} s")
        for index in range(10):
            run.ask("teach", {"label": f"class {index % 5}", "id": index % 5 % 4})
        print(f"  {run.ask('frame')['health']['dropped']} dropped, peak {run.peak_mb():.0f} MB")
        browsers(run)
    start = time.monotonic()
    fathom("teach", "more", source, "--into", folder, "--box", boxes[0], "--frames", 30)
    middle = time.monotonic()
    fathom("forget", "more", "--from", folder)
    print(f"  teach, 30 frames, {middle - start:.2f} s; forget {time.monotonic() - middle:.3f} s")


def main() -> None:
    sizes = [int(word) for word in sys.argv[2:]] or [5, 100]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        source = work / "walk.mcap"
        fathom("record", "sim", "-o", source, "--frames", 720)
        objects = fathom("run", source, "--scene", "none", "--frames", 1)[0]["objects"]
        boxes = [",".join(map(str, thing["box"])) for thing in objects]
        for index, box in enumerate(boxes):
            fathom("teach", index, source, "--into", work / "lessons", "--box", box, "--views", 50)
        print("views a lesson:", [len(list(x.rglob("*color*"))) for x in work.glob("lessons/*")])
        for classes in sizes:
            measure(work, classes, boxes)
        time.sleep(2)
        for flags in [[], ["--no-track"]]:
            times: dict[int, list[float]] = {classes: [] for classes in sizes}
            for classes in sizes * 5:
                folder = work / str(classes)
                results = fathom(
                    "run", source, "--objects", folder, "--frames", 60 if flags else 600, *flags
                )
                times[classes].append(statistics.mean(x["latency_ms"] for x in results))
            print(
                "a frame", *flags, {n: f"{statistics.median(t):.2f} ms" for n, t in times.items()}
            )


if __name__ == "__main__":
    main()
