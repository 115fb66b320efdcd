"""Recordings as other drivers and tools write them give the frames that were put in."""

import json
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from bags import EPOCH_NS, PERIOD_NS, Script, replayed

SIZE, K = (64, 48), (60.0, 61.0, 31.0, 24.0)
COLOR, ALIGNED = "/cam/color/image_raw", "/cam/aligned_depth_to_color/image_raw"
INFO = "/cam/color/camera_info"
ROWS, COLUMNS = np.mgrid[:48, :64]


def bgr(number):
    """A bar that moves, over a background that says which frame it is."""
    pixels = np.dstack([COLUMNS * 3, ROWS * 4, np.full_like(ROWS, number)]).astype("u1")
    pixels[8:, (3 * number + np.arange(6)) % 64] = 255
    return pixels


def millimetres(number):
    return np.where(ROWS > 44, 0, 1000 + number + 2 * ROWS).astype("u2")


def metres(number):
    return np.where(ROWS > 44, np.nan, millimetres(number) / 1000).astype("f4")


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def plain(script, count=3):
    for number in script.ticks(count):
        script.send(INFO, script.info(K, SIZE))
        script.send(COLOR, script.image(bgr(number), "bgr8"))
        script.send(ALIGNED, script.image(millimetres(number), "16UC1"))
    return script


def check(fathom, source, numbers=range(3), k=K, tolerance=0):
    frames = replayed(fathom, source)
    assert [color[0, 0, 2] for color, *_ in frames] == list(numbers)
    for number, (color, depth, info) in zip(numbers, frames, strict=True):
        np.testing.assert_array_equal(color, bgr(number))
        np.testing.assert_allclose(depth[:42], millimetres(number)[:42], atol=tolerance)
        np.testing.assert_allclose(info.k[[0, 4, 2, 5]], k, atol=1e-3)
    return frames


# Colour, depth, camera_info, and topics that must not be taken for the first two.
DRIVERS = {
    "zed": (
        "/zed/n/rgb/image_rect_color /zed/n/depth/depth_registered /zed/n/rgb/camera_info",
        {"/zed/n/confidence/confidence_map": "32FC1", "/zed/n/right/image_rect_color": "bgr8"},
    ),
    "azure": (
        "/rgb/image_raw /depth_to_rgb/image_raw /rgb/camera_info",
        {"/ir/image_raw": "mono16", "/rgb_to_depth/image_raw": "bgr8", "/depth/image_raw": "16UC1"},
    ),
    "oak": (
        "/oak/rgb/image_raw /oak/stereo/image_raw /oak/rgb/camera_info",
        {"/oak/left/a": "mono8"},
    ),
    "kinect2": (
        "/k/qhd/image_color_rect /k/qhd/image_depth_rect /k/qhd/camera_info",
        {"/k/qhd/image_mono_rect": "mono8"},
    ),
    "gazebo": ("/depth_camera/image /depth_camera/depth_image /depth_camera/camera_info", {}),
    "isaac": (
        "/rgb /depth /camera_info",
        {"/semantic_segmentation": "16UC1", "/yolo/debug": "bgr8"},
    ),
    "openni": (
        "/camera/rgb/image_color /camera/depth/image /camera/depth/camera_info",
        {"/camera/rgb/image_raw": "bayer_grbg8", "/camera/depth/image_color": "bgr8"},
    ),
    "guessed depth": (f"{COLOR} {ALIGNED} {INFO}", {"/depth_net/depth": "32FC1"}),
    "a second camera": (f"{COLOR} {ALIGNED} {INFO}", {"/rear/color/image_raw": "bgr8"}),
    "info by frame": ("/s/color_image /s/depth_image /calibration/of/it", {}),
}


@pytest.mark.parametrize("ros1", [False, True])
@pytest.mark.parametrize("driver", DRIVERS)
def test_topics_are_chosen_by_what_they_hold(fathom, driver, ros1):
    script, (names, decoys) = Script(ros1), DRIVERS[driver]
    color, depth, info = names.split()
    for number in script.ticks(3):
        for topic, encoding in decoys.items():
            pixels = {"32FC1": metres(99), "bgr8": bgr(99)}.get(encoding, millimetres(99))
            frame = "other" if "right" in topic or topic == "/depth/image_raw" else "optical"
            script.send(topic, script.image(pixels, encoding, frame))
        script.send(depth, script.image(metres(number), "32FC1"))
        script.send(color, script.image(bgr(number), "bgr8"))
        script.send(info, script.info(K, SIZE))
    check(fathom, script.write())


