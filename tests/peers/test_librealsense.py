"""Fathom against the real librealsense, through its recorder and its playback."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
import pytest
from conftest import FATHOM
from rosbags.rosbag1 import Reader, Writer
from test_recordings import messages

DEPTH_TOPIC = "/camera/aligned_depth_to_color/image_raw"
COLOR_TOPIC = "/camera/color/image_raw"

needs_capture = pytest.mark.skipif(
    "FATHOM_REALSENSE" not in os.environ, reason="needs a build with the feature realsense"
)


def write_bag(
    path,
    model=rs.distortion.none,
    coefficients=(0,) * 5,
    frames=20,
    serial="1",
    sends=lambda kind, index: True,
    infrared=False,
):
    """A red post before a sloping wall, through librealsense's software camera.

    A frame's index is in the green of its colour, and is the post's distance beyond 500 mm.
    """
    device, streams = rs.software_device(), []
    kinds = [(rs.stream.depth, rs.format.z16, 2, 200), (rs.stream.color, rs.format.rgb8, 3, 310)]
    for uid, (kind, form, size, focal) in enumerate(
        kinds + [(rs.stream.infrared, rs.format.y8, 1, 200)] * infrared
    ):
        lens, stream, sensor = rs.intrinsics(), rs.video_stream(), device.add_sensor(str(kind))
        lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy = (
            320,
            240,
            focal,
            focal + 1,
            161.3,
            118.6,
        )
        lens.model, lens.coeffs = (
            (model, list(coefficients)) if uid else (rs.distortion.brown_conrady, [0] * 5)
        )
        stream.type, stream.uid, stream.fmt, stream.bpp, stream.fps = kind, uid, form, size, 30
        stream.width, stream.height, stream.intrinsics = 320, 240, lens
        streams.append((sensor, sensor.add_video_stream(stream), size))
    streams[0][0].add_read_only_option(rs.option.depth_units, 0.001)
    device.register_info(rs.camera_info.serial_number, serial)
    pose = rs.extrinsics()
    pose.rotation, pose.translation = (
        [0.9998, 0.02, 0, -0.02, 0.9998, 0, 0, 0, 1],
        [0.025, 0.001, 0],
    )
    for _, profile, _ in streams[1:]:
        streams[0][1].register_extrinsics_to(profile, pose)
    recorder = rs.recorder(path, device)
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(lambda _: None)
        sensor.set_metadata(rs.frame_metadata_value.actual_fps, 30000)
    rows, columns = np.mgrid[:240, :320]
    for index in range(frames):
        depth = np.where(abs(columns - 150) < 30, 500 + index, 1200 + 2 * rows + columns)
        images = [
            depth.astype(np.uint16),
            np.full((240, 320, 3), (200, index, 10), np.uint8),
            np.zeros((240, 320), np.uint8),
        ]
        for (sensor, profile, size), pixels in zip(streams, images, strict=False):
            if not sends(profile.stream_type(), index):
                continue
            frame = rs.software_video_frame()
            frame.pixels, frame.bpp, frame.stride, frame.depth_units = (
                pixels,
                size,
                320 * size,
                0.001,
            )
            frame.timestamp, frame.frame_number = 1000 + index * 100 / 3, index + 1
            frame.domain, frame.profile = (
                rs.timestamp_domain.hardware_clock,
                profile.as_video_stream_profile(),
            )
            sensor.on_video_frame(frame)
        time.sleep(1 / 30)
    time.sleep(0.5)
    for sensor, _, _ in streams:
        sensor.stop()
        sensor.close()
    del recorder


def by_index(path):
    """The depth images of a recording of `write_bag`'s frames, each of which must be its colour's."""
    found = {}
    for color, depth in zip(messages(path, COLOR_TOPIC), messages(path, DEPTH_TOPIC), strict=True):
        index, pixels = int(color.data[1]), depth.data.view(np.uint16)
        assert pixels[pixels > 0].min() == 500 + index and index not in found
        found[index] = pixels
    return found


def aligned_by_librealsense(path):
    """Each aligned depth image, by its colour image's stamp in microseconds."""
    config, pipeline, aligned = rs.config(), rs.pipeline(), {}
    config.enable_device_from_file(str(path), repeat_playback=False)
    pipeline.start(config).get_device().as_playback().set_real_time(False)
    while (waited := pipeline.try_wait_for_frames(2000))[0]:
        frames = rs.align(rs.stream.color).process(waited[1])
        stamp = round(frames.get_color_frame().get_timestamp() * 1000)
        aligned.setdefault(stamp, []).append(np.array(frames.get_depth_frame().get_data()))
    pipeline.stop()
    return aligned


def agreement(fathom, path, copy=None):
    """The least share of equal pixels, among those that both fill, over the frames that both give."""
    fathom(f"record {copy or path} -o aligned.mcap")
    theirs, shares = aligned_by_librealsense(path), []
    for message in messages("aligned.mcap", DEPTH_TOPIC):
        ours = message.data.view(np.uint16).reshape(message.height, message.width)
        stamp = round(message.header.stamp.sec * 1e6 + message.header.stamp.nanosec / 1e3)
        # librealsense may pair one colour image with each of two depth images.
        equal = [(ours == other)[(ours > 0) & (other > 0)] for other in theirs.get(stamp, [])]
        assert all(both.size > ours.size / 4 for both in equal)
        shares += [max(both.mean() for both in equal)] if equal else []
    print(f"{path}: {min(shares):.4f} over {len(shares)} frames")
    return min(shares)


