//! Frames and results as standard ROS 2 messages.

use crate::Prediction;
use crate::frame::{DepthScale, Frame};
use crate::runtime::{Object, Recognition};
use crate::wire::messages::{
    BoundingBox2D, BoundingBox3D, CameraInfo, Classification, Detection2D, Detection2DArray,
    Detection3D, Detection3DArray, Header, Image, ObjectHypothesis, ObjectHypothesisWithPose, Pose,
    Time,
};

/// realsense-ros's name for it, used where the source gives none.
const OPTICAL_FRAME: &str = "camera_color_optical_frame";

pub(super) fn header(frame: &Frame) -> Header {
    let frame_id = frame.optical_frame.as_deref().unwrap_or(OPTICAL_FRAME).into();
    Header { stamp: Time::from_nanoseconds(frame.stamp_ns), frame_id }
}

fn image(frame: &Frame, encoding: &str, data: Vec<u8>) -> Image {
    let (width, height) = (frame.bounds().width() as u32, frame.bounds().height() as u32);
    let step = data.len() as u32 / height;
    Image {
        header: header(frame),
        height,
        width,
        encoding: encoding.into(),
        is_bigendian: 0,
        step,
        data,
    }
}

pub(super) fn color(frame: &Frame) -> Image {
    image(frame, "rgb8", bytemuck::cast_slice(frame.color().pixels()).to_vec())
}

/// ROS takes 16 bits for millimetres, so other units go as metres, and unknown ones as grey.
pub(super) fn depth(frame: &Frame) -> Image {
    let pixels = frame.depth().pixels();
    match frame.calibration.depth_scale {
        None => image(frame, "mono16", bytemuck::cast_slice(pixels).to_vec()),
        Some(DepthScale::MILLIMETRES) => {
            image(frame, "16UC1", bytemuck::cast_slice(pixels).to_vec())
        }
        Some(scale) => {
            let metres =
                |&z: &u16| if z == 0 { f32::NAN } else { f32::from(z) / scale.units_per_metre() };
            image(frame, "32FC1", pixels.iter().map(metres).flat_map(f32::to_le_bytes).collect())
        }
    }
}

/// Zeros in `k` are how ROS says that a camera is not calibrated.
pub(super) fn camera_info(frame: &Frame) -> CameraInfo {
    let known = frame
        .calibration
        .intrinsics
        .map(|pinhole| [pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy, 1.0]);
    let [fx, fy, cx, cy, one] = known.unwrap_or_default().map(f64::from);
    let distortion = frame.calibration.intrinsics.map(|lens| lens.distortion).unwrap_or_default();
    let (model, coefficients) = distortion.parts();
    CameraInfo {
        header: header(frame),
        height: frame.bounds().height() as u32,
        width: frame.bounds().width() as u32,
        distortion_model: model.into(),
        d: coefficients.iter().copied().map(f64::from).collect(),
        k: [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, one],
        r: [one, 0.0, 0.0, 0.0, one, 0.0, 0.0, 0.0, one],
        p: [fx, 0.0, cx, 0.0, 0.0, fy, cy, 0.0, 0.0, 0.0, one, 0.0],
        ..Default::default()
    }
}

fn hypothesis(prediction: &Prediction) -> Option<ObjectHypothesis> {
    Some(ObjectHypothesis {
        class_id: prediction.label.clone()?,
        score: prediction.confidence.into(),
    })
}

fn pose(object: &Object) -> Pose {
    Pose {
        position: object.found.position_m.map(f64::from),
        orientation: object.found.orientation.map(f64::from),
    }
}

fn results(object: &Object, hypothesis: Option<ObjectHypothesis>) -> Vec<ObjectHypothesisWithPose> {
    let posed = |hypothesis| ObjectHypothesisWithPose {
        hypothesis,
        pose: pose(object),
        ..Default::default()
    };
    hypothesis.into_iter().map(posed).collect()
}

pub(super) fn scene(result: &Recognition, header: &Header) -> Option<Classification> {
    let results = hypothesis(&result.scene.as_ref()?.prediction).into_iter().collect();
    Some(Classification { header: header.clone(), results })
}

pub(super) fn detections_2d(result: &Recognition, header: &Header) -> Detection2DArray {
    let detection = |object: &Object| {
        let rect = object.found.rect;
        let center = [rect.x0 + rect.x1, rect.y0 + rect.y1].map(|twice| twice as f64 / 2.0);
        let bbox =
            BoundingBox2D { center, theta: 0.0, size: [rect.width() as f64, rect.height() as f64] };
        Detection2D {
            header: header.clone(),
            results: results(object, hypothesis(&object.prediction)),
            bbox,
            id: object.id.to_string(),
        }
    };
    Detection2DArray {
        detections: result.objects.iter().map(detection).collect(),
        header: header.clone(),
    }
}

pub(super) fn detections_3d(result: &Recognition, header: &Header) -> Detection3DArray {
    let detection = |object: &Object| {
        let bbox = BoundingBox3D { center: pose(object), size: object.found.size_m.map(f64::from) };
        // RViz's display of these reads the first hypothesis unchecked. So an unknown object has
        // one too, with no class and a score of 0.
        let hypothesis = hypothesis(&object.prediction).unwrap_or_default();
        Detection3D {
            header: header.clone(),
            results: results(object, Some(hypothesis)),
            bbox,
            id: object.id.to_string(),
        }
    };
    Detection3DArray {
        detections: result.objects.iter().map(detection).collect(),
        header: header.clone(),
    }
}
