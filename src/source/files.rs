//! One frame on disk, and the calibration that its layout gives it.

use std::path::{Path, PathBuf};
use std::sync::Once;

use super::calibration_file::{self, Stated};
use super::decode::{self, StoredDepth};
use super::{snapshot, tum};
use crate::error::Hint;
use crate::files::{folder_of, read_text};
use crate::frame::{Calibration, DepthScale, Frame, Intrinsics, Mask, Rect};
use crate::{Error, Result, Threads};

static WARNED_OF_BITS: Once = Once::new();
static WARNED_OF_SIZE: Once = Once::new();

/// The files of one frame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameFiles {
    /// The colour image.
    pub color: PathBuf,
    /// The depth image.
    pub depth: PathBuf,
    /// An object's mask: any pixel but black is the object's.
    pub mask: Option<PathBuf>,
    /// The camera: Open3D's JSON with an optional `depth_scale`, BOP's `scene_camera.json` or
    /// ROS's YAML.
    pub intrinsic: Option<PathBuf>,
}

impl FrameFiles {
    /// Reads the frame. What `calibration` gives takes the place of what the files say.
    pub fn read(&self, mut calibration: Calibration, threads: Threads) -> Result<Frame> {
        let (color, depth) = threads.join(
            || {
                let bytes = decode::read(&self.color)?;
                Ok((decode::color(&self.color, &bytes)?, bytes))
            },
            || {
                let bytes = decode::read(&self.depth)?;
                let bare = snapshot::is_raw(&self.depth);
                Ok(((!bare).then(|| StoredDepth::read(&self.depth, &bytes)).transpose()?, bytes))
            },
        );
        let ((color, color_bytes), (stored, bytes)) = (color?, depth?);
        let bare = || snapshot::depth(&self.depth, &bytes, &self.color, color.bounds());
        let mut stored = stored.map_or_else(|| bare().map(StoredDepth::Units), Ok)?;
        let mut stated = Stated::default();
        if calibration.intrinsics.is_none() || calibration.depth_scale.is_none() {
            let read = |path: &PathBuf| calibration_file::read(path, &self.color);
            stated = self.intrinsic.as_ref().map(read).transpose()?.unwrap_or_default();
            stated.intrinsics.take_if(|_| calibration.intrinsics.is_some());
            let Stated { intrinsics, depth_scale, .. } = stated;
            calibration =
                calibration.or(Calibration { intrinsics, depth_scale }).or(self.of_layout()?);
        }
        match &mut stored {
            StoredDepth::Units(depth) if self.sun_folder().is_some() => {
                depth.pixels_mut().iter_mut().for_each(|z| *z = z.rotate_right(3));
            }
            StoredDepth::Levels(_) if calibration.depth_scale.is_some_and(is_too_fine) => {
                WARNED_OF_BITS.call_once(|| {
                    log::warn!(
                        "{} has 8 bits, too few for its depth unit; if it is a preview, no object \
                         will be found. Save depth as 16-bit PNG",
                        self.depth.display()
                    )
                });
            }
            _ => {}
        }
        let mut depth;
        (depth, calibration.depth_scale) = stored.in_units(calibration.depth_scale);
        let color = decode::over_depth(&self.color, &color_bytes, color, &depth)?;
        let [color_bounds, depth_bounds] = [color.bounds(), depth.bounds()];
        calibration.intrinsics =
            self.fitted(&stated, color_bounds, depth_bounds)?.or(calibration.intrinsics);
        if depth_bounds.area() < color_bounds.area() && depth_bounds.has_shape_of(color_bounds) {
            WARNED_OF_SIZE.call_once(|| {
                let depth = self.depth.display();
                log::info!(
                    "{depth} is smaller than its colour image, and is taken for the same view"
                )
            });
            depth = depth.resized(color_bounds);
        }
        let mut frame = Frame::new(color, depth, calibration).map_err(|error| {
            Error::input(&self.depth, format!("does not fit {}: {error}", self.color.display()))
        })?;
        frame.name = self.color.file_name().map(|name| name.to_string_lossy().into());
        frame.is_crop = self.washington_name().is_some();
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

    /// The calibration file's intrinsics for the colour image. They may be for the depth image.
    fn fitted(&self, stated: &Stated, color: Rect, depth: Rect) -> Result<Option<Intrinsics>> {
        let (Some(intrinsics), Some(path)) = (stated.intrinsics, &self.intrinsic) else {
            return Ok(None);
        };
        let size = |bounds: Rect| [bounds.width() as f32, bounds.height() as f32];
        let meant = [0, 1].map(|side| stated.size[side].unwrap_or(size(color)[side]));
        if meant == size(color) {
            return Ok(Some(intrinsics));
        } else if meant == size(depth) && depth.has_shape_of(color) {
            return Ok(Some(intrinsics.resized(depth, color)));
        }
        let ([width, height], Rect { x1, y1, .. }) = (meant, color);
        let problem = format!(
            "it is for images of {width}x{height}, but {} is {x1}x{y1}",
            self.color.display()
        )
        .hint("correct it, or pass `intrinsics`");
        Err(Error::input(path, problem))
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
