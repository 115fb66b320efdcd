//! Lossless recording of frames and results to MCAP, on a thread of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Output, messages};
use crate::error::{Hint, Problem};
use crate::frame::{DepthScale, Frame, StreamClock};
use crate::runtime::Recognition;
use crate::source::UNITS_TOPIC;
use crate::wire::messages::Float32;
use crate::wire::{McapWriter, Times};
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
    /// The queue and the thread behind it, until the end.
    writer: Option<(SyncSender<Entry>, JoinHandle<Result<u64>>)>,
    skipped: u64,
    /// Whether the file has been made.
    exists: Arc<AtomicBool>,
}

impl Recorder {
    /// Starts a recording. It never replaces one.
    pub fn create(path: &Path) -> Result<Self> {
        Self::start(path, Some(create(path)?))
    }

    /// As [`Self::create`], but the file is made at the first frame. So a source that never gives
    /// one leaves no empty recording in the way of the next.
    pub fn create_at_first_frame(path: &Path) -> Result<Self> {
        check_name(path)?;
        Self::start(path, None)
    }

    fn start(path: &Path, file: Option<File>) -> Result<Self> {
        let ((queue, entries), own) = (sync_channel(QUEUE), path.to_owned());
        let exists = Arc::new(AtomicBool::new(false));
        let made = exists.clone();
        let write = move || {
            let first = entries.recv().ok();
            let file = match (file, &first) {
                (Some(file), _) => file,
                (None, None) => return Ok(0),
                (None, Some(_)) => create(&own)?,
            };
            made.store(true, SeqCst);
            write(file, first, &entries).map_err(|why| {
                log::warn!("recording to {} has stopped: {why}", own.display());
                let stopped = why.reworded(|why| format!("recording stopped early ({why})"));
                Error::input(&own, stopped.hint("what was written still plays"))
            })
        };
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(write);
        let writer = Some((queue, thread.map_err(Error::system("start a thread"))?));
        Ok(Self { path: path.into(), writer, skipped: 0, exists })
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
        let Some((queue, _)) = &self.writer else { return };
        match queue.try_send(entry) {
            Err(TrySendError::Full(_)) if live => {
                if self.skipped == 0 {
                    log::warn!(
                        "the disk cannot keep up, so {} will lack some frames",
                        self.path.display()
                    );
                }
                self.skipped += 1;
            }
            Err(TrySendError::Full(entry)) => drop(queue.send(entry)),
            Ok(()) | Err(TrySendError::Disconnected(_)) => {}
        }
    }

    /// Whether writing has failed. [`Self::finish`] says why.
    pub fn has_failed(&self) -> bool {
        self.writer.as_ref().is_some_and(|(_, thread)| thread.is_finished())
    }

    /// Writes what is queued and the index, and says how many frames the recording holds.
    pub fn finish(mut self) -> Result<u64> {
        self.close()
    }

    fn close(&mut self) -> Result<u64> {
        let Some((queue, thread)) = self.writer.take() else { return Ok(0) };
        drop(queue);
        if let skipped @ 1.. = self.skipped {
            let path = self.path.display();
            log::warn!("{path} lacks {skipped} frames that came faster than the disk took them");
        }
        thread.join().unwrap_or_else(|_| Err(Error::input(&self.path, "its recorder failed")))
    }
}

/// A full disk does not stop a run, so it is an error only at the end. A file that cannot be made does.
impl Output for Recorder {
    fn write(&mut self, result: &Recognition) -> Result<()> {
        self.add_result(result);
        if self.has_failed() && !self.exists.load(SeqCst) { Output::finish(self) } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<()> {
        self.close().map(drop)
    }

    fn may_wait(&self) -> bool {
        false
    }
}

fn check_name(path: &Path) -> Result<()> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mcap")) {
        return Err(Error::setting("recording", format!("{} must end in .mcap", path.display())));
    }
    Ok(())
}

fn create(path: &Path) -> Result<File> {
    check_name(path)?;
    let file = File::options().append(true).create(true).open(path);
    let file = file.map_err(Error::io("write", path))?;
    if file.try_lock().is_err() || file.metadata().map_err(Error::io("write", path))?.len() > 0 {
        let problem = "it exists already".hint("name a new file, or remove this one");
        return Err(Error::input(path, problem));
    }
    Ok(file)
}

fn write(file: File, mut first: Option<Entry>, entries: &Receiver<Entry>) -> Result<u64, Problem> {
    let (mut out, mut frames) = (McapWriter::new(file)?, 0);
    let (mut flush_at, mut depth_scale) = (None::<Instant>, DepthScale::MILLIMETRES);
    let mut clock = StreamClock::default();
    loop {
        let left =
            flush_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match first.take().map_or_else(|| entries.recv_timeout(left), Ok) {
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
