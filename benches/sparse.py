"""Checks and times the sparse hierarchy's parts against SPAMS, PCL and LIBLINEAR, on one thread.

    python benches/sparse.py MODEL.onnx DATASET

MODEL was fitted with the recipe yu2012, and DATASET carries its own calibration. It needs
spams-bin, scikit-learn, safetensors, g++ and Debian's libpcl-dev. It fails if any part disagrees.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import spams
from safetensors.numpy import load_file
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target/sparse"
Saved = dict[str, Any]


def timed(work: Callable[[], Any], runs: int) -> tuple[float, Any]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = work()
        times.append(1e3 * (time.perf_counter() - start))
    return min(times), result


def report(saved: Saved, name: str, theirs: float, agreement: str) -> None:
    ours = saved[f"{name}.ms"][0]
    print(
        f"{name:16} Fathom {ours:8.1f} ms, peer {theirs:8.1f} ms, {theirs / ours:5.1f}x; {agreement}"
    )


def layer(saved: Saved, name: str) -> bool:
    gamma, ridge = map(float, saved[f"{name}.penalty"])
    signals, samples = (
        np.asfortranarray(saved[f"{name}.{part}"].T) for part in ("signals", "samples")
    )
    weights = {"lambda1": gamma, "lambda2": ridge, "mode": spams.PENALTY, "numThreads": 1}

    def code(atoms: Any) -> Any:
        return spams.lasso(signals, D=np.asfortranarray(atoms), **weights)

    def objective(atoms: Any, codes: Any) -> float:
        error = ((signals - atoms.astype(float) @ codes) ** 2).sum()
        return float(error / 2 + gamma * abs(codes).sum() + ridge / 2 * (codes**2).sum())

    # SPAMS is given its Gram matrix and correlations ready made too, where that is quicker.
    atoms = saved[f"{name}.atoms"]
    gram = np.asfortranarray(atoms.T @ atoms)
    theirs, codes = timed(lambda: code(atoms), 3)
    prepared, _ = timed(lambda: spams.lasso(signals, Q=gram, q=(signals.T @ atoms).T, **weights), 3)
    gap = objective(atoms, saved[f"{name}.codes"].T) / objective(atoms, codes.toarray()) - 1
    used = f"{codes.nnz / signals.shape[1]:.1f} atoms a signal"
    report(saved, f"{name}.coding", min(theirs, prepared), f"objective {gap:+.4%}, {used}")

    one_pass = {
        "K": atoms.shape[1],
        "batchsize": 512,
        "iter": samples.shape[1] // 512,
        "verbose": False,
    }
    theirs, learned = timed(lambda: spams.trainDL(samples, **one_pass, **weights), 1)
    own, other = (objective(d, code(d).toarray()) for d in (saved[f"{name}.learned"], learned))
    report(saved, f"{name}.learning", theirs, f"objective on another image {own / other - 1:+.2%}")
    return gap < 1e-3 and own < 1.02 * other


def shapes(saved: Saved) -> bool:
    program, cloud, written = WORK / "pcl", WORK / "cloud", WORK / "features"
    if not program.exists():
        headers = [
            f"-I{path}" for path in [*Path("/usr/include").glob("pcl-*"), "/usr/include/eigen3"]
        ]
        libraries = [f"-lpcl_{name}" for name in ("features", "search", "kdtree", "common")]
        source = ROOT / "benches/pcl.cpp"
        subprocess.run(
            ["g++", "-std=c++17", "-O2", *headers, source, "-o", program, *libraries], check=True
        )
    saved["cloud"].tofile(cloud)
    times = [float(word) for word in subprocess.check_output([program, cloud, written]).split()]
    count = len(saved["cloud"]) // 6
    spin, fpfh, vfh = np.split(np.fromfile(written, np.float32), [153 * count, 186 * count])
    # The share of each histogram's mass that lies in another bin.
    moved = [
        abs(saved["spin"] - spin).sum() / 2 / count,
        abs(saved["fpfh"].reshape(-1, 44)[:, :33].ravel() - fpfh / 100).sum() / 6 / count,
        abs(saved["vfh"] - vfh / 100).sum() / 8,
    ]
    for name, theirs, share in zip(["spin", "fpfh"], times, moved, strict=False):
        report(saved, name, theirs, f"{share:.4%} of the mass differs, {count} points")
    print(f"vfh              {moved[2]:.4%} of the mass differs")
    return bool(max(moved) < 0.01)


def svm(saved: Saved) -> bool:
    truths, dual = saved["svm.truths"], saved["svm.dual"]
    x = np.c_[saved["second.samples"][: len(truths)], np.ones(len(truths))]
    signs = np.where(truths[:, None] == np.arange(dual.shape[1]), 1, -1)
    theirs = LinearSVC(C=10, fit_intercept=False, tol=1e-6, max_iter=100000).fit(x, truths).coef_.T
    own, other = (
        (w**2).sum() / 2 + 10 * (np.maximum(1 - signs * (x @ w), 0) ** 2).sum()
        for w in (x.T @ dual, theirs)
    )
    print(f"svm              objective {own / other - 1:+.4%}")
    return bool(own < 1.001 * other)


def main() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    paths = [Path(path).resolve() for path in sys.argv[1:3]]
    subprocess.run(
        ["cargo", "bench", "-q", "--bench", "sparse", "--", *paths, WORK / "saved"],
        cwd=ROOT,
        check=True,
    )
    saved = load_file(WORK / "saved")
    with threadpool_limits(1):
        agree = [layer(saved, "first"), layer(saved, "second"), shapes(saved), svm(saved)]
    if not all(agree):
        raise SystemExit("a part disagrees with its peer")


if __name__ == "__main__":
    main()