@pytest.mark.parametrize("name", ["d435.bag", "plate.bag"])
def test_alignment_of_real_recordings(fathom, name):
    if "FATHOM_DATA" not in os.environ:
        pytest.skip("FATHOM_DATA does not name the real data")
    path = Path(os.environ["FATHOM_DATA"]) / "recordings" / name
    # librealsense's playback drops the first depth image, so Fathom is given a copy without it.
    with Reader(path) as reader, Writer("copy.bag") as writer:
        copies, dropped = {}, None
        for connection, stamp, raw in reader.messages():
            if connection.topic.endswith("Depth_0/image/data") and dropped is None:
                dropped = raw
                continue
            if connection.topic.endswith("Depth_0/image/data") and name == "d435.bag":
                # The other is too late to be paired, so it takes the first one's number and stamp.
                raw = dropped[:12] + raw[12:]
            if connection.topic not in copies:
                details = {"msgdef": connection.msgdef.data, "md5sum": connection.digest}
                copies[connection.topic] = writer.add_connection(
                    connection.topic, connection.msgtype, **details
                )
            writer.write(copies[connection.topic], stamp, raw)
    assert agreement(fathom, path, "copy.bag") >= 0.99


def test_alignment_with_distortion(fathom):
    write_bag("bent.bag", rs.distortion.modified_brown_conrady, [-0.055, 0.065, 0, 0, -0.02], 5)
    assert agreement(fathom, "bent.bag") >= 0.99


@needs_capture
def test_the_capture_program_plays_what_replay_reads(fathom):
    write_bag("post.bag", rs.distortion.inverse_brown_conrady, [0.05, 0, 0, 0, 0])
    fathom("record post.bag -o replayed.mcap")
    fathom("record realsense:post.bag -o live.mcap")
    live, replayed = by_index("live.mcap"), by_index("replayed.mcap")
    assert len(replayed) == 20 and live
    assert all((depth == replayed[index]).mean() > 0.999 for index, depth in live.items())
    assert abs(messages("live.mcap", COLOR_TOPIC)[-1].header.stamp.sec - time.time()) < 600
    findings = json.loads(fathom("doctor --json"))["findings"]
    assert [finding["verdict"] for finding in findings if finding["check"] == "library"] == ["ok"]
    Path("cut.bag").write_bytes(Path("post.bag").read_bytes()[:20000])
    assert "cannot play cut.bag" in fathom("run realsense:cut.bag --scene none", 1)


def log_of(line):
    done = subprocess.run(
        [FATHOM, *line.split()], capture_output=True, text=True, check=False, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@needs_capture
@pytest.mark.parametrize(
    ("stream", "why"),
    [(rs.stream.depth, "depth has stopped"), (rs.stream.color, "colour has stop")],
)
@pytest.mark.parametrize("resumes", [70, 999])
def test_a_stream_that_stops_is_never_paired_with_the_other(fathom, stream, why, resumes):
    gap = range(20, resumes)
    write_bag("gap.bag", frames=100, sends=lambda kind, index: kind != stream or index not in gap)
    log = log_of("record realsense:gap.bag -o live.mcap")
    indices = by_index("live.mcap")
    assert min(indices) < 20 and not any(index in gap for index in indices)
    assert (max(indices) >= 70) == (resumes == 70)
    assert why in log and " 0 dropped" not in log


@needs_capture
def test_a_recording_whose_streams_never_meet_is_an_error(fathom):
    write_bag("apart.bag", frames=40, sends=lambda kind, i: (kind == rs.stream.depth) == (i < 10))
    assert "gives no frame" in fathom("run realsense:apart.bag --scene none", 1)


@pytest.fixture
def plug_in(fathom, monkeypatch):
    """Makes recordings look like live cameras, as a later librealsense would list them."""
    source, path = Path(__file__).with_name("librealsense_shim.c"), os.environ["LD_LIBRARY_PATH"]
    folders = [f"-L{folder}" for folder in path.split(":")]
    link = ["-Wl,--no-as-needed", "-l:librealsense2.so.2.56", "-ldl"]
    build = ["cc", "-std=gnu11", "-shared", "-fPIC", "-o", "librealsense2.so.2.99", source]
    subprocess.run(build + folders + link, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{Path.cwd()}:{path}")

    def plug(*bags, **variables):
        for name, value in {"BAGS": ":".join(bags), **variables}.items():
            monkeypatch.setenv(f"SHIM_{name}", value)

    return plug


@needs_capture
def test_a_live_camera_settles_first_and_again_after_a_restart(fathom, plug_in):
    write_bag("camera.bag", frames=100)
    plug_in("camera.bag")
    # The recording ends like a camera that stalls, and each start plays it from its beginning.
    assert " 0 restarts" not in log_of("record realsense --frames 80 -o live.mcap")
    indices = [int(color.data[1]) for color in messages("live.mcap", COLOR_TOPIC)]
    assert min(indices) >= 30 and indices != sorted(set(indices))


@needs_capture
def test_values_from_a_later_librealsense_hide_no_camera(fathom, plug_in):
    write_bag("1.bag", frames=100, serial="1", infrared=True)
    write_bag("2.bag", frames=100, serial="2")
    plug_in("1.bag", "2.bag", NEWER="1")
    for source, serial in [("realsense", 1), ("realsense:2", 2)]:
        assert f" {serial}: colour 320x240" in log_of(f"run {source} --scene none --frames 1")
    plug_in("1.bag", "2.bag", BROKEN="1")
    for source in ["realsense", "realsense:2"]:
        log = log_of(f"run {source} --scene none --frames 1")
        assert " 2: colour 320x240" in log and "panicked" not in log
    assert "sees 2 cameras" in fathom("doctor")
