//! Lossless recording of frames and results to MCAP, on a thread of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::messages;
use crate::frame::{DepthScale, Frame, StreamClock};
use crate::runtime::Recognition;
use crate::source::UNITS_TOPIC;
use crate::wire::messages::Float32;
use crate::wire::{McapWriter, Problem, Times};
use crate::{Error, Result};

/// With the next, this bounds what a kill can lose to under a second at 30 Hz.
const QUEUE: usize = 12;
const FLUSH_EVERY: Duration = Duration::from_millis(400);

enum Entry {
    Frame(Arc<Frame>),
    Result(Box<Recognition>),
}

/// Writes a recording. A slow or full disk never holds up a live source.
pub struct Recorder {
    path: PathBuf,
    queue: SyncSender<Entry>,
    writer: JoinHandle<Result<u64, Problem>>,
    skipped: u64,
}

impl Recorder {
    /// Starts a recording. It never replaces one.
    pub fn create(path: &Path) -> Result<Self> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mcap")) {
            return Err(Error::setting(
                "recording",
                format!("{} must end in .mcap", path.display()),
            ));
        }
        let file = File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(Error::io("write", path))?;
        if file.try_lock().is_err() || file.metadata().map_err(Error::io("write", path))?.len() > 0
        {
            return Err(Error::input(
                path,
                "it exists already; name a new file, or remove this one",
            ));
        }
        let ((queue, entries), name) = (sync_channel(QUEUE), path.display().to_string());
        let write = move || {
            write(file, &entries)
                .inspect_err(|why| log::warn!("recording to {name} has stopped: {why}"))
        };
        let writer = std::thread::Builder::new().name("recorder".into()).spawn(write);
        Ok(Self {
            path: path.into(),
            queue,
            writer: writer.map_err(Error::system("start a thread"))?,
            skipped: 0,
        })
    }

    /// Records a frame.
    pub fn add_frame(&mut self, frame: Arc<Frame>) {
        self.add(frame.received.is_some(), Entry::Frame(frame));
    }

    /// Records a result and its frame.
    pub fn add_result(&mut self, result: &Recognition) {
        self.add(result.frame.received.is_some(), Entry::Result(Box::new(result.clone())));
    }

    fn add(&mut self, live: bool, entry: Entry) {
        match self.queue.try_send(entry) {
            Err(TrySendError::Full(_)) if live => {
                if self.skipped == 0 {
                    log::warn!(
                        "the disk cannot keep up, so {} will lack some frames",
                        self.path.display()
                    );
                }
                self.skipped += 1;
            }
            Err(TrySendError::Full(entry)) => drop(self.queue.send(entry)),
            Ok(()) | Err(TrySendError::Disconnected(_)) => {}
        }
    }

    /// Whether writing has failed. [`Self::finish`] says why.
    pub fn has_failed(&self) -> bool {
        self.writer.is_finished()
    }

    /// Writes what is queued and the index, and says how many frames the recording holds.
    pub fn finish(self) -> Result<u64> {
        let Self { path, queue, writer, skipped } = self;
        drop(queue);
        if skipped > 0 {
            log::warn!(
                "{} lacks {skipped} frames that came faster than the disk took them",
                path.display()
            );
        }
        let written = writer.join().unwrap_or_else(|_| Err("its thread failed".into()));
        written.map_err(|why| {
            Error::input(
                &path,
                format!("recording stopped early ({why}); what was written still plays"),
            )
        })
    }
}

fn write(file: File, entries: &Receiver<Entry>) -> Result<u64, Problem> {
    let (mut out, mut frames) = (McapWriter::new(file)?, 0);
    let (mut flush_at, mut depth_scale) = (None::<Instant>, DepthScale::MILLIMETRES);
    let mut clock = StreamClock::default();
    loop {
        match entries.recv_timeout(
            flush_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now())),
        ) {
            Ok(entry) => {
                flush_at.get_or_insert(Instant::now() + FLUSH_EVERY);
                write_entry(&mut out, &entry, &mut clock, &mut depth_scale)?;
                frames += 1;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return out.finish().map(|()| frames),
        }
        if flush_at.take_if(|at| *at <= Instant::now()).is_some() {
            out.flush()?;
        }
    }
}

/// Calibration goes before the images, so that a reader has it in time.
fn write_entry(
    out: &mut McapWriter,
    entry: &Entry,
    clock: &mut StreamClock,
    depth_scale: &mut DepthScale,
) -> Result<(), Problem> {
    let (frame, result) = match entry {
        Entry::Frame(frame) => (frame, None),
        Entry::Result(result) => (&result.frame, Some(result)),
    };
    // Readers sort by the logged time, so it rises even where stamps do not.
    clock.advance(frame.stamp_ns);
    let time = Times { logged_ns: clock.now_ns(), stamp_ns: frame.stamp_ns };
    let info = messages::camera_info(frame);
    if let Some(scale) = frame.calibration.depth_scale.filter(|scale| scale != depth_scale) {
        *depth_scale = scale;
        out.write(UNITS_TOPIC, time, &Float32 { data: scale.units_per_metre() })?;
    }
    out.write("/camera/color/camera_info", time, &info)?;
    out.write("/camera/aligned_depth_to_color/camera_info", time, &info)?;
    out.write("/camera/color/image_raw", time, &messages::color(frame))?;
    out.write("/camera/aligned_depth_to_color/image_raw", time, &messages::depth(frame))?;
    if let Some(result) = result {
        out.write("/fathom/detections", time, &messages::detections_2d(result, &info.header))?;
        out.write("/fathom/detections_3d", time, &messages::detections_3d(result, &info.header))?;
        let scene = messages::scene(result, &info.header);
        scene.map_or(Ok(()), |scene| out.write("/fathom/scene", time, &scene))?;
    }
    Ok(())
}
