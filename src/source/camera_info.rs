//! ROS's `CameraInfo` as a lens, by sensor_msgs/CameraInfo and REP 104.

use crate::Result;
use crate::frame::{Distortion, Intrinsics, Lens};
use crate::wire::messages::CameraInfo;

/// The lens of a raw or a `rectified` image. `None` for a camera that was never calibrated.
pub(super) fn lens(info: &CameraInfo, rectified: bool) -> Result<Option<Lens>> {
    let Some(mut lens) = pinhole(info, rectified) else { return Ok(None) };
    if !rectified {
        let coefficients: Vec<_> = info.d.iter().map(|&d| d as f32).collect();
        lens.distortion = Distortion::named(&info.distortion_model, &coefficients)?;
    }
    Ok(Some(lens))
}

/// As [`lens`], with no distortion.
pub(super) fn pinhole(info: &CameraInfo, rectified: bool) -> Option<Lens> {
    let CameraInfo { k, p, roi, .. } = info;
    let [raw, projected] = [[k[0], k[4], k[2], k[5]], [p[0], p[5], p[2], p[6]]];
    let use_p = if rectified { p[0] != 0.0 } else { k[0] == 0.0 };
    let [fx, fy, cx, cy] = (if use_p { projected } else { raw }).map(|value| value as f32);
    // The matrices describe the whole sensor, of which a binned region may be sent.
    let [across, down] = [info.binning_x, info.binning_y].map(|binning| binning.max(1));
    let is_whole = roi.width == 0 || roi.height == 0;
    let (width, height) =
        if is_whole { (info.width, info.height) } else { (roi.width, roi.height) };
    let (cx, cy) = (cx - roi.x_offset as f32, cy - roi.y_offset as f32);
    let (x, y) = (across as f32, down as f32);
    Some(Lens {
        width: (width / across) as usize,
        height: (height / down) as usize,
        intrinsics: Intrinsics::new(fx / x, fy / y, cx / x, cy / y).ok()?,
        distortion: Distortion::None,
    })
}

/// Whether the images are a region of the sensor's.
pub(super) fn is_crop(CameraInfo { roi, width, height, .. }: &CameraInfo) -> bool {
    roi.width != 0 && (roi.width, roi.height) != (*width, *height)
}