@pytest.mark.parametrize(
    ("color", "depth", "other", "frame"),
    [
        ("/camera/hand/image", "/depth_registered/hand/image", "/camera/a/image", "a"),
        ("/rgb/image_raw/compressed", "/depth_to_rgb/image_raw", "/usb_cam/image_raw", "usb"),
        ("/z/left/image/compressed", "/z/depth/depth_registered", "/z/right/image", "right"),
        ("/rgb_right", "/depth_right", "/rgb_left", "optical"),
        (COLOR + "/compressed", ALIGNED, "/cam/color/image_annotated", "optical"),
        (COLOR, ALIGNED, "/cam/color/debug", "optical"),
        (COLOR, ALIGNED, "/cam2/color/image_raw", "optical"),
    ],
)
def test_depth_never_goes_with_another_picture(fathom, color, depth, other, frame):
    script = Script()
    for number in script.ticks(3):
        script.send(INFO, script.info(K, SIZE))
        script.send(other, script.image(bgr(99), "bgr8", frame))
        script.send(depth, script.image(millimetres(number), "16UC1"))
        packed = script.compressed("png", png(bgr(number)))
        script.send(color, packed if "compressed" in color else script.image(bgr(number), "bgr8"))
    check(fathom, script.write())
    if frame != "optical" or "cam2" in other:
        fathom(f"inspect in --color-topic {other}", 1)


def test_named_topics_take_the_place_of_the_choice(fathom):
    script = plain(Script())
    for number in script.ticks(3):
        script.send("/x/y/z/first", script.image(bgr(number + 5), "8UC3", "a"))
        script.send("/u/v/w/second", script.image(millimetres(number + 5), "mono16", "b"))
        script.send("/third", script.info((70, 70, 30, 20), SIZE, "c"))
    script.messages.sort(key=lambda message: message[2])
    check(fathom, script.write())
    flags = "--color-topic /x/y/z/first --depth-topic u/v/w/second --info-topic /third"
    assert "aligned = true" in fathom(f"inspect in {flags}", 1)
    Path("a.toml").write_text("[topics]\naligned = true")
    check(fathom, f"in {flags} --config a.toml", range(5, 8), (70, 70, 30, 20))
    assert f"{COLOR} holds colour" in fathom("inspect in --color-topic /mistyped", 1)
    assert f"there is {INFO}" in fathom("inspect in --info-topic /mistyped", 1)


def rvl(values):
    """Wilson's code, for rows that are whole runs of depth."""
    valid = values[values > 0].astype(int)
    steps = np.diff(valid, prepend=0)
    numbers = [0, len(valid), *(steps << 1 ^ steps >> 63), values.size - len(valid), 0]
    digits = ""
    for number in numbers:
        octal = f"{number:o}"[::-1]
        digits += "".join(f"{int(digit) + 8:x}" for digit in octal[:-1]) + octal[-1]
    words = bytes.fromhex(digits + "0" * (-len(digits) % 8))
    return struct.pack("<II", *SIZE) + np.frombuffer(words, ">u4").astype("<u4").tobytes()


def inverse(number):
    return np.nan_to_num(np.round(20_000 / metres(number) - 900)).astype("u2")


QUANTISED = struct.pack("<iff", 0, 20_000, -900)
DEPTHS = {
    "rvl": lambda s, n: s.compressed("16UC1; compressedDepth rvl", QUANTISED + rvl(millimetres(n))),
    "inverse": lambda s, n: s.compressed("32FC1; compressedDepth", QUANTISED + png(inverse(n))),
    "inverse rvl": lambda s, n: s.compressed(
        "32FC1; compressedDepth rvl", QUANTISED + rvl(inverse(n))
    ),
    "png": lambda s, n: s.compressed("16UC1; png compressed ", png(millimetres(n))),
    "doubles": lambda s, n: s.image(metres(n).astype("f8"), "64FC1"),
    "float millimetres": lambda s, n: s.image(millimetres(n).astype("f4"), "32FC1"),
    "half the size": lambda s, n: s.image(millimetres(n)[::2, ::2], "16UC1"),
}


@pytest.mark.parametrize("form", DEPTHS)
def test_each_form_of_depth_and_never_its_picture(fathom, form):
    script = Script()
    for number in script.ticks(3):
        jpeg = cv2.imencode(".jpg", millimetres(number).astype("u1"))[1]
        script.send(ALIGNED + "/compressed", script.compressed("16UC1; jpeg compressed ", jpeg))
        script.send(COLOR + "/compressedDepth", script.compressed("bgr8; compressedDepth", b""))
        script.send(COLOR + "/compressed", script.compressed("png", png(bgr(number))))
        script.send("/cam/aligned_depth_to_color/camera_info", script.info(K, SIZE))
        script.send(
            ALIGNED + "/compressedDepth"[: 99 * ("png" in form or "rvl" in form)],
            DEPTHS[form](script, number),
        )
    check(fathom, script.write(), tolerance=2 if "half" in form else 0)
    assert "8-bit picture of depth" in fathom(f"inspect in --depth-topic {ALIGNED}/compressed", 1)


