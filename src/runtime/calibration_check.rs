//! Refusing calibration that is plainly wrong, which would give no objects or wrong sizes.

use crate::error::{Hint, Problem};
use crate::frame::{Camera, DepthScale, Frame, Intrinsics};
use crate::geometry::{Finder, FinderSettings, Found};
use crate::{Error, ErrorKind, Result};

/// No pinhole sees farther from its axis than this tangent, which is 80 degrees.
const WIDEST: f32 = 5.7;
/// A view that spans less than this tangent is a telescope's: a fifth of a degree.
const NARROWEST: f32 = 0.0035;
/// An image with one of these aspect ratios is a camera's whole image, and not a crop...
const WHOLE_SHAPES: [f32; 6] = [4.0 / 3.0, 16.0 / 9.0, 1.6, 1.5, 640.0 / 576.0, 512.0 / 424.0];
/// ...so its centre is within this share of a side from the middle. Real ones are within 0.05.
const OFF_CENTRE: f32 = 0.15;
/// A centre within this share of a side from the first pixel was never set, or is not in pixels.
const CORNER: f32 = 0.01;

/// No depth camera measures most of its view nearer than this, or all of it farther than that.
const NEAREST_M: f32 = 0.06;
const FARTHEST_M: f32 = 20.0;
/// Only a wide lens, as on a D405, is made for views whose median is nearer than this. Its focal
/// length is under this share of its width.
const CLOSE_M: f32 = 0.17;
const WIDE_LENS: f32 = 0.7;
/// A far view is a real room's unless it starts beyond this, and the camera is that high over its
/// floor or faces a surface from farther still. At a tenth of its size, any room is a table with
/// objects.
const FAR_VIEW_M: f32 = 3.5;
const HIGHEST_CAMERA_M: f32 = 2.2;
const FARTHEST_WALL_M: f32 = 4.5;
/// A surface faces the camera within the angle of this cosine.
const FACING: f32 = 0.85;
/// The unit is judged on a frame that has depth in at least this share of its pixels.
const MEASURED_SHARE: f32 = 0.05;
/// A live camera may start with its lens covered, or send a damaged calibration, for this many frames.
const LIVE_FRAMES: u32 = 90;
/// The units that cameras and data sets use.
const COMMON_UNITS: [f32; 4] = [1000.0, 10_000.0, 5000.0, 4000.0];

const TRUST: &str = "if the calibration is right, pass `trust_calibration`";

/// Judges each new calibration, until a frame has shown it to be plausible.
#[derive(Default)]
pub(super) struct CalibrationCheck {
    passed: Option<Camera>,
    doubts: u32,
    /// What is wrong with the last live frame, while it may yet pass.
    doubt: Option<Error>,
}

impl CalibrationCheck {
    /// Whether objects that are placed with `camera` can be believed. A live frame in doubt is
    /// answered with none. `found` is how many `finder` finds in the frame, if it has looked.
    pub fn check(
        &mut self,
        frame: &Frame,
        camera: Camera,
        finder: &mut Finder,
        found: Option<usize>,
    ) -> Result<bool> {
        if self.passed == Some(camera) {
            (self.doubts, self.doubt) = (0, None);
            return Ok(true);
        }
        let mut problem = wrong_lens(frame, camera.intrinsics);
        let is_known = self.passed.is_some_and(|passed| passed.depth_scale == camera.depth_scale);
        if problem.is_none() && !is_known && !frame.unit_is_measured {
            let Some(depths_m) = depths_m(frame, camera.depth_scale) else { return Ok(true) };
            let found = found.unwrap_or_else(|| finder.find(frame.depth(), &camera).len());
            problem = wrong_unit(frame, camera, depths_m, finder, found);
            if problem.is_none() && depths_m[0] > finder.range_m().1 {
                log::warn!(
                    "the view starts at {:.1} m, beyond the range in which objects are found; if it \
                     is really nearer, the depth unit is wrong",
                    depths_m[0]
                );
            }
        }
        let Some(problem) = problem else {
            (self.passed, self.doubts, self.doubt) = (Some(camera), 0, None);
            return Ok(true);
        };
        self.doubts = self.doubts.saturating_add(1);
        let name = frame.name.clone().unwrap_or_else(|| "this frame".into());
        let error = Error::of(ErrorKind::Miscalibrated, problem.after(format_args!("{name}: ")));
        if frame.received.is_none() || self.doubts >= LIVE_FRAMES {
            return Err(error);
        } else if self.doubt.is_none() {
            log::warn!("{error}; no objects are given until a frame looks right");
        }
        self.doubt = Some(error);
        Ok(false)
    }

    /// Takes the unit for right if `frame` has objects at a usual distance, and says whether it does.
    pub fn confirm(&mut self, frame: &Frame, finder: &mut Finder) -> bool {
        let is_usual = |camera: &Camera| {
            wrong_lens(frame, camera.intrinsics).is_none()
                && depths_m(frame, camera.depth_scale).is_some_and(|[nearest_m, median_m]| {
                    median_m > 2.0 * CLOSE_M && nearest_m < finder.range_m().1
                })
        };
        let camera = frame.camera("finding objects").ok().filter(is_usual);
        let confirmed = camera.filter(|camera| !finder.find(frame.depth(), camera).is_empty());
        self.passed = confirmed.or(self.passed);
        confirmed.is_some()
    }

