//! Teaching a pipeline while it runs, from any thread.

use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::reload::Reloader;
use super::{Forgotten, Lesson, Pick, Sitting, TaughtFolder};
use crate::error::Hint;
use crate::frame::Target;
use crate::workers::lock;
use crate::{Classifier, Error, Recognition, Result, Workers};

/// How many views a lesson keeps, unless told otherwise.
pub const DEFAULT_VIEWS: usize = 24;
/// A plain lesson looks for this long.
const SHORT_LESSON: Duration = Duration::from_millis(300);
const LONGEST_LESSON: Duration = Duration::from_secs(60);
/// A lesson gives up after this long without a frame.
const PATIENCE: Duration = Duration::from_secs(3);

/// A handle that teaches a running [`Pipeline`](crate::Pipeline). Clones share it.
///
/// Lessons go into the folder that the pipeline's classifier was opened from.
#[derive(Clone)]
pub struct Teacher(Arc<Shared>);

struct Shared {
    scene: Option<Arc<Reloader>>,
    objects: Option<Arc<Reloader>>,
    workers: Workers,
    /// Lessons that are waiting for results.
    listeners: Mutex<Vec<SyncSender<Recognition>>>,
}

impl Teacher {
    pub(crate) fn start(
        scene: Option<&Classifier>,
        objects: Option<&Classifier>,
        workers: Workers,
    ) -> Result<Self> {
        let start = |classifier: Option<_>| {
            classifier.map_or(Ok(None), |own| Reloader::start(own, &workers))
        };
        let (scene, objects) = (start(scene)?, start(objects)?);
        Ok(Self(Arc::new(Shared { scene, objects, workers, listeners: Mutex::default() })))
    }

    /// Takes a few views and stores them. Once it returns, labels in view are renewed one a frame.
    pub fn teach(&self, label: &str, pick: Pick) -> Result<Lesson> {
        self.teach_for(label, pick, None)
    }

    /// As [`Self::teach`], looking for up to a minute while the object is turned, if `time` is given.
    pub fn teach_for(&self, label: &str, pick: Pick, time: Option<Duration>) -> Result<Lesson> {
        let time = time.unwrap_or(SHORT_LESSON);
        if time > LONGEST_LESSON {
            return Err(Error::setting("seconds", "a lesson lasts at most 60"));
        }
        let (folder, reloader) = self.folder(pick.target())?;
        folder.check(label, pick.target())?;
        let (listener, results) = mpsc::sync_channel(1);
        lock(&self.0.listeners).push(listener);
        let (start, mut sitting) = (Instant::now(), Sitting::new(pick, DEFAULT_VIEWS));
        while let Ok(result) = results.recv_timeout(PATIENCE) {
            sitting.add(&result)?;
            if start.elapsed() >= time {
                break;
            }
        }
        drop(results);
        let (threads, views) = (self.0.workers.background()?, sitting.finish()?);
        let lesson = threads.run(|| folder.add_on(threads, label, pick.target(), &views))?;
        reloader.reload()?;
        Ok(lesson)
    }

    /// Removes a label. No frame that starts after it returns is given the label, and
    /// [`Self::restore`] brings it back.
    pub fn forget(&self, label: &str, target: Target) -> Result<Lesson> {
        let (folder, reloader) = self.folder(target)?;
        let lesson = folder.forget(label)?;
        reloader.reload()?;
        Ok(lesson)
    }

    /// Brings back a label as it was when it was last forgotten.
    pub fn restore(&self, label: &str, target: Target) -> Result<Lesson> {
        let (folder, reloader) = self.folder(target)?;
        let lesson = folder.restore(label, None)?;
        reloader.reload()?;
        Ok(lesson)
    }

    /// What can be restored, the last that was forgotten first.
    pub fn forgotten(&self, target: Target) -> Vec<Forgotten> {
        self.folder(target).map(|(folder, _)| folder.forgotten()).unwrap_or_default()
    }

    /// Whether objects, or places, are named from a folder that can be taught.
    pub fn can_teach(&self, target: Target) -> bool {
        self.folder(target).is_ok()
    }

    /// Why a changed folder or model file is not in use, for each that is not.
    pub fn problems(&self) -> Vec<String> {
        let reloaders = self.0.scene.iter().chain(&self.0.objects);
        reloaders.filter_map(|reloader| Some(reloader.state().problem?.to_string())).collect()
    }

    /// The newest classifier, and how many came before it.
    pub(crate) fn classifier(&self, target: Target) -> Option<(Classifier, u64)> {
        self.reloader(target)
            .map(|reloader| reloader.state())
            .map(|state| (state.classifier, state.version))
    }

    /// Hands a result to each lesson that is ready for one.
    pub(crate) fn show(&self, result: &Recognition) {
        lock(&self.0.listeners).retain(|listener| {
            !matches!(listener.try_send(result.clone()), Err(TrySendError::Disconnected(_)))
        });
    }

    fn reloader(&self, target: Target) -> Option<&Reloader> {
        if target == Target::Scene { self.0.scene.as_deref() } else { self.0.objects.as_deref() }
    }

    fn folder(&self, target: Target) -> Result<(TaughtFolder, &Reloader)> {
        let folder = |reloader: &Reloader| {
            Some(TaughtFolder::new(reloader.state().classifier.origin?.folder()?))
        };
        let found = self.reloader(target).and_then(|reloader| Some((folder(reloader)?, reloader)));
        let (what, setting) =
            if target == Target::Scene { ("places", "scene") } else { ("objects", "objects") };
        found.ok_or_else(|| {
            Error::teach(
                format!("{what} have no folder to be taught into")
                    .hint(format!("run with `{setting} = DIR`")),
            )
        })
    }
}
