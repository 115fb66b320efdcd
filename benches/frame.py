"""Times a frame to its label, and a process to its first result, against the peers in one run.

    python benches/frame.py MODEL DATASET FRAMES

MODEL has classes, and DATASET has an index.csv with a split: a peer's narrow form counts only if it
is within half a point of that peer's f32 there. FRAMES holds the 640x480 pairs that are timed, and
their intrinsic.json. It needs what network.py needs, and a release build.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import onnx
from network import ROOT, ROUNDS, Runner, peers
from preprocess import Preprocessor, Sample, read_index

FATHOM = ROOT / "target/release/fathom"
RUNS = 70
FIRST_RESULT = """
import sys, time
import cv2, onnxruntime
from preprocess import Preprocessor, Sample
start = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1])
prepare = Preprocessor(session.get_modelmeta().custom_metadata_map)
session.run(None, prepare(*Sample(*sys.argv[2:4], "").read(), float(sys.argv[4])))
print(time.perf_counter() - start)
"""


def fathom(*words: Any) -> Any:
    command = [str(word) for word in (FATHOM, *words, "--json")]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def frame_ms(run: Runner, prepare: Preprocessor, frames: list[Any], scale: float) -> float:
    times = []
    for index in range(RUNS):
        start = time.perf_counter()
        color, depth = frames[index % len(frames)]
        run(prepare(color, depth, scale))["scores"].argmax()
        times.append(time.perf_counter() - start)
    time.sleep(0.1)  # Lets its threads stop spinning.
    return 1e3 * statistics.median(times[10:])


def compare_starts(model: str, path: Path, frame: Sample, scale: float) -> None:
    ours, whole, after_imports = [], [], []
    peer = [
        sys.executable,
        "-c",
        FIRST_RESULT,
        str(path),
        str(frame.color),
        str(frame.depth),
        str(scale),
    ]
    for _ in range(7):
        start = time.perf_counter()
        fathom("run", frame.color, "--scene", model, "--objects", "none")
        middle = time.perf_counter()
        after_imports.append(float(subprocess.check_output(peer, cwd=ROOT / "benches")))
        ours.append(middle - start)
        whole.append(time.perf_counter() - middle)
    own, theirs, net = (1e3 * statistics.median(times) for times in (ours, whole, after_imports))
    print(
        f"start to first result: Fathom {own:.0f} ms, ONNX Runtime {theirs:.0f} ms ({theirs / own:.1f}x)"
    )
    print(f"  less the start of Python and its imports: {net:.0f} ms ({net / own:.1f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument(
        "--work", type=Path, help="keeps int8 models and accuracies for another run"
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    temporary = tempfile.TemporaryDirectory()
    work = (options.work or Path(temporary.name)).resolve()
    work.mkdir(parents=True, exist_ok=True)
    path, known = work / "model.onnx", work / "accuracies.json"
    subprocess.run([FATHOM, "export", options.model, "-o", path], check=True)

    prepare = Preprocessor({entry.key: entry.value for entry in onnx.load(path).metadata_props})
    train, test = (read_index(options.dataset, split) for split in ("train", "test"))
    calibration = [prepare(*sample.read()) for sample in train[:: len(train) // 32]]
    if not known.exists():
        inputs = [(prepare(*sample.read()), prepare.labels.index(sample.label)) for sample in test]
        measured = {
            name: statistics.mean(float(run(x)["scores"].argmax() == label) for x, label in inputs)
            for name, run in dict(peers(path, calibration, 1, False)).items()
        }
        known.write_text(json.dumps(measured))
    accuracies = json.loads(known.read_text())

    colors = sorted(options.frames.resolve().glob("*color*"))[:16]
    timed = [
        Sample(color, color.with_name(color.name.replace("color", "depth")), "") for color in colors
    ]
    frames = [sample.read() for sample in timed]
    scale = json.loads((options.frames / "intrinsic.json").read_text())["depth_scale"]
    for threads in options.threads:
        runners = list(peers(path, calibration, threads, False))
        bench = [
            "bench",
            options.model,
            "--source",
            options.frames,
            "--threads",
            threads,
            "--frames",
            RUNS,
        ]
        best: dict[str, float] = {}
        for turn in range(ROUNDS):
            times = [("Fathom", fathom(*bench)["frame_ms"])]
            times += [("Fathom f32", fathom(*bench, "--precision", "f32")["frame_ms"])]
            # OpenCV's threads may help or may fight the runtime's, so both are tried.
            cv2.setNumThreads(threads if turn == 1 else 1)
            times += [(name, frame_ms(run, prepare, frames, scale)) for name, run in runners]
            best |= {
                name: min(best.get(name, 1e9), *(t for n, t in times if n == name))
                for name, _ in times
            }
        print(f"{options.model}, {threads} thread(s)")
        for name, median in best.items():
            line = f"  {name:18} {median:7.2f} ms {median / best['Fathom']:5.2f}x"
            if name in accuracies:
                loss = 100 * (accuracies[name.rsplit(" ", 1)[0] + " f32"] - accuracies[name])
                line += f"  {100 * accuracies[name]:.1f}% right" + ", which rules it out" * (
                    loss > 0.5
                )
            print(line)
    compare_starts(options.model, path, timed[0], scale)


if __name__ == "__main__":
    main()
