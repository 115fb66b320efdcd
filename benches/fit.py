"""Times `fathom fit --recipe scene` against ONNX Runtime with scikit-learn, on the same views.

    python benches/fit.py DATASET [--threads N]

The peer makes as many views with OpenCV, runs one session a thread, and fits the same ridge. It
does less than Fathom: no confidence calibration, embedding or activation ranges.
"""

import argparse
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx
from network import ort_runner
from preprocess import Array, Preprocessor, read_index
from sklearn.linear_model import RidgeClassifier
from threadpoolctl import threadpool_limits

from frame import FATHOM

VIEWS = 8


def augment(
    color: Array, depth: Array, size: tuple[int, int], random: np.random.Generator
) -> tuple[Array, Array]:
    """A closer, turned, relit view with holes and steps in its depth, at the network's size."""
    shape, closeness = np.array(depth.shape[::-1]), random.uniform(0.35, 1)
    centre = shape * (0.5 + random.uniform(-0.5, 0.5, 2) * (1 - closeness))
    warp = cv2.getRotationMatrix2D(
        tuple(centre), random.uniform(-8, 8), size[0] / shape[0] / closeness
    )
    warp[:, 2] += np.array(size) / 2 - centre
    color, depth = (
        cv2.warpAffine(p, warp, size, borderMode=cv2.BORDER_REPLICATE) for p in (color, depth)
    )
    if random.random() < 0.5:
        color, depth = cv2.flip(color, 1), cv2.flip(depth, 1)
    tones = np.linspace(0, 1, 256) ** random.uniform(0.75, 1.35) * random.uniform(200, 300)
    broad, fine = (cv2.resize(random.random((n, n), np.float32), size) for n in (13, 120))
    steps = np.rint(25000 / np.maximum(depth, 1, dtype=np.float32) + fine)
    return cv2.LUT(color, tones.clip(0, 255).astype(np.uint8)), (broad > 0.2) / steps


def peer(path: Path, dataset: Path, threads: int) -> None:
    model = onnx.load(path)
    prepare = Preprocessor({entry.key: entry.value for entry in model.metadata_props})
    branches = [
        name for node in model.graph.node for name in node.output if name.startswith("branch")
    ]
    cut = path.with_suffix(".branches.onnx")
    onnx.utils.extract_model(path, cut, ["color", "depth"], branches)
    run, samples = ort_runner(cut, 1), read_index(dataset, "train")
    width = sum(output.size for output in run(prepare(*samples[0].read())).values())
    features = np.empty((len(samples), VIEWS, width), np.float32)

    def describe(index: int) -> None:
        images, random = samples[index].read(), np.random.default_rng(index)
        for view in range(VIEWS):
            outputs = run(prepare(*(augment(*images, prepare.size, random) if view else images)))
            np.concatenate(
                [output.ravel() for output in outputs.values()], out=features[index, view]
            )

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(describe, range(len(samples))))
    labels = np.repeat([sample.label for sample in samples], VIEWS)
    with threadpool_limits(threads):
        RidgeClassifier(5, class_weight="balanced", copy_X=False).fit(
            features.reshape(-1, width), labels
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder) / "model.onnx", time.perf_counter()
        command = [FATHOM, "fit", options.dataset, "-o", path, "--threads", str(options.threads)]
        _, status, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
        if status:
            raise SystemExit("fathom fit failed")
        ours = time.perf_counter() - start
        peer(path, options.dataset, options.threads)
        theirs = time.perf_counter() - start - ours
    print(
        f"Fathom {ours:.1f} s in {usage.ru_maxrss // 1024} MiB, peer {theirs:.1f} s, {theirs / ours:.2f}x"
    )


if __name__ == "__main__":
    main()
