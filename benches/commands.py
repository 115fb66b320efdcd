"""Time every command on a usual input, and on one ten times as large.

    python benches/commands.py target/release/fathom WORK_FOLDER [WORD...]

With words, it runs only the rows whose names hold one. The inputs are simulated, from seeds that
nothing was tuned on, and stay in the work folder. It needs OpenCV. Each cell is the time, the
CPU time in brackets, and the peak memory.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import cv2

FATHOM = str(Path(sys.argv[1]).resolve())
# In a row, {} is 1 or 10. `wide` has that many times the pixels, and the others of everything else.
ROWS = {
    "demo": "demo --frames {}0",
    "run, one image": "run wide{}/0-color.png --objects set1",
    "run, 60 images, pixels": "run wide{} --objects set1",
    "run, images, length": "run long{} --objects set1",
    "run, untracked, pixels": "run wide{} --objects set1 --no-track",
    "record, pixels": "record wide{0} -o wide{0}.mcap",
    "record, length": "record long{0} -o long{0}.mcap",
    "run, recording, pixels": "run wide{}.mcap --objects set1",
    "run, recording, length": "run long{}.mcap --objects set1",
    "run --record, pixels": "run wide{0}.mcap --objects set1 --record out{0}.mcap",
    "inspect, recording": "inspect long{}.mcap",
    "inspect, data set": "inspect set{}",
    "teach, pixels": "teach x wide{0}.mcap --into taught{0} --box BOX",
    "teach --place, pixels": "teach x wide{0}.mcap --into out{0} --place",
    "forget": "forget x --from taught{}",
    "fit": "fit set{0} -o m{0}.onnx --recipe object",
    "fit, sparse": "fit set{0} -o sparse{0}.onnx --recipe yu2012",
    "eval": "eval m1.onnx set{}",
    "eval --report": "eval m1.onnx set{} --report out.html",
    "eval --features": "eval m1.onnx set{} --features out.npy",
    "eval --trials": "eval m1.onnx set{} --trials 3",
    "export": "export m{}.onnx -o out.onnx",
    "inspect, model": "inspect m{}.onnx",
    "update": "update m{0}.onnx --into slot{0}.onnx",
    "bench": "bench scene --frames {}00",
    "soak": "soak --frames {}000",
    "doctor": "doctor",
}


def fathom(line: str) -> str:
    done = subprocess.run([FATHOM, *line.split()], capture_output=True, text=True, check=True)
    return done.stdout


def make_inputs() -> None:
    fathom("teach x sim:4321 --into shots --place --views 60 --seconds 8")
    shots = sorted(Path("shots").rglob("*-color.png"))
    for name, count, scale in [("wide1", 60, 1), ("wide10", 60, 3.2), ("long10", 600, 1)]:
        Path(name).mkdir()
        for index in range(count):
            for kind, blend in [("color", cv2.INTER_CUBIC), ("depth", cv2.INTER_NEAREST)]:
                shot = str(shots[index % len(shots)]).replace("color", kind)
                image = cv2.imread(shot, cv2.IMREAD_UNCHANGED)
                assert image is not None
                image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=blend)
                cv2.imwrite(f"{name}/{index}-{kind}.png", image)
        f, x, y = 576 * scale, 320 * scale - 0.5, 240 * scale - 0.5
        camera = {"intrinsic_matrix": [f, 0, 0, 0, f, 0, x, y, 1], "depth_scale": 1000}
        Path(name, "intrinsic.json").write_text(json.dumps(camera))
    Path("long1").symlink_to("wide1")
    # Six classes of 30 views, in three lessons each; and sixty such classes.
    for seed in range(4400, 4403):
        source = f"sim{seed}.mcap"
        fathom(f"record sim:{seed} -o {source} --frames 60")
        for index, box in enumerate(boxes(source)):
            fathom(f"teach c{index} {source} --into set1 --views 10 --box {box}")
    for index in range(60):
        shutil.copytree(f"set1/c{index % 6}", f"set10/c{index}")


def boxes(source: str) -> list[str]:
    first = json.loads(fathom(f"run {source} --scene none --frames 1 --json"))
    return [",".join(map(str, thing["box"])) for thing in first["objects"]]


def measure(line: str, size: int) -> str:
    words = line.format(size).split()
    words = [boxes(words[2])[0] if word == "BOX" else word for word in words]
    for flag, name in itertools.pairwise(words):
        if flag in ["-o", "--record", "--into"]:
            shutil.rmtree(name) if Path(name).is_dir() else Path(name).unlink(missing_ok=True)
    if words[0] == "update":
        fathom(f"export object -o {words[-1]}")
    start = time.monotonic()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([FATHOM, *words], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, busy = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.2f} s ({busy:.2f}), {usage.ru_maxrss >> 10} MiB" if status == 0 else "FAILED"


def viewer(size: int) -> str:
    """The time of a request for a frame that is waiting, when none has been drawn of late."""
    line = [FATHOM, "run", f"wide{size}/0-color.png", "--view", "0"]
    opener, times = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    with subprocess.Popen(
        line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        url = next(m[0] for x in run.stderr or [] if (m := re.search(r"http://\S+", x)))
        for _ in range(11):
            time.sleep(0.15)
            start = time.monotonic()
            length = len(opener.open(url + "frame").read())
            times.append(time.monotonic() - start)
        run.terminate()
    return f"{1e3 * sorted(times)[5]:.1f} ms, {length >> 10} KiB"


def main() -> None:
    work, words = Path(sys.argv[2]), sys.argv[3:] or [""]
    work.mkdir(exist_ok=True)
    os.chdir(work)
    if not Path("set10").exists():
        make_inputs()
    fathom("run sim --frames 1 --objects set1")
    for name, line in [*ROWS.items(), ("viewer, pixels", "")]:
        if any(word in name for word in words):
            small, large = (measure(line, size) if line else viewer(size) for size in (1, 10))
            print(f"| {name} | {small} | {large} |", flush=True)


if __name__ == "__main__":
    main()
