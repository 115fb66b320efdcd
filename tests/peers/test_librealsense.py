"""Fathom against the real librealsense, through its recorder and its playback."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
import pytest
from rosbags.rosbag1 import Reader, Writer
from test_recordings import messages

DEPTH_TOPIC = "/camera/aligned_depth_to_color/image_raw"


def write_bag(path, model, coefficients, frames=20):
    """A red post before a sloping wall, through librealsense's software camera."""
    device, streams = rs.software_device(), []
    for uid, (kind, form, size, focal) in enumerate(
        [(rs.stream.depth, rs.format.z16, 2, 200), (rs.stream.color, rs.format.rgb8, 3, 310)]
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
            (model, coefficients) if uid else (rs.distortion.brown_conrady, [0] * 5)
        )
        stream.type, stream.uid, stream.fmt, stream.bpp, stream.fps = kind, uid, form, size, 30
        stream.width, stream.height, stream.intrinsics = 320, 240, lens
        streams.append((sensor, sensor.add_video_stream(stream), size))
    streams[0][0].add_read_only_option(rs.option.depth_units, 0.001)
    device.register_info(rs.camera_info.serial_number, "1")
    pose = rs.extrinsics()
    pose.rotation, pose.translation = (
        [0.9998, 0.02, 0, -0.02, 0.9998, 0, 0, 0, 1],
        [0.025, 0.001, 0],
    )
    streams[0][1].register_extrinsics_to(streams[1][1], pose)
    recorder = rs.recorder(path, device)
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(lambda _: None)
        sensor.set_metadata(rs.frame_metadata_value.actual_fps, 30000)
    rows, columns = np.mgrid[:240, :320]
    depth = np.where(abs(columns - 150) < 30, 500, 1200 + 2 * rows + columns).astype(np.uint16)
    for index in range(frames):
        for (sensor, profile, size), pixels in zip(
            streams, [depth, np.full((240, 320, 3), (200, 30, 10), np.uint8)], strict=True
        ):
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
        copies, dropped = {}, False
        for connection, stamp, raw in reader.messages():
            if connection.topic.endswith("Depth_0/image/data") and not dropped:
                dropped = True
                continue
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


@pytest.mark.skipif(
    "FATHOM_REALSENSE" not in os.environ, reason="needs a build with the feature realsense"
)
def test_the_capture_program_plays_what_replay_reads(fathom):
    write_bag("post.bag", rs.distortion.inverse_brown_conrady, [0.05, 0, 0, 0, 0])
    fathom("record post.bag -o replayed.mcap")
    fathom("record realsense:post.bag -o live.mcap")
    for topic in [DEPTH_TOPIC, "/camera/color/image_raw"]:
        live, replayed = (messages(f"{name}.mcap", topic) for name in ["live", "replayed"])
        assert len(replayed) == 20
        assert (live[-1].data == replayed[-1].data).mean() > 0.999
        assert abs(live[-1].header.stamp.sec - time.time()) < 600
    findings = json.loads(fathom("doctor --json"))["findings"]
    assert [finding["verdict"] for finding in findings if finding["check"] == "library"] == ["ok"]
    Path("cut.bag").write_bytes(Path("post.bag").read_bytes()[:20000])
    assert "cannot play cut.bag" in fathom("run realsense:cut.bag --scene none", 1)
