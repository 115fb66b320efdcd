//! One frame on disk, and the calibration that its layout gives it.

use std::path::{Path, PathBuf};
use std::sync::Once;

use serde::Deserialize;

use super::decode::{self, StoredDepth};
use super::{snapshot, tum};
use crate::files::{folder_of, read_text};
use crate::frame::{Calibration, DepthScale, Frame, Intrinsics, Mask, Rect};
use crate::{Error, Result};

static WARNED: Once = Once::new();

/// The files of one frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameFiles {
    /// The colour image.
    pub color: PathBuf,
    /// The depth image.
    pub depth: PathBuf,
    /// An object's mask: any pixel but black is the object's.
    pub mask: Option<PathBuf>,
    /// The camera, in Open3D's JSON with an optional `depth_scale`.
    pub intrinsic: Option<PathBuf>,
}

impl FrameFiles {
    /// Reads the frame. What `calibration` gives takes the place of what the files say.
    pub fn read(&self, mut calibration: Calibration) -> Result<Frame> {
        let (color, depth) = rayon::join(
            || decode::color(&self.color, &decode::read(&self.color)?),
            || {
                let bytes = decode::read(&self.depth)?;
                let bare = snapshot::is_raw(&self.depth);
                Ok(((!bare).then(|| StoredDepth::read(&self.depth, &bytes)).transpose()?, bytes))
            },
        );
        let (color, (stored, bytes)) = (color?, depth?);
        let bare = || snapshot::depth(&self.depth, &bytes, &self.color, color.bounds());
        let mut stored = stored.map_or_else(|| bare().map(StoredDepth::Units), Ok)?;
        if calibration.intrinsics.is_none() || calibration.depth_scale.is_none() {
            let stated = self.stated(color.bounds(), calibration.intrinsics.is_none())?;
            calibration = calibration.or(stated).or(self.of_layout()?);
        }
        match &mut stored {
            StoredDepth::Units(depth) if self.sun_folder().is_some() => {
                depth.pixels_mut().iter_mut().for_each(|z| *z = z.rotate_right(3));
            }
            StoredDepth::Levels(_) if calibration.depth_scale.is_some_and(is_too_fine) => {
                WARNED.call_once(|| {
                    log::warn!(
                        "{} has 8 bits, too few for its depth unit; if it is a preview, no object \
                         will be found. Save depth as 16-bit PNG",
                        self.depth.display()
                    )
                });
            }
            _ => {}
        }
        let depth;
        (depth, calibration.depth_scale) = stored.in_units(calibration.depth_scale);
        let mut frame = Frame::new(color, depth, calibration).map_err(|error| {
            Error::input(&self.depth, format!("does not fit {}: {error}", self.color.display()))
        })?;
        frame.name = self.color.file_name().map(|name| name.to_string_lossy().into());
        Ok(frame)
    }

    /// Reads the mask of `frame`, if it has one.
    pub fn read_mask(&self, frame: &Frame) -> Result<Option<Mask>> {
        let Some(path) = &self.mask else { return Ok(None) };
        let mask = decode::mask(path, &decode::read(path)?)?;
        if mask.bounds() != frame.bounds() {
            return Err(Error::input(path, format!("not the size of {}", self.color.display())));
        }
        Ok(Some(mask))
    }

