//! Image files as a source.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::{FrameFiles, Source, SourceOptions, find_frames};
use crate::error::Hint;
use crate::frame::{Calibration, Frame};
use crate::{Error, Result, Workers};

/// The most frames that are decoded at once.
const MAX_BATCH: usize = 8;
/// A folder is refused if this many pairs are damaged before the first that is not.
const MAX_FAILURES_AT_START: u64 = 8;

/// Image pairs in the natural order of their names, stamped from 0 at 30 Hz. A pair that cannot be
/// read is passed over with a warning, unless none can.
pub(super) struct Images {
    files: std::iter::Enumerate<std::vec::IntoIter<FrameFiles>>,
    calibration: Calibration,
    workers: Workers,
    /// Frames that were decoded together, and how many the next batch has.
    ready: VecDeque<(FrameFiles, Result<Frame>)>,
    batch: usize,
    path: PathBuf,
    /// The failures before the first frame, which are told once there is one.
    early: Option<Vec<Error>>,
    dropped: u64,
}

impl Images {
    /// Opens one colour image, the pairs in a folder or, where it has none, those below it.
    pub fn open(path: &Path, options: &SourceOptions) -> Result<Self> {
        let mut files = find_frames(path, 1)?;
        if files.is_empty() {
            files = find_frames(path, usize::MAX)?;
        }
        if files.is_empty() {
            let problem = "no colour and depth images here".hint(
                "name them like 01-color.png and 01-depth.png, or put them in folders color \
                 and depth",
            );
            return Err(Error::input(path, problem));
        }
        Ok(Self {
            files: files.into_iter().enumerate(),
            calibration: options.calibration,
            workers: options.workers.clone(),
            ready: VecDeque::new(),
            batch: 1,
            path: path.into(),
            early: Some(Vec::new()),
            dropped: 0,
        })
    }

    fn read_next(&mut self) -> Option<(FrameFiles, Result<Frame>)> {
        if self.ready.is_empty() {
            let threads = self.workers.frame();
            let read = |(index, files): (usize, FrameFiles)| {
                let mut frame = files.read(self.calibration, threads);
                frame
                    .iter_mut()
                    .for_each(|frame| frame.stamp_ns = index as u64 * 1_000_000_000 / 30);
                (files, frame)
            };
            self.ready = threads.map(self.files.by_ref().take(self.batch), read).into();
            self.batch = threads.count().min(MAX_BATCH);
        }
        self.ready.pop_front()
    }
}

impl Source for Images {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let warn = |error: &Error| log::warn!("{error}; this frame is passed over");
        while self.early.is_none() || self.dropped < MAX_FAILURES_AT_START {
            let error = match self.read_next() {
                None => break,
                Some((_, Ok(frame))) => {
                    self.early.take().iter().flatten().for_each(warn);
                    return Ok(Some(frame));
                }
                Some((files, Err(error))) if is_in_the_images(&error, &files) => error,
                Some((_, Err(error))) => return Err(error),
            };
            self.dropped += 1;
            match &mut self.early {
                Some(early) => early.push(error),
                None => warn(&error),
            }
        }
        if let Some(first) = self.early.take().into_iter().flatten().next() {
            return Err(first);
        } else if self.dropped > 0 {
            log::warn!("{} has {} frames that cannot be read", self.path.display(), self.dropped);
        }
        Ok(None)
    }

    fn dropped(&self) -> u64 {
        self.dropped
    }
}

/// Whether `error` is this frame's alone. A fault in a calibration file is every frame's.
fn is_in_the_images(error: &Error, files: &FrameFiles) -> bool {
    error.path().is_some_and(|path| path == files.color || path == files.depth)
}
