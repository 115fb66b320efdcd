//! Image files as a source.

use std::collections::VecDeque;
use std::path::Path;

use rayon::prelude::*;

use super::{FrameFiles, Source, find_frames};
use crate::frame::{Calibration, Frame};
use crate::{Error, Result};

/// The most frames that are decoded at once.
const MAX_BATCH: usize = 8;

/// Image pairs in the natural order of their names, stamped from 0 at 30 Hz.
pub struct Images {
    files: std::iter::Enumerate<std::vec::IntoIter<FrameFiles>>,
    calibration: Calibration,
    /// Frames that were decoded together, and how many the next batch has.
    ready: VecDeque<Result<Frame>>,
    batch: usize,
}

impl Images {
    /// Opens one colour image, the pairs in a folder or, where it has none, those below it.
    pub fn open(path: &Path, calibration: Calibration) -> Result<Self> {
        let mut files = find_frames(path, 1)?;
        if files.is_empty() {
            files = find_frames(path, usize::MAX)?;
        }
        if files.is_empty() {
            let problem = "no colour and depth images here; name them like 01-color.png and \
                           01-depth.png, or put them in folders color and depth";
            return Err(Error::input(path, problem));
        }
        Ok(Self {
            files: files.into_iter().enumerate(),
            calibration,
            ready: VecDeque::new(),
            batch: 1,
        })
    }
}

impl Source for Images {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        if self.ready.is_empty() {
            let read = |(index, files): (usize, FrameFiles)| {
                let mut frame = files.read(self.calibration)?;
                frame.stamp_ns = index as u64 * 1_000_000_000 / 30;
                Ok(frame)
            };
            let files: Vec<_> = self.files.by_ref().take(self.batch).collect();
            self.ready = files.into_par_iter().map(read).collect();
            self.batch = rayon::current_num_threads().min(MAX_BATCH);
        }
        self.ready.pop_front().transpose()
    }
}
