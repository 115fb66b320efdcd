//! Recordings as a source: every frame, in order, with no librealsense and no ROS.

mod survey;

use std::path::{Path, PathBuf};

use super::Source;
use super::dropped::Dropped;
use super::raw::RawFrame;
use super::streams::{Decoder, Pair, Progress, Role, Streams, TopicSettings, unusable};
use crate::frame::{Calibration, Frame};
use crate::wire::{Problem, Recording};
use crate::{Error, Result};
use survey::Playlist;

/// A recording is refused if this many pairs fail before the first that does not.
const MAX_FAILURES_AT_START: u64 = 30;

/// A RealSense `.bag` or `.db3`, or a ROS recording of an RGB-D camera.
pub struct Replay {
    path: PathBuf,
    playlist: Playlist,
    streams: Streams,
    progress: Progress,
    decoder: Decoder,
    frames: u64,
    failures: u64,
    dropped: Dropped,
    damage: Option<String>,
    finished: bool,
}

impl Replay {
    /// Opens a recording, or a ROS 2 bag's folder, whose files play one after another.
    pub fn open(path: &Path, calibration: Calibration) -> Result<Self> {
        Self::with_topics(path, calibration, &TopicSettings::default())
    }

    /// As [`Self::open`], reading the topics that are named.
    pub fn with_topics(
        path: &Path,
        calibration: Calibration,
        topics: &TopicSettings,
    ) -> Result<Self> {
        let mut streams = Streams::new(topics.clone());
        Ok(Self {
            path: path.into(),
            playlist: survey::survey(path, &mut streams)?,
            streams,
            progress: Progress::Replaying,
            decoder: Decoder::new(calibration),
            frames: 0,
            failures: 0,
            dropped: Dropped::new(path),
            damage: None,
            finished: false,
        })
    }

    /// Whether `path` is a recording, or the folder of a ROS 2 bag.
    pub fn is_recording(path: &Path) -> bool {
        Recording::is_at(path)
    }

    /// Why a part of the recording could not be read, if one could not.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref().or(self.playlist.damage())
    }

    /// The colour topic and the depth topic that are read.
    pub fn topics(&self) -> [&str; 2] {
        self.playlist.topics()
    }

    /// The next frame as it was recorded, before any alignment.
    pub fn next_raw(&mut self) -> Result<Option<RawFrame>> {
        self.next_with(Decoder::raw)
    }

    fn next_with<T>(
        &mut self,
        decode: fn(&mut Decoder, &Pair) -> Result<T, Problem>,
    ) -> Result<Option<T>> {
        while self.frames > 0 || self.failures < MAX_FAILURES_AT_START {
            match (self.streams.next(self.progress), self.progress) {
                (Some(Ok(pair)), _) => match decode(&mut self.decoder, &pair) {
                    Ok(frame) => {
                        self.frames += 1;
                        self.dropped.tell_news();
                        return Ok(Some(frame));
                    }
                    Err(reason) => {
                        self.failures += 1;
                        self.dropped.add(reason);
                    }
                },
                (Some(Err(reason)), _) => self.dropped.add(reason),
                (None, Progress::Ended) => break,
                (None, _) => self.read_message(),
            }
        }
        self.finish().map(|()| None)
    }

    fn read_message(&mut self) {
        let Some(packet) = self.playlist.next() else {
            self.progress = Progress::Ended;
            return;
        };
        match self.streams.push(&packet) {
            Ok(_) => {}
            Err(problem) if packet.topic.name == self.topics()[0] => {
                self.dropped.add(unusable(problem))
            }
            // The loss of a depth image is counted with its colour image.
            Err(problem) if Role::of(&packet.topic) == Some(Role::Image) => {
                log::debug!("{problem}")
            }
            Err(problem) => drop(self.damage.get_or_insert(problem)),
        }
    }

    fn finish(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.finished, true) {
            return Ok(());
        }
        match (self.frames, self.damage(), self.dropped.commonest()) {
            (0, Some(why), _) if self.failures == 0 => {
                return Err(survey::damaged(&self.path, why));
            }
            (0, _, reason) => {
                let problem =
                    format!("it has only colour images {}", reason.unwrap_or("with no depth"));
                return Err(Error::input(&self.path, problem));
            }
            (frames, Some(why), _) => {
                let path = self.path.display();
                log::warn!("{path} is cut short or damaged, and gave {frames} frames ({why})");
            }
            _ => {}
        }
        self.dropped.tell_all();
        Ok(())
    }
}

impl Source for Replay {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        self.next_with(Decoder::frame)
    }

    fn dropped(&self) -> u64 {
        self.dropped.count()
    }
}
