//! ROS 2 messages. Fields are in the order of their definitions, which is all that CDR knows of
//! them; points, vectors and quaternions (x, y, z, w) are arrays.

#[cfg(any(feature = "recordings", feature = "ros"))]
use byteorder::{BigEndian, LittleEndian};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Problem, problem};

/// A message that is sent on a topic of its own.
pub(crate) trait Message: Serialize {
    /// `package/Name`.
    const TYPE: &'static str;

    /// The message in CDR, behind its four-byte header.
    #[cfg(any(feature = "recordings", feature = "ros"))]
    fn to_cdr(&self) -> Vec<u8> {
        to_cdr(&self)
    }
}

/// Anything in CDR, behind its four-byte header.
#[cfg(any(feature = "recordings", feature = "ros"))]
pub(crate) fn to_cdr(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0, 1, 0, 0];
    cdr_encoding::to_writer::<_, LittleEndian, _>(&mut bytes, value)
        .expect("messages are plain data");
    bytes
}

/// Reads a message, or the first fields of one.
#[cfg(any(feature = "recordings", feature = "ros"))]
pub(crate) fn from_cdr<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    let read = match bytes {
        [0, 1, _, _, body @ ..] => cdr_encoding::from_bytes::<T, LittleEndian>(body),
        [0, 0, _, _, body @ ..] => cdr_encoding::from_bytes::<T, BigEndian>(body),
        _ => return Err("a message is not in plain CDR".into()),
    };
    read.map(|(message, _)| message).map_err(problem)
}

macro_rules! messages {
    ($($($package:literal)? $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub(crate) struct $name { $($(#[$attribute])* pub $field: $kind),* }
        $(impl Message for $name {
            const TYPE: &'static str = concat!($package, "/", stringify!($name));
        })?
    )*};
}

messages! {
    Time { sec: i32, nanosec: u32 }
    Header { stamp: Time, frame_id: String }
    "std_msgs" Float32 { data: f32 }
    "sensor_msgs" Image {
        header: Header,
        height: u32,
        width: u32,
        encoding: String,
        is_bigendian: u8,
        step: u32,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    }
    CompressedImage { header: Header, format: String, #[serde(with = "serde_bytes")] data: Vec<u8> }
    RegionOfInterest { x_offset: u32, y_offset: u32, height: u32, width: u32, do_rectify: bool }
    "sensor_msgs" CameraInfo {
        header: Header,
        height: u32,
        width: u32,
        distortion_model: String,
        d: Vec<f64>,
        k: [f64; 9],
        r: [f64; 9],
        p: [f64; 12],
        binning_x: u32,
        binning_y: u32,
        roi: RegionOfInterest,
    }
    Rgbd { header: Header, rgb_camera_info: CameraInfo, depth_camera_info: CameraInfo, rgb: Image, depth: Image }
    Transform { translation: [f64; 3], rotation: [f64; 4] }
    TransformStamped { header: Header, child_frame_id: String, transform: Transform }
    Extrinsics { rotation: [f64; 9], translation: [f64; 3] }
    Pose { position: [f64; 3], orientation: [f64; 4] }
    ObjectHypothesis { class_id: String, score: f64 }
    ObjectHypothesisWithPose { hypothesis: ObjectHypothesis, pose: Pose, covariance: [[f64; 6]; 6] }
    "vision_msgs" Classification { header: Header, results: Vec<ObjectHypothesis> }
    BoundingBox2D { center: [f64; 2], theta: f64, size: [f64; 2] }
    Detection2D { header: Header, results: Vec<ObjectHypothesisWithPose>, bbox: BoundingBox2D, id: String }
    "vision_msgs" Detection2DArray { header: Header, detections: Vec<Detection2D> }
    BoundingBox3D { center: Pose, size: [f64; 3] }
    Detection3D { header: Header, results: Vec<ObjectHypothesisWithPose>, bbox: BoundingBox3D, id: String }
    "vision_msgs" Detection3DArray { header: Header, detections: Vec<Detection3D> }
    KeyValue { key: String, value: String }
    DiagnosticStatus { level: u8, name: String, message: String, hardware_id: String, values: Vec<KeyValue> }
    "diagnostic_msgs" DiagnosticArray { header: Header, status: Vec<DiagnosticStatus> }
    ParameterValue {
        kind: u8,
        bool_value: bool,
        integer_value: i64,
        double_value: f64,
        string_value: String,
        byte_array_value: Vec<u8>,
        bool_array_value: Vec<bool>,
        integer_array_value: Vec<i64>,
        double_array_value: Vec<f64>,
        string_array_value: Vec<String>,
    }
    Parameter { name: String, value: ParameterValue }
    SetParametersResult { successful: bool, reason: String }
}

const BILLION: u64 = 1_000_000_000;

impl Time {
    pub fn from_nanoseconds(nanoseconds: u64) -> Self {
        Self { sec: (nanoseconds / BILLION) as i32, nanosec: (nanoseconds % BILLION) as u32 }
    }

    pub fn nanoseconds(&self) -> u64 {
        u64::from(self.sec as u32) * BILLION + u64::from(self.nanosec)
    }
}
