//! The cameras that librealsense lists, and choosing one. A camera that fails hides no other.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fathom::source::camera::protocol::Report;
use fathom::source::camera::{CameraName, DeviceInfo};
use realsense_rust::context::Context;
use realsense_rust::device::Device as Unit;
use realsense_rust::kind::{Rs2CameraInfo, Rs2Format, Rs2ProductLine, Rs2StreamKind};
use realsense_rust::stream_profile::StreamProfile;

use crate::Outcome;
use crate::modes::Mode;

pub const STREAMS: [(Rs2StreamKind, Rs2Format); 2] =
    [(Rs2StreamKind::Color, Rs2Format::Rgb8), (Rs2StreamKind::Depth, Rs2Format::Z16)];

/// Runs calls to the binding, which panics on any value that is newer than itself.
pub fn guarded<T>(calls: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(calls))
        .map_err(|_| "librealsense gave a value that this release of Fathom does not know".into())
}

/// The RealSense cameras, by serial number. Asked for any product, librealsense adds webcams.
pub fn connected(context: &Context) -> Result<Vec<(DeviceInfo, Unit)>, String> {
    let units = guarded(|| context.query_devices(HashSet::from([Rs2ProductLine::AnyIntel])))?;
    let mut units: Vec<_> = units.into_iter().map(|unit| (describe(&unit), unit)).collect();
    units.sort_by(|(a, _), (b, _)| a.serial.cmp(&b.serial));
    Ok(units)
}

pub fn describe(unit: &Unit) -> DeviceInfo {
    let info = |what| unit.info(what).map(|text| text.to_string_lossy().into()).unwrap_or_default();
    DeviceInfo {
        name: info(Rs2CameraInfo::Name),
        serial: info(Rs2CameraInfo::SerialNumber),
        firmware: info(Rs2CameraInfo::FirmwareVersion),
        usb: info(Rs2CameraInfo::UsbTypeDescriptor),
        product_id: info(Rs2CameraInfo::ProductId),
    }
}

/// The camera with the wanted serial number, or else the first that has colour and depth. No other
/// camera's sensors are asked anything.
pub fn find(context: &Context, device: &CameraName) -> Outcome<Unit> {
    let units = connected(context).map_err(Report::Waiting)?;
    let present: Vec<_> =
        units.iter().map(|(info, _)| format!("{} {}", info.name, info.serial)).collect();
    let suits = |(info, unit): &(DeviceInfo, Unit)| match device {
        CameraName::Serial(wanted) => info.serial == *wanted,
        _ => guarded(|| STREAMS.iter().all(|&stream| !modes(unit, stream).is_empty())) == Ok(true),
    };
    if let Some((_, unit)) = units.into_iter().find(suits) {
        return Ok(unit);
    }
    let wanted = match device {
        CameraName::Serial(serial) => format!("the camera {serial}"),
        _ if present.is_empty() => "a camera".into(),
        _ => "a camera with colour and depth".into(),
    };
    let others = match present.is_empty() {
        true => "if one is plugged in, run `fathom doctor`".into(),
        false => format!("those present are {}", present.join(", ")),
    };
    Err(Report::Waiting(format!("waiting for {wanted}; {others}")).into())
}

pub fn modes(unit: &Unit, (kind, format): (Rs2StreamKind, Rs2Format)) -> Vec<Mode> {
    let profiles = unit.sensors().into_iter().flat_map(|sensor| sensor.stream_profiles());
    profiles.filter(|p| p.kind() == kind && p.format() == format).filter_map(|p| mode(&p)).collect()
}

pub fn mode(profile: &StreamProfile) -> Option<Mode> {
    let size = profile.intrinsics().ok()?;
    Some(Mode {
        width: size.width(),
        height: size.height(),
        fps: profile.framerate().try_into().ok()?,
    })
}