@pytest.mark.parametrize("scale", [1, 1000, 5000])
def test_a_given_unit_does_not_rescale_metres(fathom, scale):
    script = Script()
    for number in script.ticks(3):
        script.send(INFO, script.info(K, SIZE))
        script.send(COLOR, script.image(bgr(number), "bgr8"))
        script.send(ALIGNED, script.image(metres(number), "32FC1"))
    check(fathom, f"{script.write()} --depth-scale {scale}")


DOUBLE, BENT = (120, 122, 62, 48), (-0.2, 0.05, 0.001, 0, 0, 0.1, 0, 0)


@pytest.mark.parametrize(
    ("topic", "stated", "distortion"),
    [
        ("image_rect_color", {"k": (70, 70, 33, 22), "p": K, "d": BENT[:5]}, [0] * 5),
        ("image_raw", {"k": K, "p": (50, 50, 33, 22), "d": BENT[:5]}, BENT[:5]),
        ("image_rect_raw", {"k": K, "d": BENT, "model": "rational_polynomial"}, BENT),
        ("image_raw", {"k": DOUBLE, "size": (128, 96), "bins": 2}, [0] * 5),
        ("image_raw", {"k": (60, 61, 41, 44), "size": (99, 99), "roi": (10, 20, 48, 64)}, [0] * 5),
        ("image_raw", {"k": (120, 122, 62.5, 48.5), "size": (128, 96)}, [0] * 5),
    ],
)
def test_camera_info_is_read_as_ros_defines_it(fathom, topic, stated, distortion):
    script = Script()
    for number in script.ticks(3):
        script.send(INFO, script.info(**{"size": SIZE} | stated))
        script.send(f"/cam/color/{topic}", script.image(bgr(number), "bgr8"))
        script.send(ALIGNED, script.image(millimetres(number), "16UC1"))
    np.testing.assert_allclose(check(fathom, script.write())[0][2].d, distortion, atol=1e-6)


@pytest.mark.parametrize("ros1", [False, True])
@pytest.mark.parametrize("form", ["tf", "extrinsics", "inverted extrinsics", "another lens"])
def test_depth_from_beside_is_aligned(fathom, form, ros1):
    script, depth = Script(ros1), np.where(COLUMNS < 30, 1000, 0).astype("u2")
    frame, k = ("optical", (60, 61, 25, 24)) if form == "another lens" else ("beside", K)
    for number in script.ticks(3):
        script.send(INFO, script.info(K, SIZE))
        script.send("/cam/depth/camera_info", script.info(k, SIZE, frame))
        script.send(COLOR, script.image(bgr(0), "bgr8"))
        script.send(
            "/cam/depth/image_rect_raw",
            script.image(depth + (depth > 0) * np.uint16(number), "16UC1", frame),
        )
        if "extrinsics" in form:
            pose = np.eye(3).ravel(), np.array([0.1 if form == "extrinsics" else -0.1, 0, 0])
            message = script.new("older/Extrinsics", script.header(""), *pose)
            script.send("/cam/extrinsics/depth_to_color", message)
        if number == 2 and form in ["tf", "inverted extrinsics"]:
            script.send("/tf", script.links(("/arm", "/beside", 0.4), ("arm", "optical", 0.3)))
    frames = replayed(fathom, script.write())
    # 0.1 m at 1 m is 6 pixels.
    assert [np.flatnonzero(depth[24]).max() in [35, 36] for _, depth, _ in frames] == [True] * 3


@pytest.mark.parametrize("ros1", [False, True])
@pytest.mark.parametrize("kind", ["realsense/RGBD", "rtabmap/RGBDImage"])
def test_rgbd_messages(fathom, kind, ros1):
    script = Script(ros1)
    for number in script.ticks(3):
        images = [script.image(bgr(number), "bgr8"), script.image(millimetres(number), "16UC1")]
        if "rtabmap" in kind:
            images = [script.image(np.zeros((0, 0), "u1"), "")] * 2
            images += [script.compressed("png", png(own(number))) for own in [bgr, millimetres]]
        infos = [script.info(K, SIZE)] * 2
        script.send("/cam/rgbd", script.new(kind, script.header("optical"), *infos, *images))
    check(fathom, script.write())


@pytest.mark.parametrize(
    ("ros1", "compression", "storage"),
    [
        (True, "BZ2", ""),
        (False, "FILE", "SQLITE3"),
        (False, "FILE", "MCAP"),
        (False, "MESSAGE", "SQLITE3"),
    ],
)
def test_compressed_recordings(fathom, ros1, compression, storage):
    check(fathom, plain(Script(ros1)).write(compression, storage))