    /// The doubt that a live source has left unsettled by ending.
    pub fn take_doubt(&mut self) -> Option<Error> {
        self.doubt.take()
    }
}

fn wrong_lens(frame: &Frame, lens: Intrinsics) -> Option<Problem> {
    let Intrinsics { fx, fy, cx, cy, .. } = lens;
    let (width, height) = (frame.bounds().width() as f32, frame.bounds().height() as f32);
    let axes = [(fx, cx, width), (fy, cy, height)];
    let any =
        |test: &dyn Fn(f32, f32, f32) -> bool| axes.iter().any(|&(f, c, side)| test(f, c, side));
    let shape = width.max(height) / width.min(height);
    let is_whole = width.min(height) >= 120.0
        && WHOLE_SHAPES.iter().any(|own| (shape / own - 1.0).abs() < 0.01);
    let cause = if any(&|focal, _, side| side / 2.0 > WIDEST * focal) {
        "its focal length is too short for pixels, so it may be in millimetres, or a share of the size"
    } else if frame.is_crop {
        return None;
    } else if !any(&|focal, _, side| side > NARROWEST * focal) {
        "its focal length is too long for pixels"
    } else if !any(&|_, centre, side| centre.abs() > (CORNER * side).max(1.0)) {
        "its centre is at the image's corner"
    } else if fx.max(fy) > 1.5 * fx.min(fy)
        && any(&|_, centre, side| (centre / side - 0.5).abs() > OFF_CENTRE)
    {
        "its numbers may be in another order than fx,fy,cx,cy"
    } else if is_whole && any(&|_, centre, side| (centre / side - 0.5).abs() > OFF_CENTRE) {
        "its centre is far from the image's middle, so it may be for another resolution"
    } else {
        return None;
    };
    Some(
        format!(
            "the intrinsics {fx},{fy},{cx},{cy} do not fit an image of {width}x{height}: {cause}"
        )
        .hint(TRUST),
    )
}

/// The nearest depth that is not a stray pixel, and the median.
fn depths_m(frame: &Frame, scale: DepthScale) -> Option<[f32; 2]> {
    let samples = frame.depth().pixels().iter().step_by(frame.bounds().area() / 10_000 + 1);
    let (count, mut measured) = (samples.len(), Vec::from_iter(samples.filter(|&&z| z != 0)));
    measured.sort_unstable();
    let at = |parts: usize| f32::from(*measured[measured.len() / parts]) / scale.units_per_metre();
    (measured.len() as f32 > MEASURED_SHARE * count as f32).then(|| [at(100), at(2)])
}

/// A unit is wrong if no camera could measure what it implies, or if the view is out of the usual and
/// objects come to light only in another unit.
fn wrong_unit(
    frame: &Frame,
    camera: Camera,
    [nearest_m, median_m]: [f32; 2],
    finder: &mut Finder,
    found: usize,
) -> Option<Problem> {
    let (stated, (near_m, far_m)) = (camera.depth_scale.units_per_metre(), finder.range_m());
    let is_close = median_m < CLOSE_M && near_m >= FinderSettings::default().range_m.0;
    let is_wide = camera.intrinsics.fx < WIDE_LENS * frame.bounds().width() as f32;
    let impossible = median_m < NEAREST_M.min(near_m)
        || nearest_m > FARTHEST_M.max(far_m)
        || (is_close && !is_wide && !frame.is_crop);
    if !impossible && (found > 0 || !(is_close || nearest_m > FAR_VIEW_M.max(far_m))) {
        return None;
    }
    let objects_in = |units: f32| {
        let camera = Camera { depth_scale: DepthScale::new(units).ok()?, ..camera };
        let is_unlike_a_room = |Found { plane, .. }: &&Found| {
            plane.is_some_and(|plane| match plane.normal.z.abs() > FACING {
                true => nearest_m > FARTHEST_WALL_M,
                false => plane.offset_m * units / stated > HIGHEST_CAMERA_M,
            })
        };
        let objects = finder.find(frame.depth(), &camera);
        Some((objects.iter().filter(|own| units < stated || is_unlike_a_room(own)).count(), units))
    };
    let differs = |units: &f32| !(1.0 / 3.5..3.5).contains(&(units / stated));
    let others = COMMON_UNITS.into_iter().chain([stated * 10.0, stated / 10.0]).filter(differs);
    let better = others.filter_map(objects_in).rev().max_by_key(|(count, _)| *count);
    let advice = match better.filter(|(count, _)| *count > 0) {
        Some((_, units)) => format!("objects are found with `depth_scale = {units}`"),
        None if impossible => "pass `depth_scale = UNITS_PER_METRE`".into(),
        None => return None,
    };
    Some(format!(
        "the depth unit is wrong: at {stated} units a metre, the view starts at {nearest_m:.3} m \
         and its median is {median_m:.3} m"
    ).hint(format!("{advice}; {TRUST}")))
}
