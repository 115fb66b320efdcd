//! The RealSense Viewer's snapshots: bare depth values in a `.raw` file, and beside each image a
//! `_metadata.csv` with its size and pinhole.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Once;

use glam::Affine3A;

use crate::error::Hint;
use crate::files::read_text;
use crate::frame::{Aligner, DepthImage, DepthScale, Distortion, Intrinsics, Lens, Rect, Rig};
use crate::{Error, Result};

static WARNED: Once = Once::new();

pub(super) fn is_raw(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("raw"))
}

/// The pinhole of a snapshot, once its depth is aligned.
pub(super) fn intrinsics(color: &Path, depth: &Path) -> Result<Option<Intrinsics>> {
    Ok(lens(color)?.or(lens(depth)?).map(|lens| lens.intrinsics))
}

/// The camera that took `image`, if the Viewer's description lies beside it.
fn lens(image: &Path) -> Result<Option<Lens>> {
    let mut name = image.file_stem().unwrap_or_default().to_owned();
    name.push("_metadata.csv");
    let path = image.with_file_name(name);
    if !path.is_file() {
        return Ok(None);
    }
    let text = read_text(&path)?;
    let mut values = HashMap::new();
    for row in text.split(['\n', '\r']) {
        // A spreadsheet that parts cells otherwise may have commas in its numbers.
        let delimiter = [';', '\t'].into_iter().find(|&mark| row.contains(mark)).unwrap_or(',');
        let cells = row.split(delimiter).map(|cell| cell.trim().trim_matches('"'));
        if let [key, value] = cells.filter(|cell| !cell.is_empty()).collect::<Vec<_>>()[..] {
            values.insert(key.to_lowercase(), value.replace(',', "."));
        }
    }
    let number = |key: &str| {
        let number = values.get(&key.to_lowercase()).and_then(|value| value.parse::<f32>().ok());
        number.ok_or_else(|| Error::input(&path, format!("it has no row `{key}` with one number")))
    };
    let (width, height) = (number("Resolution x")? as usize, number("Resolution y")? as usize);
    let intrinsics = Intrinsics::new(number("Fx")?, number("Fy")?, number("PPx")?, number("PPy")?)
        .map_err(|error| Error::input(&path, error))?;
    Ok(Some(Lens { width, height, intrinsics, distortion: Distortion::None }))
}

/// The depth in the bytes of the `.raw` file at `path`, as the colour camera would see it.
pub(super) fn depth(path: &Path, bytes: &[u8], color: &Path, bounds: Rect) -> Result<DepthImage> {
    let own = lens(path)?;
    let (width, height) = own.map_or((bounds.x1, bounds.y1), |lens| (lens.width, lens.height));
    if width.saturating_mul(height).saturating_mul(2) != bytes.len() {
        let problem =
            format!("its {} bytes are not {width}x{height} values of 16 bits", bytes.len())
                .hint("keep the Viewer's _metadata.csv beside it");
        return Err(Error::input(path, problem));
    }
    let values = bytes.as_chunks().0.iter().map(|&z| u16::from_le_bytes(z)).collect();
    let unusable = |error| Error::input(path, error);
    let mut depth = DepthImage::new(width, height, values).map_err(unusable)?;
    let color = lens(color)?;
    let Some(own) = own.filter(|own| Some(*own) != color) else { return Ok(depth) };
    WARNED.call_once(|| {
        log::warn!(
            "a snapshot lacks part of the calibration between its two cameras, so depth is only \
             roughly aligned to colour; a recording has all of it"
        )
    });
    let Some(color) = color else { return Ok(depth) };
    depth.clear_saturated();
    // With no offset, the unit makes no difference.
    let (depth_to_color, depth_scale) = (Affine3A::IDENTITY, DepthScale::MILLIMETRES);
    let aligner = Aligner::new(Rig { depth: own, color, depth_to_color, depth_scale });
    aligner.and_then(|aligner| aligner.align(&depth)).map_err(unusable)
}
