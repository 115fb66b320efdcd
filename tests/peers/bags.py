"""Writes ROS 1 and ROS 2 recordings with `rosbags`, and reads back the frames that Fathom makes."""

from pathlib import Path

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

EPOCH_NS, PERIOD_NS = 1_650_000_000_123_000_000, 33_333_333
RGBD = (
    "std_msgs/Header header\nsensor_msgs/CameraInfo a\nsensor_msgs/CameraInfo b\n"
    "sensor_msgs/Image c\nsensor_msgs/Image d"
)
POSE = "float64[9] rotation\nfloat64[3] translation"
DEFINITIONS = {
    "realsense/msg/RGBD": RGBD,
    "rtabmap/msg/RGBDImage": RGBD
    + "\nsensor_msgs/CompressedImage e\nsensor_msgs/CompressedImage f",
    "realsense/msg/Extrinsics": POSE,
    "older/msg/Extrinsics": "std_msgs/Header header\n" + POSE,
    "tf/msg/tfMessage": "geometry_msgs/TransformStamped[] transforms",
}


class Script:
    """Messages in the order of writing. Each is stamped `stamp_ns`, and logged just after the last."""

    def __init__(self, ros1=False):
        self.ros1, self.messages = ros1, []
        self.stamp_ns = self.logged_ns = EPOCH_NS
        self.store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
        for name, text in DEFINITIONS.items():
            self.store.register(get_types_from_msg(text, name))

    def ticks(self, count):
        for number in range(count):
            self.stamp_ns = self.logged_ns = EPOCH_NS + number * PERIOD_NS
            yield number

    def new(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, frame):
        time = self.new("builtin_interfaces/Time", *divmod(self.stamp_ns, 10**9))
        return self.new("std_msgs/Header", *([0] if self.ros1 else []), time, frame)

    def image(self, pixels, encoding, frame="optical"):
        data, (height, width) = np.frombuffer(pixels.tobytes(), "u1"), pixels.shape[:2]
        fields = height, width, encoding, 0, len(data) // max(height, 1), data
        return self.new("sensor_msgs/Image", self.header(frame), *fields)

    def compressed(self, form, data, frame="optical"):
        data = np.frombuffer(bytes(data), "u1")
        return self.new("sensor_msgs/CompressedImage", self.header(frame), form, data)

    def info(self, k, size, frame="optical", p=None, d=(), model="plumb_bob", bins=0, roi=(0,) * 4):
        raw, projected = (
            np.array([[a, 0, c], [0, b, e], [0, 0, 1.0]]) for a, b, c, e in [k, p or k]
        )
        matrices = raw.ravel(), np.eye(3).ravel(), np.c_[projected, np.zeros(3)].ravel()
        region = self.new("sensor_msgs/RegionOfInterest", *roi, False)
        fields = size[1], size[0], model, np.array(d, float), *matrices, bins, bins, region
        return self.new("sensor_msgs/CameraInfo", self.header(frame), *fields)

    def links(self, *links):
        def link(parent, child, x):
            shift = self.new("geometry_msgs/Vector3", x, 0, 0)
            turn = self.new("geometry_msgs/Quaternion", 0, 0, 0, 1)
            move = self.new("geometry_msgs/Transform", shift, turn)
            return self.new("geometry_msgs/TransformStamped", self.header(parent), child, move)

        return self.new("tf/tfMessage", [link(*fields) for fields in links])

    def send(self, topic, message):
        self.logged_ns += 50_000
        serialise = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        data = bytes(serialise(message, message.__msgtype__))
        self.messages.append((topic, message.__msgtype__, self.logged_ns, data))

    def write(self, compression=None, storage="MCAP"):
        """Writes `in.bag` or the folder `in`, and gives its name."""
        if self.ros1:
            writer = rosbag1.Writer("in.bag")
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            writer = rosbag2.Writer("in", version=9, storage_plugin=rosbag2.StoragePlugin[storage])
            if compression:
                mode = rosbag2.CompressionMode[compression]
                writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        with writer:
            kinds = {topic: kind for topic, kind, *_ in self.messages}
            opened = {
                topic: writer.add_connection(topic, kind, typestore=self.store)
                for topic, kind in kinds.items()
            }
            for topic, _, logged_ns, data in self.messages:
                writer.write(opened[topic], logged_ns, data)
        return "in.bag" if self.ros1 else "in"


def replayed(fathom, source):
    """The BGR, the depth in millimetres and the camera_info of each frame of `source`."""
    Path("out.mcap").unlink(missing_ok=True)
    fathom(f"record {source} -o out.mcap")
    with AnyReader([Path("out.mcap")]) as reader:
        read = [reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages()]
    return [
        (
            color.data.reshape(color.height, color.width, 3)[..., ::-1],
            depth.data.view("u2").reshape(depth.height, depth.width),
            info,
        )
        for info, color, depth in zip(read[::4], read[2::4], read[3::4], strict=True)
    ]
