"""What a user of OpenCV and NumPy would write to feed a Fathom model.

It follows docs/model-file.md with the quickest calls that do each step. It does a little less than
Fathom: no check for dead input, and no search for the surface under an object.
"""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

Array = Any
PREWITT = np.ones(3, np.float32) / 6, np.array([-1, 0, 1], np.float32)


@dataclass
class Sample:
    color: Path
    depth: Path
    label: str

    def read(self) -> tuple[Array, Array]:
        color = cv2.imread(str(self.color), cv2.IMREAD_COLOR_RGB)
        return color, cv2.imread(str(self.depth), cv2.IMREAD_UNCHANGED)


def read_index(folder: Path, split: str) -> list[Sample]:
    with (folder / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    return [Sample(folder / row["color"], folder / row["depth"], row["label"]) for row in rows]


def fill_holes(depth: Array) -> Array:
    """Push-pull, in place."""
    holes = depth == 0
    if depth.size == 1 or not holes.any():
        return depth
    half = ((depth.shape[1] + 1) // 2, (depth.shape[0] + 1) // 2)
    total, count = (cv2.resize(plane, half) for plane in (depth, (~holes).astype(np.float32)))
    coarse = fill_holes(total / np.maximum(count, 1e-6))
    return cv2.copyTo(cv2.resize(coarse, depth.shape[::-1]), holes.view(np.uint8), depth)


class Preprocessor:
    """Makes the inputs of a model with the gradient encoding."""

    def __init__(self, metadata: dict[str, str]) -> None:
        spec = json.loads(metadata["fathom.input"])
        self.labels: list[str] = json.loads(metadata["fathom.labels"])
        self.size: tuple[int, int] = spec["width"], spec["height"]
        self.is_object: bool = spec["target"] == "object"
        self.smoothing: int = spec["depth"]["smoothing"]
        self.mean, self.std = (np.array(spec[key], np.float32) for key in ("mean", "std"))

    def __call__(
        self, color: Array, depth: Array, units_per_metre: float = 1000
    ) -> dict[str, Array]:
        if self.is_object:
            color, z, near, span = self.cut_out(color, depth, 0.15 * units_per_metre)
        else:
            color = cv2.resize(color, self.size)
            z = cv2.resize(depth, self.size, interpolation=cv2.INTER_NEAREST)
            z = fill_holes(z.astype(np.float32))
            near, span = 0.0, float(np.percentile(z[::4, ::4], 98, method="lower"))
        for _ in range(self.smoothing):
            z = cv2.GaussianBlur(z, (3, 3), 0)
        gain = self.size[0] / (span if self.is_object else z)
        across, down = (cv2.sepFilter2D(z, -1, *pair) * gain for pair in (PREWITT[::-1], PREWITT))
        size, angle = cv2.cartToPolar(-across, -down)
        level = np.minimum((z - near) * (1 / span), 1)
        planes = {
            "color": ((plane, 1 / 255) for plane in cv2.split(color)),
            "depth": [(level, 1), (size / (1 + size), 1), (angle, 0.5 / np.pi)],
        }
        inputs = {name: np.empty((1, 3, *self.size[::-1]), np.float32) for name in planes}
        for name, channels in planes.items():
            for (plane, scale), out, mean, std in zip(
                channels, inputs[name][0], self.mean, self.std, strict=True
            ):
                cv2.addWeighted(plane, scale / std, plane, 0, -mean / std, out, cv2.CV_32F)
        return inputs

    def cut_out(
        self, color: Array, depth: Array, reach: float
    ) -> tuple[Array, Array, float, float]:
        height, width = depth.shape
        centre = depth[height // 3 : -height // 3 : 4, width // 3 : -width // 3 : 4]
        middle = float(np.median(centre[centre > 0]))
        mask = cv2.inRange(depth, np.array(max(middle - reach, 1)), np.array(middle + reach))
        x, y, width, height = cv2.boundingRect(mask)
        scale = 0.9 * min(self.size[0] / width, self.size[1] / height)
        shift = [
            side / 2 - scale * at
            for side, at in zip(self.size, (x + width / 2, y + height / 2), strict=True)
        ]
        warp = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
        mask, z = (
            cv2.warpAffine(p, warp, self.size, flags=cv2.INTER_NEAREST) for p in (mask, depth)
        )
        color = cv2.warpAffine(color, warp, self.size)
        color[cv2.dilate(mask, np.ones((9, 9), np.uint8)) == 0] = 255 * self.mean
        return (
            color,
            np.where(mask, z, middle + reach).astype(np.float32),
            middle - reach,
            2 * reach,
        )
