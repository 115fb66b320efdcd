"""A ROS 2 peer made of Cyclone DDS, with messages serialised by ROS's definitions in `rosbags`."""

import contextlib
import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cyclonedds.core import Policy, Qos
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

CLONE_NEWNET = 0x40000000
SENSOR = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(5))
RELIABLE = Qos(Policy.Reliability.Reliable(10**8), Policy.History.KeepLast(10))
EVERYTHING = Qos(Policy.Reliability.Reliable(10**8), Policy.History.KeepAll)
LATCHED = Qos(Policy.Durability.TransientLocal, base=RELIABLE)

# The types that `rosbags` lacks: vision_msgs 4.1, which Humble and Jazzy share, and two more.
DETECTION = (
    "std_msgs/Header header;ObjectHypothesisWithPose[] results;BoundingBox{}D bbox;string id"
)
FIELDS = {
    "vision_msgs/ObjectHypothesis": "string class_id;float64 score",
    "vision_msgs/ObjectHypothesisWithPose": (
        "ObjectHypothesis hypothesis;geometry_msgs/PoseWithCovariance pose"
    ),
    "vision_msgs/Point2D": "float64 x;float64 y",
    "vision_msgs/Pose2D": "Point2D position;float64 theta",
    "vision_msgs/BoundingBox2D": "Pose2D center;float64 size_x;float64 size_y",
    "vision_msgs/BoundingBox3D": "geometry_msgs/Pose center;geometry_msgs/Vector3 size",
    "vision_msgs/Detection2D": DETECTION.format(2),
    "vision_msgs/Detection3D": DETECTION.format(3),
    "vision_msgs/Detection2DArray": "std_msgs/Header header;Detection2D[] detections",
    "vision_msgs/Detection3DArray": "std_msgs/Header header;Detection3D[] detections",
    "vision_msgs/Classification": "std_msgs/Header header;ObjectHypothesis[] results",
    "realsense2_camera_msgs/Extrinsics": "float64[9] rotation;float64[3] translation",
    # SetParametersAtomically, behind the header that rmw_cyclonedds gives every call.
    "rcl_interfaces/Request": "uint64 client;int64 number;Parameter[] parameters",
    "rcl_interfaces/Response": "uint64 client;int64 number;SetParametersResult result",
}


@contextlib.contextmanager
def only_loopback() -> Iterator[None]:
    """Moves this thread, and what it starts, to a network namespace with nothing but loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "no network namespace; run as root")
        try:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            subprocess.run(["ip", "link", "set", "lo", "up", "multicast", "on"], check=True)
            os.environ["CYCLONEDDS_URI"] = (
                "<General><Interfaces><NetworkInterface name='lo' multicast='true'/></Interfaces>"
                "</General>"
            )
            yield
        finally:
            del os.environ["CYCLONEDDS_URI"]
            libc.setns(outside.fileno(), CLONE_NEWNET)


def until(found: Callable[[], Any], pause_s: float = 0.05) -> Any:
    """The first true value of `found`. The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + 90
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(pause_s)
    return value


class Peer:
    """One DDS participant."""

    def __init__(self, domain: int = 0, distribution: str = "humble") -> None:
        self.participant = DomainParticipant(domain)
        self.store = get_typestore(Stores(f"ros2_{distribution}"))
        for kind, fields in FIELDS.items():
            text, name = fields.replace(";", "\n"), kind.replace("/", "/msg/")
            self.store.register(get_types_from_msg(text, name))
        self.topics: dict[str, Topic] = {}

    def close(self) -> None:
        self.participant.__del__()

    def new(self, kind: str, *fields: Any) -> Any:
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def topic(self, name: str, kind: str, dds_type: str) -> Topic:
        """Cyclone carries each message as bytes, under the names that ROS gives to DDS."""
        name = "rt" + name if name.startswith("/") else name
        if name not in self.topics:
            dds_type = dds_type or kind.replace("/", "::msg::dds_::") + "_"
            carrier = make_idl_struct("Carrier", dds_type, {"cdr": types.uint8})
            carrier.serialize = lambda sample, **_: sample.cdr
            carrier.deserialize = lambda cdr, **_: carrier(cdr)
            self.topics[name] = Topic(self.participant, name, carrier)
        return self.topics[name]

    def publisher(
        self, name: str, kind: str, qos: Qos = RELIABLE, dds_type: str = ""
    ) -> Callable[[Any], None]:
        """A function that sends a message, or bytes as they are."""
        topic = self.topic(name, kind, dds_type)
        writer = DataWriter(self.participant, topic, qos)

        def send(message: Any) -> None:
            if not isinstance(message, bytes):
                message = bytes(self.store.serialize_cdr(message, message.__msgtype__))
            writer.write(topic.data_type(message))

        return send

    def subscriber(
        self, name: str, kind: str, qos: Qos = EVERYTHING, dds_type: str = ""
    ) -> Callable[[], list[Any]]:
        """A function that gives all the messages so far."""
        reader = DataReader(self.participant, self.topic(name, kind, dds_type), qos)
        seen: list[Any] = []

        def so_far() -> list[Any]:
            whole = [sample.cdr for sample in reader.take(1000) if hasattr(sample, "cdr")]
            seen.extend(self.store.deserialize_cdr(c, kind.replace("/", "/msg/")) for c in whole)
            return seen

        return so_far

    def header(self, stamp_ns: int, frame: str) -> Any:
        stamp = self.new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        return self.new("std_msgs/Header", stamp, frame)

    def image(self, header: Any, pixels: np.ndarray, encoding: str) -> Any:
        (height, width), data = pixels.shape[:2], np.frombuffer(pixels.tobytes(), np.uint8)
        step = len(data) // height
        return self.new("sensor_msgs/Image", header, height, width, encoding, 0, step, data)

    def info(self, header: Any, pixels: np.ndarray, pinhole: list[float]) -> Any:
        (fx, fy, cx, cy), (height, width) = pinhole, pixels.shape[:2]
        roi = self.new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        k = np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1.0])
        rest = (np.zeros(5), k, np.eye(3).ravel(), np.zeros(12), 0, 0, roi)
        return self.new("sensor_msgs/CameraInfo", header, height, width, "plumb_bob", *rest)


class Camera:
    """Publishes what realsense-ros does."""

    def __init__(
        self, peer: Peer, name: str = "/camera/camera", aligned: bool = True, qos: Qos = RELIABLE
    ) -> None:
        depth = "aligned_depth_to_color/image_raw" if aligned else "depth/image_rect_raw"
        self.peer = peer
        self.color = peer.publisher(f"{name}/color/image_raw", "sensor_msgs/Image", qos)
        self.depth = peer.publisher(f"{name}/{depth}", "sensor_msgs/Image", qos)
        self.infos = {
            stream: peer.publisher(f"{name}/{stream}/camera_info", "sensor_msgs/CameraInfo", qos)
            for stream in ["color", "depth"]
        }

    def send(
        self,
        stamp_ns: int,
        bgr: np.ndarray,
        depth_mm: np.ndarray,
        pinhole: list[float],
        encoding: str = "bgr8",
    ) -> None:
        color, depth = (self.peer.header(stamp_ns, f"head_{s}_optical") for s in self.infos)
        for header, send in zip([color, depth], self.infos.values(), strict=True):
            send(self.peer.info(header, bgr, pinhole))
        self.color(self.peer.image(color, bgr, encoding))
        self.depth(self.peer.image(depth, depth_mm, "16UC1"))


def stamp_ns(message: Any) -> int:
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