def test_the_folder_of_a_recorder_that_was_killed(fathom):
    plain(Script()).write()
    Path("in/metadata.yaml").unlink()
    check(fathom, "in")
    next(Path("in").iterdir()).rename("in/walk_1.mcap")
    for number in [0, 2]:
        Path(f"in/walk_{number}.mcap").touch()
    check(fathom, "in")
    assert "walk_0.mcap" in json.loads(fathom("inspect in --json"))["damage"]


@pytest.mark.parametrize("logged", ["as stamped", "as written"])
@pytest.mark.parametrize("first", [COLOR, ALIGNED])
def test_a_recording_written_topic_by_topic(fathom, first, logged):
    script = plain(Script(ros1=True), 150)
    script.messages.sort(key=lambda message: (message[0] != first, message[0] == INFO))
    if logged == "as written":
        script.messages = [(*m[:2], 10**9 + at, m[3]) for at, m in enumerate(script.messages)]
    check(fathom, script.write(), range(150))


STAMPS = {
    "none": lambda number: 0,
    "whole seconds": lambda number: (EPOCH_NS + number * PERIOD_NS) // 10**9 * 10**9,
    "a step back": lambda number: EPOCH_NS + (number - 12 * (number > 50)) * PERIOD_NS,
    "resets": lambda number: number % 7 * PERIOD_NS,
}


@pytest.mark.parametrize("stamps", STAMPS)
def test_odd_stamps_and_lost_images(fathom, stamps):
    script = Script()
    for number in script.ticks(100):
        script.stamp_ns = STAMPS[stamps](number)
        script.send(INFO, script.info(K, SIZE))
        if number % 9 != 4:
            script.send(COLOR, script.image(bgr(number), "bgr8"))
        if number % 9 != 5:
            script.send(ALIGNED, script.image(millimetres(number), "16UC1"))
    check(fathom, script.write(), [number for number in range(100) if number % 9 not in [4, 5]])
    assert json.loads(fathom("inspect in --json"))["dropped"] == 11


@pytest.mark.parametrize("frozen", ["depth", "colour", "neither"])
def test_a_frozen_stream_is_told_from_a_still_scene(fathom, frozen):
    script, random = Script(), np.random.default_rng(0)
    for number in script.ticks(20):
        held = 5 if 5 < number < 15 else number
        color, depth = bgr(number if frozen == "depth" else held), millimetres(held)
        if frozen == "colour":
            depth[:20, 3 * number :] += 500
        if frozen == "neither" and held != number:
            # A simulator at rest has noise in its colour alone, and then its light is dimmed.
            color = (
                color * (1 if number < 9 else 0.6) + random.normal(0, 0.7, color.shape)
            ).round()
        script.send(INFO, script.info(K, SIZE))
        script.send(COLOR, script.image(color.clip(0, 255).astype("u1"), "bgr8"))
        script.send(ALIGNED, script.image(depth, "16UC1"))
    depths = [depth[40, 0] - 1080 for _, depth, _ in replayed(fathom, script.write())]
    assert depths == [*range(6), *[5] * 9 * (frozen == "neither"), *range(15, 20)]


@pytest.mark.parametrize("change", ["a shadow", "a black start", "a last step"])
def test_a_simulator_at_rest_goes_on_after_a_change(fathom, change):
    script = Script()
    for number in script.ticks(20):
        color = bgr(int(change == "a last step" and number > 0))
        color[10:20, 20:30] //= 1 + (change == "a shadow" and number > 0)
        script.send(COLOR, script.image(color * (change != "a black start" or number > 0), "bgr8"))
        script.send(ALIGNED, script.image(millimetres(0), "16UC1"))
    assert json.loads(fathom(f"inspect {script.write()} --json"))["frames"] == 17


def test_other_files_in_a_bag_are_not_part_of_it(fathom):
    plain(Script()).write()
    fathom("record in -o in/a.mcap --frames 1")
    check(fathom, "in")
    for name in ["a.mcap", "metadata.yaml"]:
        Path("in", name).unlink()
    fathom("run in --scene none --objects none --health in/health.json --save in/last.png")
    check(fathom, "in")


def test_a_damaged_message_costs_only_its_frame(fathom):
    script = plain(Script(), 6)
    for place in [4, 11]:
        script.messages[place] = (*script.messages[place][:3], script.messages[place][3][:90])
    check(fathom, script.write(), [0, 2, 4, 5])
    assert json.loads(fathom("inspect in --json"))["dropped"] == 2
