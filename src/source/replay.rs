//! Recordings as a source: every frame, in order, with no librealsense and no ROS.

use std::path::{Path, PathBuf};

use super::Source;
use super::raw::{Developer, RawFrame};
use super::streams::{Pair, Streams, topics};
use crate::frame::{Calibration, Frame};
use crate::wire::{self, Container};
use crate::{Error, Result};

/// A RealSense `.bag` or `.db3`, or a ROS recording with realsense-ros's topics.
pub struct Replay {
    /// The file being read, and those still to come, last first.
    path: PathBuf,
    later: Vec<PathBuf>,
    container: Option<Box<dyn Container>>,
    streams: Streams,
    developer: Developer,
    frames: u64,
    damage: Option<String>,
}

impl Replay {
    /// Opens a recording, or a ROS 2 bag's folder, whose files play one after another.
    pub fn open(path: &Path, calibration: Calibration) -> Result<Self> {
        let mut later = Self::files(path);
        later.reverse();
        let path = later.pop().unwrap_or(path.into());
        Ok(Self {
            container: Some(wire::open(&path)?),
            path,
            later,
            streams: Streams::default(),
            developer: Developer::new(calibration),
            frames: 0,
            damage: None,
        })
    }

    /// Whether `path` is a recording, or the folder of a ROS 2 bag.
    pub fn is_recording(path: &Path) -> bool {
        if path.is_dir() { !Self::files(path).is_empty() } else { wire::is_recording(path) }
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        let entries = folder.join("metadata.yaml").is_file().then(|| folder.read_dir().ok());
        let paths = entries.flatten().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = paths.filter(|path| wire::is_recording(path)).collect();
        files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
        files
    }

    /// Why reading stopped before the end of a file, if it has.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    /// The next frame as it was recorded, before any alignment.
    pub fn next_raw(&mut self) -> Result<Option<RawFrame>> {
        let raw = self.next_pair()?.map(|pair| pair.decode());
        raw.transpose().map_err(|problem| Error::input(&self.path, problem))
    }

    fn next_pair(&mut self) -> Result<Option<Pair>> {
        loop {
            let ended = self.container.is_none();
            let frame =
                self.streams.next(ended).map_err(|problem| Error::input(&self.path, problem))?;
            self.frames += u64::from(frame.is_some());
            let Some(container) = self.container.as_mut().filter(|_| frame.is_none()) else {
                return frame.map_or_else(|| self.finish(), |frame| Ok(Some(frame)));
            };
            match container.next(&|topic| topics::role(topic).is_some()) {
                Ok(Some(packet)) => {
                    self.streams.push(packet).map_err(|p| Error::input(&self.path, p))?
                }
                end => {
                    self.damage = end.err();
                    self.container = None;
                    if let Some(next) = self.later.pop().filter(|_| self.damage.is_none()) {
                        (self.container, self.path) = (Some(wire::open(&next)?), next);
                    }
                }
            }
        }
    }

    fn finish(&mut self) -> Result<Option<Pair>> {
        let (path, frames) = (self.path.display(), self.frames);
        match &self.damage {
            Some(why) if frames == 0 => {
                let problem =
                    format!("cut short or damaged before its first frame ({why}); copy it again");
                return Err(Error::input(&self.path, problem));
            }
            Some(why) => log::warn!("{path} is cut short or damaged after {frames} frames ({why})"),
            None if frames == 0 => {
                return Err(Error::input(&self.path, self.streams.what_is_missing()));
            }
            None => {}
        }
        if let unpaired @ 1.. = std::mem::take(&mut self.streams.unpaired) {
            log::warn!("{path} has {unpaired} colour images with no depth image near their time");
        }
        Ok(None)
    }
}

impl Source for Replay {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let frame = self.next_pair()?.map(|pair| pair.develop(&mut self.developer));
        frame.transpose().map_err(|problem| Error::input(&self.path, problem))
    }
}