    /// The images and the calibration file.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.color, &self.depth].into_iter().chain(&self.mask).chain(&self.intrinsic)
    }

    /// The folder of a frame in SUN RGB-D's layout.
    pub(crate) fn sun_folder(&self) -> Option<PathBuf> {
        sun_folder(&self.color)
    }

    /// The `category_instance_video_frame` of a crop in the Washington layout.
    pub(crate) fn washington_name(&self) -> Option<&str> {
        self.depth.file_stem()?.to_str()?.strip_suffix("_depthcrop")
    }

    /// What the calibration file says. Its size must be right if its intrinsics are `used`.
    fn stated(&self, bounds: Rect, used: bool) -> Result<Calibration> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "intrinsic_matrix must be nine numbers")]
        enum Matrix {
            Flat([f32; 9]),
            Nested([[f32; 3]; 3]),
        }
        #[derive(Deserialize)]
        struct Open3d {
            width: Option<f32>,
            height: Option<f32>,
            intrinsic_matrix: Option<Matrix>,
            depth_scale: Option<f32>,
        }
        let Some(path) = &self.intrinsic else { return Ok(Calibration::default()) };
        let bad = |problem: &dyn std::fmt::Display| Error::input(path, problem);
        let stated: Open3d = serde_json::from_str(&read_text(path)?).map_err(|e| bad(&e))?;
        // Open3D writes columns; a matrix typed by rows cannot be taken for one.
        let matrix = stated.intrinsic_matrix.map(|matrix| match matrix {
            Matrix::Flat(numbers) => numbers,
            Matrix::Nested(rows) => bytemuck::cast(rows),
        });
        let intrinsics = match matrix {
            Some(
                [fx, 0.0, 0.0, 0.0, fy, 0.0, cx, cy, 1.0]
                | [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0],
            ) => Some(Intrinsics::new(fx, fy, cx, cy).map_err(|e| bad(&e))?),
            None if stated.depth_scale.is_some() => None,
            _ => return Err(bad(&"intrinsic_matrix must be [fx, 0, 0, 0, fy, 0, cx, cy, 1]")),
        };
        let size = (bounds.width() as f32, bounds.height() as f32);
        let meant = (stated.width.unwrap_or(size.0), stated.height.unwrap_or(size.1));
        if meant != size && used {
            return Err(bad(&format!(
                "it is for images of {}x{}, but {} is {}x{}; correct it, or pass --intrinsics",
                meant.0,
                meant.1,
                self.color.display(),
                size.0,
                size.1
            )));
        }
        let depth_scale = stated.depth_scale.map(DepthScale::new).transpose();
        Ok(Calibration { intrinsics, depth_scale: depth_scale.map_err(|e| bad(&e))? })
    }

    fn of_layout(&self) -> Result<Calibration> {
        let mut depth_scale = Some(DepthScale::MILLIMETRES);
        let intrinsics = if let Some(folder) = self.sun_folder() {
            let [fx, _, cx, _, fy, cy, ..] = numbers::<9>(&folder.join("intrinsics.txt"))?;
            Some(Intrinsics::new(fx, fy, cx, cy).map_err(|error| Error::input(&folder, error))?)
        } else if let Some(name) = self.washington_name() {
            let path = self.depth.with_file_name(format!("{name}_loc.txt"));
            // Both the crop's corner and the centre (320, 240) are counted from 1.
            let corner = path.exists().then(|| numbers(&path)).transpose()?;
            corner.map(|[x, y]| Intrinsics::new(570.3, 570.3, 320.0 - x, 240.0 - y)).transpose()?
        } else if tum::root(&self.color).is_some() {
            depth_scale = Some(DepthScale::new(5000.0)?);
            Some(Intrinsics::new(525.0, 525.0, 319.5, 239.5)?)
        } else {
            depth_scale = None;
            let viewed = snapshot::is_raw(&self.depth);
            viewed.then(|| snapshot::intrinsics(&self.color, &self.depth)).transpose()?.flatten()
        };
        Ok(Calibration { intrinsics, depth_scale })
    }
}

pub(super) fn sun_folder(color: &Path) -> Option<PathBuf> {
    let folder = above(folder_of(color));
    let marked = folder.join("image").is_dir() && folder.join("intrinsics.txt").is_file();
    let native =
        ["scene.txt", "extrinsics", "depth_bfx"].iter().any(|part| folder.join(part).exists());
    (marked && native).then_some(folder)
}

/// Whether 8 bits of this unit reach no farther than half a metre.
fn is_too_fine(scale: DepthScale) -> bool {
    scale.units_per_metre() > 500.0
}

/// The folder above `folder`, however that is spelt.
pub(super) fn above(folder: &Path) -> PathBuf {
    if folder.file_name().is_some() { folder_of(folder).into() } else { folder.join("..") }
}

fn numbers<const N: usize>(path: &Path) -> Result<[f32; N]> {
    let text = read_text(path)?;
    let words = text.split([',', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty());
    let numbers: Option<Vec<f32>> = words.map(|word| word.parse().ok()).collect();
    let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
    numbers.ok_or_else(|| Error::input(path, format!("it should hold {N} numbers")))
}
