"""Each form in which NumPy and OpenCV save a frame gives what the clean PNGs give."""

import json
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader

RANDOM = np.random.default_rng(0)
BGR = RANDOM.integers(0, 256, (30, 40, 3), np.uint8)
MM = RANDOM.integers(300, 6000, (30, 40), np.uint16) * (RANDOM.random((30, 40)) > 0.2)
METRES = MM / 1000


def holes(values, mark):
    return np.where(MM == 0, np.array(mark, values.dtype), values)


def read(fathom, color, name, depth, scale):
    """The colour and the depth in metres that Fathom makes of these files."""
    cv2.imwrite("1-color.png", color)
    if name.lower().endswith("npy"):
        with open(name, "wb") as file:
            np.save(file, depth)
    else:
        assert cv2.imwrite(name, depth)
    if scale:
        Path("intrinsic.json").write_text(json.dumps({"depth_scale": scale}))
    fathom("record . -o out.mcap")
    with AnyReader([Path("out.mcap")]) as reader:
        *_, rgb, z = (reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages())
    values = {"16UC1": lambda: z.data.view("u2") / 1000, "32FC1": lambda: z.data.view("f4")}
    metres = np.nan_to_num(values[z.encoding]()).reshape(MM.shape)
    return rgb.data.reshape(BGR.shape)[..., ::-1], metres


@pytest.mark.parametrize(
    ("extension", "depth", "scale"),
    [
        ("png", holes(MM, 65535), 1000),
        ("png", np.dstack([MM] * 3), 1000),
        ("PGM", MM, 1000),
        ("tif", MM, 1000),
        ("tif", holes(MM.astype("i4"), -1), 1000),
        ("tif", holes(MM.astype("i2"), -1), 1000),
        ("TIFF", holes(METRES.astype("f4"), np.nan), None),
        ("tif", holes(METRES, np.inf), 1000),
        ("tif", holes(MM.astype("f4"), 65535), 1000),
        ("npy", holes(METRES.astype("f4"), np.nan), None),
        ("NPY", holes(METRES, np.nan), 1),
        ("npy", holes(METRES, -1), 10_000),
        ("npy", holes(METRES, 65535), 20_000),
        ("npy", holes(MM * 10.0, np.nan), 10_000),
        ("npy", MM / 10, 100),
        ("npy", np.asfortranarray(METRES.astype(">f4")), None),
        ("npy", METRES[..., None], None),
        ("npy", METRES[None], None),
        ("npy", holes(MM, 65535), 1000),
        ("npy", holes(MM.astype("i8"), -1), 1000),
    ],
)
def test_depth(fathom, extension, depth, scale):
    _, metres = read(fathom, BGR, f"1-depth.{extension}", depth, scale)
    np.testing.assert_allclose(metres, METRES, atol=1e-5)


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        (np.dstack([BGR, np.full(MM.shape, 255, np.uint8)]), BGR),
        (BGR * np.uint16(257), BGR),
        (BGR.astype(np.uint16), BGR),
        (BGR[..., 0], BGR[..., [0, 0, 0]]),
        (BGR[..., 0] * np.uint16(257), BGR[..., [0, 0, 0]]),
    ],
)
def test_colour(fathom, color, expected):
    np.testing.assert_array_equal(read(fathom, color, "1-depth.png", MM, 1000)[0], expected)


def test_values_are_taken_before_their_preview_and_a_preview_is_refused(fathom):
    cv2.imwrite("1-depth.png", cv2.applyColorMap((MM // 24).astype(np.uint8), cv2.COLORMAP_JET))
    np.testing.assert_allclose(read(fathom, BGR, "1-depth.npy", METRES, None)[1], METRES)
    for array, words in [(BGR, "[30, 40, 3]"), (MM > 0, "b1"), (np.array([[{}]]), "O")]:
        np.save("1-depth.npy", array)
        assert words in fathom("run . --objects none", 1)
    # Floats that are not metres have no unit until one is stated.
    np.save("1-depth.npy", MM.astype("f4"))
    assert "--depth-scale" in fathom("run . --scene none --intrinsics 50,50,20,15", 1)
    Path("1-depth.npy").unlink()
    assert "a coloured picture" in fathom("run . --objects none", 1)


def positions(fathom, source):
    objects = json.loads(fathom(f"run {source} --scene none --json"))["objects"]
    return np.array(sorted(found["position_m"] for found in objects))


def state_calibration(pinhole, width=640):
    shrink = 640 / width
    fx, fy, cx, cy = (np.array(pinhole) + [0, 0, 0.5, 0.5]) / shrink - [0, 0, 0.5, 0.5]
    matrix = [fx, 0, 0, 0, fy, 0, cx, cy, 1]
    stated = {"width": width, "height": 480 / shrink, "intrinsic_matrix": matrix}
    Path("intrinsic.json").write_text(json.dumps(stated | {"depth_scale": 1000}))


@pytest.mark.parametrize("calibrated_width", [640, 320])
def test_smaller_depth_of_the_same_view(fathom, simulated, calibrated_width):
    bgr, depth, pinhole = simulated
    cv2.imwrite("1-color.png", bgr)
    cv2.imwrite("1-depth.png", depth[::2, ::2])
    state_calibration(pinhole, calibrated_width)
    np.testing.assert_allclose(positions(fathom, "."), positions(fathom, "sim.mcap"), atol=0.01)
    cv2.imwrite("1-depth.png", depth[:400:2, ::2])
    assert "1-" in fathom("run . --objects none", 1)


@pytest.mark.parametrize(("tag", "turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("depth_is", ["upright", "as stored"])
def test_a_tagged_photograph_is_laid_over_its_depth(fathom, simulated, tag, turns, depth_is):
    bgr, depth, _ = simulated
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, tag, 0)
    jpeg = cv2.imencode(".jpg", np.rot90(bgr, turns))[1].tobytes()
    marker = b"\xff\xe1" + struct.pack(">H", len(exif) + 2)
    Path("1-color.jpg").write_bytes(jpeg[:2] + marker + exif + jpeg[2:])
    assert np.abs(cv2.imread("1-color.jpg").astype(int) - bgr).mean() < 4
    turns = 0 if depth_is == "upright" else turns
    cv2.imwrite("1-depth.png", np.rot90(depth, turns))
    fathom("record 1-color.jpg -o out.mcap")
    with AnyReader([Path("out.mcap")]) as reader:
        *_, rgb, _ = (reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages())
    read = rgb.data.reshape(rgb.height, rgb.width, 3)[..., ::-1]
    assert np.abs(read.astype(int) - np.rot90(bgr, turns)).mean() < 4
