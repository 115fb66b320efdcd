"""MATLAB files that h5py and SciPy wrote are read rightly, and NumPy reads the saved features."""

import csv
import json
from pathlib import Path

import cv2
import h5py
import numpy as np
import scipy.io

KINDS = ["kitchen", "office", "cafe"] * 4
SMALL = "base = 'scene'\n[input]\nwidth = 64\nheight = 48\n[augment]\nviews = 1\n"


def save_nyu() -> None:
    """The same frames in NYU Depth V2's layout, and as images without their border."""
    random = np.random.default_rng(0)
    colors = random.integers(0, 256, (len(KINDS), 64, 80, 3), dtype=np.uint8)
    millimetres = random.integers(500, 4000, (len(KINDS), 64, 80), dtype=np.uint16)
    for folder in ["nyu", "images/any"]:
        Path(folder).mkdir(parents=True)
    with h5py.File("nyu/nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        file.create_dataset("images", data=colors.transpose(0, 3, 2, 1), compression="gzip")
        metres = (millimetres / 1000).astype(np.float32)
        file.create_dataset("depths", data=metres.transpose(0, 2, 1), compression="gzip")
        for name, texts in [
            ("sceneTypes", KINDS),
            ("scenes", [f"room{i}" for i in range(len(KINDS))]),
        ]:
            units = [np.array([[ord(letter)] for letter in text], np.uint16) for text in texts]
            cells = [
                file.create_dataset(f"#refs#/{name}{i}", data=u).ref for i, u in enumerate(units)
            ]
            file.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
    scipy.io.savemat(
        "nyu/splits.mat", {"trainNdxs": np.arange(4.0, 13), "testNdxs": np.arange(1, 4)}
    )
    for index, (color, depth) in enumerate(zip(colors, millimetres, strict=True)):
        cv2.imwrite(f"images/any/{index}-color.png", color[8:-8, 8:-8, ::-1])
        cv2.imwrite(f"images/any/{index}-depth.png", depth[8:-8, 8:-8])


def test_nyu_files_and_saved_features(fathom):
    save_nyu()
    Path("small.toml").write_text(SMALL)
    result = json.loads(fathom("protocol nyu-v2 nyu --recipe small.toml --json"))
    assert result["samples"] == 3
    assert result["trials"][0]["labels"] == ["kitchen", "office", "other"]

    for dataset in ["nyu", "images"]:
        fathom(f"eval object {dataset} --features {dataset}.npy --features-of 1 --depth-scale 1000")
    features = np.load("nyu.npy")
    assert features.shape == (len(KINDS), 320 * 320)
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-3)
    np.testing.assert_array_equal(features, np.load("images.npy"))
    rows = list(csv.DictReader(Path("nyu.rows.csv").read_text().splitlines()))
    assert [row["split"] for row in rows] == ["test"] * 3 + ["train"] * 9
    assert rows[2]["group"] == "room2"

    for name, advice in [
        ("splits.mat", "cut short"),
        ("nyu_depth_v2_labeled.mat", "not a whole copy"),
    ]:
        whole = Path("nyu", name).read_bytes()
        Path("nyu", name).write_bytes(whole[: len(whole) * 3 // 4])
        assert advice in fathom("protocol nyu-v2 nyu --recipe small.toml", code=1)
