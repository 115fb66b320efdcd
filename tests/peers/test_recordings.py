"""Other tools read Fathom's recordings, and Fathom reads theirs."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

STORE = get_typestore(Stores.ROS2_HUMBLE)
EXTRINSICS = "realsense2_camera_msgs/msg/Extrinsics"
STORE.register(get_types_from_msg("float64[9] rotation\nfloat64[3] translation", EXTRINSICS))


def messages(path, topic):
    with AnyReader([Path(path)]) as reader:
        wanted = [connection for connection in reader.connections if connection.topic == topic]
        return [reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages(wanted)]


def test_results_decode_as_vision_msgs(fathom):
    output = fathom("run sim --frames 3 --objects sim --json --record run.mcap")
    lines = [json.loads(line) for line in output.splitlines()]
    with open("run.mcap", "rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        decoded = [
            (channel.topic, message) for _, channel, _, message in reader.iter_decoded_messages()
        ]
    for read in [
        lambda topic: [m for t, m in decoded if t == topic],
        lambda topic: messages("run.mcap", topic),
    ]:
        topics = [read(f"/fathom/{name}") for name in ["detections", "detections_3d", "scene"]]
        for line, flat, solid, scene in zip(lines, *topics, strict=True):
            assert scene.results[0].class_id == line["scene"]["label"]
            assert flat.header.stamp.nanosec == line["stamp_ns"]
            for found, box, body in zip(
                line["objects"], flat.detections, solid.detections, strict=True
            ):
                assert box.id == body.id == str(found["id"])
                assert box.results[0].hypothesis.class_id == found["label"]
                assert box.bbox.center.position.x - box.bbox.size_x / 2 == found["box"][0]
                assert body.bbox.center.position.z == pytest.approx(
                    found["position_m"][2], abs=1e-4
                )
                assert body.bbox.size.z == pytest.approx(found["size_m"][2], abs=1e-4)
    # The images also decode by ROS's own definitions, not only by those in the file.
    with AnyReader([Path("run.mcap")]) as reader:
        for connection, _, raw in reader.messages():
            if connection.msgtype.startswith("sensor_msgs"):
                assert STORE.deserialize_cdr(raw, connection.msgtype).width == 640


def new(kind, *fields):
    return STORE.types[kind.replace("/", "/msg/")](*fields)


def header(nanoseconds, frame):
    return new(
        "std_msgs/Header", new("builtin_interfaces/Time", *divmod(nanoseconds, 10**9)), frame
    )


def image(stamp, pixels, encoding):
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    return new("sensor_msgs/Image", header(stamp, ""), 60, 80, encoding, 0, len(data) // 60, data)


def info(frame):
    k, roi = (
        np.array([100.0, 0, 40, 0, 100, 30, 0, 0, 1]),
        new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )
    rest = (np.zeros(5), k, np.eye(3).ravel(), np.zeros(12), 0, 0, roi)
    return new("sensor_msgs/CameraInfo", header(0, frame), 60, 80, "plumb_bob", *rest)


def link(child, x):
    shift, turn = new("geometry_msgs/Vector3", x, 0, 0), new("geometry_msgs/Quaternion", 0, 0, 0, 1)
    return new(
        "geometry_msgs/TransformStamped",
        header(0, "base"),
        child,
        new("geometry_msgs/Transform", shift, turn),
    )


@pytest.mark.parametrize("storage", [StoragePlugin.SQLITE3, StoragePlugin.MCAP])
@pytest.mark.parametrize("form", ["aligned", "compressed", "extrinsics", "tf", "uncalibrated"])
def test_realsense_ros_topics(fathom, storage, form):
    bgr = np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)
    camera, sent = "/robot/front", []
    aligned = form in ["aligned", "compressed"]
    depth_topic = (
        f"{camera}/aligned_depth_to_color/image_raw"
        if aligned
        else f"{camera}/depth/image_rect_raw"
    )
    for index in range(5):
        stamp, depth = 10**18 + index * 33_000_000, np.full((60, 80), 1000 + index, np.uint16)
        depth[:, 40:] = 0
        if form == "compressed":
            pngs = (
                cv2.imencode(".png", bgr)[1],
                np.r_[np.zeros(12, np.uint8), cv2.imencode(".png", depth)[1]],
            )
            packed = [
                new("sensor_msgs/CompressedImage", header(stamp, ""), *pair)
                for pair in zip(["png", "16UC1; compressedDepth"], pngs, strict=True)
            ]
            pair = [
                (f"{camera}/color/image_raw/compressed", packed[0]),
                (f"{depth_topic}/compressedDepth", packed[1]),
            ]
        else:
            pair = [
                (f"{camera}/color/image_raw", image(stamp, bgr, "bgr8")),
                (depth_topic, image(stamp + 900_000, depth, "16UC1")),
            ]
        # The third depth image is lost, and calibration comes late.
        sent += pair[: 1 if index == 2 else 2]
        if index == 1:
            sent += [
                (f"{camera}/color/camera_info", info("color")),
                (f"{camera}/depth/camera_info", info("depth")),
            ]
            if form == "extrinsics":
                sent += [
                    (
                        f"{camera}/extrinsics/depth_to_color",
                        STORE.types[EXTRINSICS](np.eye(3).ravel(), np.array([0.1, 0, 0])),
                    )
                ]
            if form == "tf":
                sent += [
                    (
                        "/tf_static",
                        new("tf2_msgs/TFMessage", [link("depth", 0.3), link("color", 0.2)]),
                    )
                ]
    with Writer("bag", version=9, storage_plugin=storage) as writer:
        kinds = {topic: message.__msgtype__ for topic, message in sent}
        connections = {
            topic: writer.add_connection(topic, kind, typestore=STORE)
            for topic, kind in kinds.items()
        }
        for order, (topic, message) in enumerate(sent):
            writer.write(connections[topic], order, STORE.serialize_cdr(message, kinds[topic]))

    if form == "uncalibrated":
        assert "align_depth" in fathom("record bag -o out.mcap", 1)
        return
    fathom("record bag -o out.mcap")
    depths = [
        m.data.view(np.uint16).reshape(60, 80)
        for m in messages("out.mcap", "/camera/aligned_depth_to_color/image_raw")
    ]
    assert [depth[30, 30] for depth in depths] == [1000, 1001, 1003, 1004]
    assert np.flatnonzero(depths[1][30]).max() in ([39] if aligned else [49, 50])
    assert (messages("out.mcap", "/camera/color/image_raw")[0].data == bgr[..., ::-1].ravel()).all()
