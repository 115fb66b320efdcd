"""Time Fathom's object finder against Open3D's plane and clusters, on the same frames.

    python benches/geometry.py FOLDER    # needs numpy and open3d, on Linux

FOLDER holds NAME-depth.png, intrinsic.json and perhaps boxes.csv. Open3D is tried in many
set-ups. With boxes.csv there are two ratios: to the fastest that finds as many boxes as Fathom,
and to the fastest that finds nine in ten.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import open3d as o3d

Box = list[float]
ROOT = Path(__file__).resolve().parent.parent


class Lens(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    units_per_metre: float


class Result(NamedTuple):
    name: str
    ms: float
    boxes: list[list[Box]]


def open3d_boxes(depth: Any, lens: Lens, stride: int, voxel_m: float, tries: int) -> list[Box]:
    """The largest plane by RANSAC, then DBSCAN on the points 1.5 to 50 cm above it."""
    pinhole = o3d.camera.PinholeCameraIntrinsic(0, 0, *lens[:4])
    cloud = o3d.geometry.PointCloud.create_from_depth_image(
        depth, pinhole, depth_scale=lens.units_per_metre, depth_trunc=2.0, stride=stride
    )
    if voxel_m:
        cloud = cloud.voxel_down_sample(voxel_m)
    plane, _ = cloud.segment_plane(0.01, 3, tries, probability=0.999)
    points = np.asarray(cloud.points)
    heights = (points @ plane[:3] + plane[3]) * np.sign(plane[3])
    points = points[(heights > 0.015) & (heights < 0.5)]
    above = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))
    spacing_m = max(voxel_m, 1.5 * stride / lens.fx)
    labels = np.asarray(above.cluster_dbscan(max(0.02, 2 * spacing_m), 4))
    pixels = points[:, :2] / points[:, 2:] * lens[:2] + lens[2:4]
    clusters = (pixels[labels == label] for label in range(labels.max(initial=-1) + 1))
    return [[*(c.min(0) - stride / 2), *(c.max(0) + stride / 2)] for c in clusters if len(c) > 8]


def time_open3d(paths: list[Path], lens: Lens, runs: int) -> list[Result]:
    images = [o3d.io.read_image(path) for path in paths]
    results = []
    samplings = [
        (2, 0.01),
        (4, 0.0),
        (4, 0.015),
        (5, 0.0),
        (6, 0.0),
        (8, 0.0),
        (12, 0.0),
        (16, 0.0),
    ]
    for (stride, voxel_m), tries in itertools.product(samplings, [30, 100]):
        o3d.utility.random.seed(0)
        times: list[list[float]] = [[] for _ in images]
        for _ in range(runs):
            boxes = []
            for image, own in zip(images, times, strict=True):
                start = time.perf_counter()
                boxes.append(open3d_boxes(image, lens, stride, voxel_m, tries))
                own.append((time.perf_counter() - start) * 1e3)
        name = f"Open3D, stride {stride}, voxel {voxel_m} m, {tries} tries"
        results.append(Result(name, statistics.mean(map(statistics.median, times)), boxes))
    return results


def time_fathom(program: str, paths: list[Path], lens: Lens, runs: int) -> Result:
    settings = [",".join(map(str, lens[:4])), str(lens.units_per_metre), str(runs)]
    output = subprocess.check_output([program, *settings, *paths], text=True)
    frames = [json.loads(line) for line in output.splitlines()]
    return Result("Fathom", statistics.mean(f["ms"] for f in frames), [f["boxes"] for f in frames])


def build() -> str:
    command = [
        "cargo",
        "build",
        "--release",
        "--bench",
        "geometry",
        "--message-format=json",
    ]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT, text=True).splitlines())
    benches = (m for m in messages if m.get("target", {}).get("kind") == ["bench"])
    return str(next(benches)["executable"])


def iou(a: Box, b: Box) -> float:
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (areas - width * height)


def read_truth(folder: Path, paths: list[Path]) -> list[tuple[int, Box]]:
    if not (folder / "boxes.csv").exists():
        return []
    frames = [path.name.removesuffix("-depth.png") for path in paths]
    rows = csv.DictReader((folder / "boxes.csv").read_text().splitlines())
    return [
        (frames.index(r["frame"]), [float(r[k]) for k in ("x0", "y0", "x1", "y1")]) for r in rows
    ]


def compare(folder: Path, program: str, runs: int) -> None:
    calibration = json.loads((folder / "intrinsic.json").read_text())
    matrix = calibration["intrinsic_matrix"]
    lens = Lens(matrix[0], matrix[4], matrix[6], matrix[7], calibration["depth_scale"])
    paths = sorted(folder.glob("*-depth.png"))
    truth = read_truth(folder, paths)

    def found(result: Result) -> int:
        return sum(any(iou(box, b) >= 0.5 for b in result.boxes[frame]) for frame, box in truth)

    ours, peers = (
        time_fathom(program, paths, lens, 5 * runs),
        time_open3d(paths, lens, runs),
    )
    for result in [ours, *peers]:
        total = sum(map(len, result.boxes))
        score = f"{found(result)} of {len(truth)} true boxes among " if truth else ""
        print(f"  {result.name:48}{result.ms:7.2f} ms  {score}{total} objects")
    bars = {"as many boxes": found(ours), "nine boxes in ten": 0.9 * len(truth)}
    for bar, boxes in (bars if truth else {"anything": 0}).items():
        if able := [peer for peer in peers if found(peer) >= boxes]:
            best = min(able, key=lambda peer: peer.ms)
            print(f"  {best.ms / ours.ms:.1f}x the fastest that finds {bar}: {best.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--program", help="time this built bench once, on the cores now allowed")
    args = parser.parse_args()
    if args.program:
        compare(args.folder, args.program, args.runs)
        return
    program, cores = build(), sorted(os.sched_getaffinity(0))
    for threads in (1, 2)[: len(cores)]:
        print(f"{threads} thread(s)", flush=True)
        os.sched_setaffinity(0, cores[:threads])
        environment = os.environ | {
            "OMP_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": "1",
        }
        subprocess.run(
            [sys.executable, *sys.argv, "--program", program],
            env=environment,
            check=True,
        )


if __name__ == "__main__":
    main()
