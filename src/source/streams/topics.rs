//! What each topic of librealsense and of realsense-ros carries, and reading its calibration.

use std::collections::HashMap;

use glam::{Affine3A, DAffine3, DMat3, DQuat, Mat3, Vec3};

use crate::frame::{Distortion, Intrinsics, Lens};
use crate::wire::messages::{CameraInfo, Extrinsics, Float32, Transform, from_cdr};
use crate::wire::ros1::Fields;
use crate::wire::{Packet, Problem, Topic};

/// Fathom's own addition: depth units a metre, where they are not millimetres.
pub(crate) const UNITS_TOPIC: &str = "/camera/aligned_depth_to_color/units_per_metre";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Color,
    Depth,
    AlignedDepth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Image(Stream),
    Lens(Stream),
    /// Takes points from the camera's reference frame into the stream's.
    Pose(Stream),
    /// The robot's tree of fixed frames.
    FrameTree,
    MetresPerUnit,
    UnitsPerMetre,
}

/// A topic's role, and the start of its name, which tells cameras apart.
pub(crate) fn role(topic: &Topic) -> Option<(Role, &str)> {
    let (name, kind) = (topic.name.as_str(), topic.kind.as_str());
    let is_image = matches!(kind, "Image" | "CompressedImage");
    if let Some((device, rest)) =
        name.split_once("/sensor_").filter(|_| name.starts_with("/device_"))
    {
        let (_, rest) = rest.split_once('/')?;
        if matches!(rest, "option/Depth Units/value" | "option/Depth_Units/value") {
            return Some((Role::MetresPerUnit, device));
        }
        let (stream, rest) = rest.split_once('/')?;
        let stream = match stream.split_once('_')?.0 {
            "Color" => Stream::Color,
            "Depth" => Stream::Depth,
            _ => return None,
        };
        let role = match rest {
            // The per-frame `image/camera_info` loses the distortion model's name.
            "info/camera_info" | "camera_info" => Role::Lens(stream),
            _ if rest.starts_with("tf/") => Role::Pose(stream),
            _ if is_image => Role::Image(stream),
            _ => return None,
        };
        return Some((role, device));
    }
    if name == "/tf_static" && !topic.ros1 {
        return Some((Role::FrameTree, ""));
    }
    if let Some(camera) = name.strip_suffix("/extrinsics/depth_to_color").filter(|_| !topic.ros1) {
        return Some((Role::Pose(Stream::Color), camera));
    }
    let streams = [
        ("/aligned_depth_to_color/", Stream::AlignedDepth),
        ("/color/", Stream::Color),
        ("/depth/", Stream::Depth),
    ];
    let ((camera, rest), stream) =
        streams.into_iter().find_map(|(part, s)| Some((name.rsplit_once(part)?, s)))?;
    match rest {
        "camera_info" => Some((Role::Lens(stream), camera)),
        _ if name == UNITS_TOPIC => Some((Role::UnitsPerMetre, camera)),
        _ => (is_image && rest.starts_with("image")).then_some((Role::Image(stream), camera)),
    }
}

/// librealsense's `.db3` files hold their calibration as `key=value;` text.
struct Text(HashMap<String, String>);

impl Text {
    fn read(packet: &Packet) -> Result<Self, Problem> {
        let text: String = from_cdr(&packet.bytes)?;
        let pairs = text.split(';').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
        Ok(Self(pairs.map(|(key, value)| (key.into(), value.into())).collect()))
    }

    fn numbers<const N: usize>(&self, key: &str) -> Result<[f32; N], Problem> {
        let numbers = self
            .0
            .get(key)
            .and_then(|v| v.split(',').map(|n| n.parse().ok()).collect::<Option<Vec<_>>>());
        numbers
            .and_then(|numbers| numbers.try_into().ok())
            .ok_or(format!("{key} is not {N} numbers"))
    }
}

/// A lens, and the name of its optical frame. `None` for a camera that was never calibrated.
pub(super) fn lens(packet: &Packet) -> Result<Option<(Lens, String)>, Problem> {
    let info: CameraInfo = if packet.topic.kind == "String" {
        let text = Text::read(packet)?;
        let one = |key| text.numbers(key).map(|[number]| f64::from(number));
        CameraInfo {
            width: one("width")? as u32,
            height: one("height")? as u32,
            k: [one("fx")?, 0.0, one("ppx")?, 0.0, one("fy")?, one("ppy")?, 0.0, 0.0, 1.0],
            d: text.numbers::<5>("coeffs")?.map(f64::from).into(),
            distortion_model: text.0.get("model").cloned().unwrap_or_default(),
            ..Default::default()
        }
    } else if packet.topic.ros1 {
        Fields(&packet.bytes).camera_info()?
    } else {
        from_cdr(&packet.bytes)?
    };
    let [fx, _, cx, _, fy, cy, ..] = info.k.map(|k| k as f32);
    let Ok(intrinsics) = Intrinsics::new(fx, fy, cx, cy) else { return Ok(None) };
    let coefficients: Vec<_> = info.d.iter().map(|&d| d as f32).collect();
    // An unknown model matters only to alignment, which then finds its lens unusable.
    let distortion = Distortion::named(&info.distortion_model, &coefficients)
        .unwrap_or(Distortion::FTheta(f32::NAN));
    let lens =
        Lens { width: info.width as usize, height: info.height as usize, intrinsics, distortion };
    Ok(Some((lens, info.header.frame_id)))
}

pub(super) fn pose(packet: &Packet) -> Result<Affine3A, Problem> {
    match packet.topic.kind.as_str() {
        "String" => {
            let text = Text::read(packet)?;
            let rotation = Mat3::from_cols_array(&text.numbers("rotation")?);
            Ok(Affine3A::from_mat3_translation(
                rotation,
                Vec3::from(text.numbers::<3>("translation")?),
            ))
        }
        "Extrinsics" => {
            let Extrinsics { rotation, translation } = from_cdr(&packet.bytes)?;
            Ok(DAffine3::from_mat3_translation(
                DMat3::from_cols_array(&rotation),
                translation.into(),
            )
            .as_affine3a())
        }
        _ if packet.topic.ros1 => Ok(affine(&Fields(&packet.bytes).transform()?)),
        _ => Ok(affine(&from_cdr(&packet.bytes)?)),
    }
}

pub(super) fn affine(transform: &Transform) -> Affine3A {
    let rotation = DQuat::from_array(transform.rotation).normalize();
    DAffine3::from_rotation_translation(rotation, transform.translation.into()).as_affine3a()
}

pub(super) fn number(packet: &Packet) -> Result<f32, Problem> {
    match packet.topic.kind.as_str() {
        "String" => Ok(Text::read(packet)?.numbers::<1>("")?[0]),
        _ if packet.topic.ros1 => Fields(&packet.bytes).f32(),
        _ => Ok(from_cdr::<Float32>(&packet.bytes)?.data),
    }
}
