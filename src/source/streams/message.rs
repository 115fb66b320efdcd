//! The messages of a camera, in ROS 1's, ROS 2's and librealsense's forms.

use std::collections::HashMap;

use glam::{Affine3A, DAffine3, DMat3, DQuat, Mat3, Vec3};

use super::names::Name;
use super::pixels::Picture;
use crate::error::Problem;
use crate::frame::DepthScale;
use crate::wire::messages::{
    CameraInfo, CompressedImage, Extrinsics, Float32, Header, Rgbd, Transform, TransformStamped,
    from_cdr,
};
use crate::wire::ros1::Fields;
use crate::wire::{Packet, Topic};

/// Fathom's own addition: depth units a metre, where they are not millimetres.
pub(crate) const UNITS_TOPIC: &str = "/camera/aligned_depth_to_color/units_per_metre";
pub(super) const EXTRINSICS_SUFFIX: &str = "/extrinsics/depth_to_color";

/// What a topic carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Image,
    /// Colour, depth and their `camera_info` in one message.
    Rgbd,
    CameraInfo,
    /// From a camera's reference frame into a stream's, or from depth to colour.
    Pose,
    /// The robot's tree of frames.
    FrameTree,
    DepthUnit,
}

impl Role {
    pub fn of(topic: &Topic) -> Option<Self> {
        let name = Name(&topic.name);
        Some(match topic.kind.as_str() {
            "Image" | "CompressedImage" => Self::Image,
            "RGBD" | "RGBDImage" => Self::Rgbd,
            // librealsense's per-frame `image/camera_info` loses the distortion model's name.
            _ if name.is_native() => match (name.parent().last(), name.last()) {
                ("Depth Units" | "Depth_Units", "value") => Self::DepthUnit,
                ("tf", _) => Self::Pose,
                (parent, "camera_info") if parent != "image" => Self::CameraInfo,
                _ => return None,
            },
            "CameraInfo" => Self::CameraInfo,
            "TFMessage" | "tfMessage" => Self::FrameTree,
            "Extrinsics" if name.0.ends_with(EXTRINSICS_SUFFIX) => Self::Pose,
            "Float32" if name.0 == UNITS_TOPIC => Self::DepthUnit,
            _ => return None,
        })
    }

    pub fn has_pixels(self) -> bool {
        matches!(self, Self::Image | Self::Rgbd)
    }
}

pub(super) enum Message {
    Image(Picture),
    CameraInfo(Box<CameraInfo>),
    Pose(Affine3A),
    Links(Vec<TransformStamped>),
    DepthUnit(Option<DepthScale>),
}

/// The names that the parts of an RGB-D message go by: the colour and depth `camera_info`, and
/// then the images.
pub(super) fn rgbd_parts(topic: &str) -> [String; 4] {
    ["color/camera_info", "depth/camera_info", "color/image", "depth/image"]
        .map(|part| format!("{topic}:{part}"))
}

/// The messages in a packet, each under the name of its topic.
pub(super) fn read(packet: &Packet) -> Result<Vec<(String, Message)>, Problem> {
    let (Topic { name, kind, ros1 }, bytes) = (&*packet.topic, &packet.bytes[..]);
    let (mut fields, is_text) = (Fields(bytes), kind == "String");
    let message = match Role::of(&packet.topic) {
        None => return Ok(Vec::new()),
        Some(Role::Rgbd) => return Ok(rgbd_parts(name).into_iter().zip(rgbd(packet)?).collect()),
        Some(Role::Image) => Message::Image(match (kind == "Image", ros1) {
            (true, true) => Picture::Plain(fields.image()?),
            (true, false) => Picture::Plain(from_cdr(bytes)?),
            (false, true) => Picture::Compressed(fields.compressed_image()?),
            (false, false) => Picture::Compressed(from_cdr(bytes)?),
        }),
        Some(Role::CameraInfo) => Message::CameraInfo(Box::new(match ros1 {
            _ if is_text => Text::read(bytes)?.camera_info()?,
            true => fields.camera_info()?,
            false => from_cdr(bytes)?,
        })),
        Some(Role::Pose) => Message::Pose(match ros1 {
            _ if is_text => Text::read(bytes)?.pose()?,
            _ if kind == "Extrinsics" => extrinsics(packet)?,
            true => affine(&fields.transform()?),
            false => affine(&from_cdr(bytes)?),
        }),
        Some(Role::FrameTree) => {
            Message::Links(if *ros1 { fields.links()? } else { from_cdr(bytes)? })
        }
        Some(Role::DepthUnit) => {
            let number = match ros1 {
                _ if is_text => Text::read(bytes)?.numbers::<1>("")?[0],
                true => fields.f32()?,
                false => from_cdr::<Float32>(bytes)?.data,
            };
            let from = if name == UNITS_TOPIC {
                DepthScale::new
            } else {
                DepthScale::from_metres_per_unit
            };
            Message::DepthUnit(from(number).ok())
        }
    };
    Ok(vec![(name.clone(), message)])
}

