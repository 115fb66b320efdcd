//! Recordings as a source: every frame, in order, with no librealsense and no ROS.

mod survey;

use std::path::{Path, PathBuf};

use survey::Playlist;

use super::dropped::Dropped;
use super::raw::RawFrame;
use super::streams::{Decoder, Pair, Reading, Role, Streams, unusable};
use super::{Source, SourceOptions};
use crate::error::Problem;
use crate::frame::Frame;
use crate::{Error, Result};

/// A recording is refused if this many pairs fail before the first that does not.
const MAX_FAILURES_AT_START: u64 = 30;

/// A RealSense `.bag` or `.db3`, or a ROS recording of an RGB-D camera.
pub struct Replay {
    path: PathBuf,
    playlist: Playlist,
    streams: Streams,
    progress: Reading,
    decoder: Decoder,
    frames: u64,
    failures: u64,
    dropped: Dropped,
    damage: Option<Problem>,
    finished: bool,
}

impl Replay {
    /// Opens a recording, or a ROS 2 bag's folder, whose files play one after another.
    pub fn open(path: &Path, options: &SourceOptions) -> Result<Self> {
        let mut streams = Streams::new(options.topics.clone());
        Ok(Self {
            path: path.into(),
            playlist: survey::survey(path, &mut streams)?,
            streams,
            progress: Reading::Replaying,
            decoder: Decoder::new(options),
            frames: 0,
            failures: 0,
            dropped: Dropped::new(path),
            damage: None,
            finished: false,
        })
    }

    /// Why a part of the recording could not be read, if one could not.
    pub fn damage(&self) -> Option<String> {
        self.damage.as_ref().or(self.playlist.damage()).map(Problem::to_string)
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
                (None, Reading::Ended) => break,
                (None, _) => self.read_message(),
            }
        }
        self.finish().map(|()| None)
    }

    fn read_message(&mut self) {
        let Some(packet) = self.playlist.next() else {
            self.progress = Reading::Ended;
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
                return Err(survey::damaged(&self.path, &why));
            }
            (0, _, reason) => {
                let problem = reason
                    .cloned()
                    .unwrap_or("with no depth".into())
                    .after("it has only colour images ");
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
