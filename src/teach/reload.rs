//! Opening a classifier again, away from the frame's path, when its folder or model file changes.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use walkdir::WalkDir;

use super::open::open;
use crate::error::Problem;
use crate::files::{is_hidden, stamp};
use crate::recognise::{Classifier, Origin};
use crate::workers::{lock, yield_to_frames};
use crate::{Error, ErrorKind, Result, Task, Workers};

/// How often the model file and the folder's own name are looked at. Either may be behind links.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A change is read once the folder has been quiet for this long...
const QUIET: Duration = Duration::from_millis(30);
/// ...or after this long, if it never is.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The newest good classifier from one origin. The thread behind it ends when this is dropped.
pub(super) struct Reloader {
    state: Mutex<State>,
    changes: Sender<Option<Reply>>,
}

#[derive(Clone)]
pub(super) struct State {
    pub classifier: Classifier,
    /// How many times it has been replaced.
    pub version: u64,
    /// Why the files as they are now are not in use.
    pub problem: Option<Problem>,
}

type Reply = Sender<Result<(), Problem>>;

impl Reloader {
    /// `None` for a classifier that has no files of its own.
    pub fn start(classifier: &Classifier, workers: &Workers) -> Result<Option<Arc<Self>>> {
        let has_files = |origin: &&Arc<Origin>| origin.folder().or(origin.model.path()).is_some();
        let Some(origin) = classifier.origin.as_ref().filter(has_files).cloned() else {
            return Ok(None);
        };
        // They are counted here, where the current pool is the caller's.
        workers.background()?;
        let (changes, changed) = mpsc::channel();
        let state = State { classifier: classifier.clone(), version: 0, problem: None };
        let reloader = Arc::new(Self { state: Mutex::new(state), changes: changes.clone() });
        let (shared, workers) = (Arc::downgrade(&reloader), workers.clone());
        let watch = Watch { model: classifier.model_stamp, folder: None, origin, changes, changed };
        let work = move || {
            yield_to_frames();
            watch.run(&shared, &workers)
        };
        let thread = std::thread::Builder::new().name("reload".into());
        thread.spawn(work).map_err(Error::system("watch for changes"))?;
        Ok(Some(reloader))
    }

    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    /// Reads the files now, and waits for the outcome.
    pub fn reload(&self) -> Result<()> {
        let (reply, outcome) = mpsc::channel();
        let _ = self.changes.send(Some(reply));
        let outcome =
            outcome.recv().unwrap_or_else(|_| Err("changes are no longer watched".into()));
        let context = "the change is stored, but is not in use: ";
        outcome.map_err(|problem| Error::of(ErrorKind::NotInUse, problem.after(context)))
    }
}

/// Whether anything may have been added to `folder`, or taken from it, since `time`.
fn has_changed(folder: &Path, time: SystemTime) -> bool {
    // File systems round their times, FAT to two seconds.
    let is_new = |changed| changed + Duration::from_secs(2) >= time;
    let mut folders = WalkDir::new(folder)
        .follow_links(true)
        .into_iter()
        .flatten()
        .filter(|e| e.file_type().is_dir());
    folders.any(|entry| entry.path().metadata().and_then(|stat| stat.modified()).is_ok_and(is_new))
}

struct Watch {
    origin: Arc<Origin>,
    /// The stamp of the model file when it was last tried.
    model: Option<[i64; 6]>,
    /// The folder's inode, and what watches inside it.
    folder: Option<(i64, Option<RecommendedWatcher>)>,
    changes: Sender<Option<Reply>>,
    changed: Receiver<Option<Reply>>,
}

impl Watch {
    fn run(mut self, shared: &Weak<Reloader>, workers: &Workers) {
        self.watch_folder();
        if self.origin.folder().is_some_and(|folder| has_changed(folder, self.origin.opened)) {
            let _ = self.changes.send(None);
        }
        let mut settling = None;
        while shared.strong_count() > 0 {
            let replaced = self.watch_folder();
            let (changed, replies) = self.wait(if replaced { QUIET } else { LOOK_EVERY });
            let model = self.origin.model.path().and_then(stamp);
            let new_model = std::mem::replace(&mut settling, model) == model && model != self.model;
            if !(changed || replaced || new_model) {
                continue;
            }
            let Some(reloader) = shared.upgrade() else { return };
            self.model = if new_model { model } else { self.model };
            let outcome = self.open(&reloader, workers);
            replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
        }
    }

    /// Whether anything changed within `patience`, and who waits to hear of it.
    fn wait(&self, patience: Duration) -> (bool, Vec<Reply>) {
        let Ok(first) = self.changed.recv_timeout(patience) else { return (false, Vec::new()) };
        let (start, mut replies) = (Instant::now(), Vec::from_iter(first));
        while start.elapsed() < LONGEST_WAIT {
            match self.changed.recv_timeout(QUIET) {
                Ok(reply) => replies.extend(reply),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
            }
        }
        (true, replies)
    }

    /// Watches the folder afresh if it is not the one that it was, and says whether it is not.
    fn watch_folder(&mut self) -> bool {
        let Some(folder) = self.origin.folder() else { return false };
        let inode = stamp(folder).map(|[inode, ..]| inode);
        if inode == self.folder.as_ref().map(|(inode, _)| *inode) {
            return false;
        }
        let unwatched = |error: &notify::Error| {
            log::warn!(
                "changes by other programs to {} will not be seen: {error}",
                folder.display()
            );
        };
        self.folder = inode.map(|inode| (inode, self.watcher(folder).inspect_err(unwatched).ok()));
        true
    }

    fn watcher(&self, folder: &Path) -> notify::Result<RecommendedWatcher> {
        let (root, changes) = (folder.canonicalize()?, self.changes.clone());
        let inside = root.clone();
        let is_seen = move |path: &std::path::PathBuf| {
            !path.strip_prefix(&inside).is_ok_and(|within| within.ancestors().any(is_hidden))
        };
        let notice = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| !event.need_rescan() && !event.paths.iter().any(&is_seen)) {
                let _ = changes.send(None);
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(notice, config)?;
        watcher.watch(&root, RecursiveMode::Recursive)?;
        Ok(watcher)
    }

    fn open(&self, reloader: &Reloader, workers: &Workers) -> Result<(), Problem> {
        let old = reloader.state().classifier;
        let origin = &self.origin;
        let open = |earlier| {
            let threads = workers.background()?;
            threads.run(|| open(origin.clone(), earlier, Task::on(threads)))
        };
        let (opened, problem) = match open(Some(&old).filter(|old| old.model_stamp == self.model)) {
            Ok(opened) => (Some(opened), None),
            // A bad model file must not hold back what is taught meanwhile.
            Err(error) if old.model_stamp != self.model => {
                (open(Some(&old)).ok(), Some(Problem::from(error)))
            }
            Err(error) => (None, Some(Problem::from(error))),
        };
        let outcome = problem.clone().filter(|_| opened.is_none()).map_or(Ok(()), Err);
        let opened = opened.filter(|opened| !opened.is_same(&old));
        if let Some(opened) = &opened {
            log::info!(
                "{} has changed, and now gives {} labels",
                self.origin,
                opened.labels().len()
            );
        }
        if let Some(problem) =
            problem.as_ref().filter(|&new| reloader.state().problem.as_ref() != Some(new))
        {
            log::warn!("{problem}; carrying on with what was loaded before");
        }
        let mut state = lock(&reloader.state);
        state.problem = problem;
        if let Some(opened) = opened {
            (state.classifier, state.version) = (opened, state.version + 1);
        }
        outcome
    }
}