/// realsense-ros's `RGBD`, or RTAB-Map's `RGBDImage`, which may hold compressed images instead.
fn rgbd(packet: &Packet) -> Result<[Message; 4], Problem> {
    let (mut fields, ros1) = (Fields(&packet.bytes), packet.topic.ros1);
    let whole: Rgbd = if ros1 { fields.rgbd()? } else { from_cdr(&packet.bytes)? };
    let Rgbd { header, rgb_camera_info, depth_camera_info, rgb, depth } = whole;
    let mut pictures = [rgb, depth].map(Picture::Plain);
    if packet.topic.kind == "RGBDImage" && pictures.iter().any(|own| own.data().is_empty()) {
        let compressed = match ros1 {
            true => [fields.compressed_image()?, fields.compressed_image()?],
            false => from_cdr::<(Rgbd, [CompressedImage; 2])>(&packet.bytes)?.1,
        };
        for (own, compressed) in pictures.iter_mut().zip(compressed) {
            if own.data().is_empty() {
                *own = Picture::Compressed(compressed);
            }
        }
    }
    let [color, depth] = pictures.map(|mut picture| {
        picture.header_mut().stamp = header.stamp.clone();
        Message::Image(picture)
    });
    let [a, b] = [rgb_camera_info, depth_camera_info].map(Box::new).map(Message::CameraInfo);
    Ok([a, b, color, depth])
}

/// realsense-ros gave this message a header until its version 4.
fn extrinsics(packet: &Packet) -> Result<Affine3A, Problem> {
    const WITHOUT_HEADER: usize = 4 + size_of::<Extrinsics>();
    let Extrinsics { rotation, translation } = match packet.bytes.len() {
        _ if packet.topic.ros1 => Fields(&packet.bytes).extrinsics()?,
        ..=WITHOUT_HEADER => from_cdr(&packet.bytes)?,
        _ => from_cdr::<(Header, Extrinsics)>(&packet.bytes)?.1,
    };
    let rotation = DMat3::from_cols_array(&rotation);
    Ok(DAffine3::from_mat3_translation(rotation, translation.into()).as_affine3a())
}

pub(super) fn affine(transform: &Transform) -> Affine3A {
    let rotation = DQuat::from_array(transform.rotation).normalize();
    DAffine3::from_rotation_translation(rotation, transform.translation.into()).as_affine3a()
}

/// librealsense's `.db3` files hold their calibration as `key=value;` text.
struct Text(HashMap<String, String>);

impl Text {
    fn read(bytes: &[u8]) -> Result<Self, Problem> {
        let text: String = from_cdr(bytes)?;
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
            .ok_or(format!("{key} is not {N} numbers").into())
    }

    fn camera_info(&self) -> Result<CameraInfo, Problem> {
        let one = |key| self.numbers(key).map(|[number]| f64::from(number));
        Ok(CameraInfo {
            width: one("width")? as u32,
            height: one("height")? as u32,
            k: [one("fx")?, 0.0, one("ppx")?, 0.0, one("fy")?, one("ppy")?, 0.0, 0.0, 1.0],
            d: self.numbers::<5>("coeffs")?.map(f64::from).into(),
            distortion_model: self.0.get("model").cloned().unwrap_or_default(),
            ..Default::default()
        })
    }

    fn pose(&self) -> Result<Affine3A, Problem> {
        let rotation = Mat3::from_cols_array(&self.numbers("rotation")?);
        Ok(Affine3A::from_mat3_translation(rotation, Vec3::from(self.numbers::<3>("translation")?)))
    }
}
