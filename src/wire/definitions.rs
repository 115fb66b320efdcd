//! The fields of each message type that a recording holds, so that any tool can decode it.

/// Each type's fields, with `;` between them. Types that are not built into ROS have a package.
const FIELDS: [(&str, &str); 22] = [
    ("builtin_interfaces/Time", "int32 sec;uint32 nanosec"),
    ("std_msgs/Header", "builtin_interfaces/Time stamp;string frame_id"),
    ("std_msgs/Float32", "float32 data"),
    (
        "sensor_msgs/Image",
        "std_msgs/Header header;uint32 height;uint32 width;string encoding;uint8 is_bigendian;\
         uint32 step;uint8[] data",
    ),
    (
        "sensor_msgs/RegionOfInterest",
        "uint32 x_offset;uint32 y_offset;uint32 height;uint32 width;bool do_rectify",
    ),
    (
        "sensor_msgs/CameraInfo",
        "std_msgs/Header header;uint32 height;uint32 width;string distortion_model;float64[] d;\
         float64[9] k;float64[9] r;float64[12] p;uint32 binning_x;uint32 binning_y;\
         sensor_msgs/RegionOfInterest roi",
    ),
    ("geometry_msgs/Point", "float64 x;float64 y;float64 z"),
    ("geometry_msgs/Vector3", "float64 x;float64 y;float64 z"),
    ("geometry_msgs/Quaternion", "float64 x;float64 y;float64 z;float64 w"),
    ("geometry_msgs/Pose", "geometry_msgs/Point position;geometry_msgs/Quaternion orientation"),
    ("geometry_msgs/PoseWithCovariance", "geometry_msgs/Pose pose;float64[36] covariance"),
    ("vision_msgs/ObjectHypothesis", "string class_id;float64 score"),
    (
        "vision_msgs/ObjectHypothesisWithPose",
        "vision_msgs/ObjectHypothesis hypothesis;geometry_msgs/PoseWithCovariance pose",
    ),
    ("vision_msgs/Classification", "std_msgs/Header header;vision_msgs/ObjectHypothesis[] results"),
    ("vision_msgs/Point2D", "float64 x;float64 y"),
    ("vision_msgs/Pose2D", "vision_msgs/Point2D position;float64 theta"),
    ("vision_msgs/BoundingBox2D", "vision_msgs/Pose2D center;float64 size_x;float64 size_y"),
    (
        "vision_msgs/Detection2D",
        "std_msgs/Header header;vision_msgs/ObjectHypothesisWithPose[] results;\
         vision_msgs/BoundingBox2D bbox;string id",
    ),
    ("vision_msgs/Detection2DArray", "std_msgs/Header header;vision_msgs/Detection2D[] detections"),
    ("vision_msgs/BoundingBox3D", "geometry_msgs/Pose center;geometry_msgs/Vector3 size"),
    (
        "vision_msgs/Detection3D",
        "std_msgs/Header header;vision_msgs/ObjectHypothesisWithPose[] results;\
         vision_msgs/BoundingBox3D bbox;string id",
    ),
    ("vision_msgs/Detection3DArray", "std_msgs/Header header;vision_msgs/Detection3D[] detections"),
];

/// The `ros2msg` schema of a type: its fields, then those of each type that it uses.
pub(super) fn schema(name: &str) -> String {
    let (mut text, mut types) = (String::new(), vec![name]);
    let mut done = 0;
    while let Some(&current) = types.get(done) {
        if done > 0 {
            text += &format!("{}\nMSG: {current}\n", "=".repeat(80));
        }
        let fields = FIELDS.iter().filter(|(known, _)| *known == current);
        for field in fields.flat_map(|(_, fields)| fields.split(';')) {
            text += &format!("{field}\n");
            let used = field.split([' ', '[']).next().unwrap_or_default();
            if used.contains('/') && !types.contains(&used) {
                types.push(used);
            }
        }
        done += 1;
    }
    text
}
