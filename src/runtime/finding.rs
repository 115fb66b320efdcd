//! A pipeline's first step for objects: finding them, placing them, and checking the calibration.

use super::calibration_check::CalibrationCheck;
use crate::frame::{Camera, Frame, Subject};
use crate::geometry::{Finder, Found, MAX_OBJECTS, ObjectFinder};
use crate::{Error, Result, Threads};

pub(super) struct Finding {
    /// The calibration check uses it too, whatever finds the objects.
    pub depth_finder: Finder,
    pub own_finder: Option<Box<dyn ObjectFinder>>,
    /// `None` where calibration is trusted.
    pub check: Option<CalibrationCheck>,
    warned_of_excess: bool,
}

impl Finding {
    pub fn new() -> Result<Self> {
        let (depth_finder, check) = (Finder::new(Default::default())?, Some(Default::default()));
        Ok(Self { depth_finder, own_finder: None, check, warned_of_excess: false })
    }

    /// At most [`MAX_OBJECTS`] objects.
    pub fn find(&mut self, frame: &Frame, threads: Threads) -> Result<Vec<Found>> {
        let (camera, up) = (camera_of(frame)?, self.depth_finder.up());
        let finder = self.own_finder.as_deref_mut().unwrap_or(&mut self.depth_finder);
        let mut found = Vec::new();
        for segment in finder.segment(frame, &camera, threads)? {
            let rect = Subject::new(frame, segment.rect(), None)?.rect();
            if found.len() == MAX_OBJECTS {
                if !std::mem::replace(&mut self.warned_of_excess, true) {
                    log::warn!("over {MAX_OBJECTS} objects are in view; keeping the first");
                }
                break;
            }
            match segment.place(frame.depth(), &camera, up) {
                Some(object) => found.push(object),
                None => log::debug!("what is in {rect:?} has no depth, and is left out"),
            }
        }
        // Another finder's objects say nothing of the depth unit: it may never have read the depth.
        let by_depth = if self.own_finder.is_some() { None } else { Some(found.len()) };
        if let Some(check) = &mut self.check
            && !check.check(frame, camera, &mut self.depth_finder, by_depth)?
        {
            found.clear();
        }
        Ok(found)
    }
}

fn camera_of(frame: &Frame) -> Result<Camera> {
    frame.camera("finding objects").map_err(|error: Error| {
        let hint =
            format!("{}; with `objects = none` it is not needed", error.hint().unwrap_or_default());
        error.with_hint(hint)
    })
}
