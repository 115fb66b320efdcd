//! The steps from one frame to its result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Results;
use super::calibration_check::CalibrationCheck;
use super::finding::Finding;
use super::label_votes::{LabelVotes, Pace};
use super::matching::{Appearance, Few};
use super::tracker::{Track, Tracker};
use crate::frame::{Frame, StreamClock, Subject, Target, Thumbnail};
use crate::geometry::{Finder, FinderSettings, Found, ObjectFinder};
use crate::recognise::{Classifier, Object, Recognition, Scene};
use crate::source::Source;
use crate::teach::Teacher;
use crate::{Error, Result, Threads, Workers};

const SCENE_EVERY: Duration = Duration::from_millis(500);
const OBJECT_EVERY: Duration = Duration::from_secs(1);
/// An object gets its first few votes sooner.
const YOUNG_OBJECT_EVERY: Duration = Duration::from_millis(200);
const YOUNG_VOTES: usize = 3;
/// An object whose look has changed by this much is classified at once.
const CHANGED: f32 = 0.6;
const SURE: f32 = 0.75;

/// What a pipeline does about objects.
#[derive(Clone)]
#[non_exhaustive]
pub enum Objects {
    /// Nothing, so frames need no calibration.
    Ignore,
    /// Finds and places them.
    Find,
    /// Finds, places and names them.
    Name(Classifier),
}

/// Recognises the scene and the objects in a stream of frames.
///
/// Objects keep their ids, and labels are smoothed and refreshed now and then. Every decision goes
/// by the frames and their stamps, never by the clock, so a replay always gives the same results.
/// Only a live frame, which has [`Frame::received`], does not wait for a refresh that is late.
/// Calibration that is plainly wrong is an error.
pub struct Pipeline {
    scene: Option<Classifier>,
    objects: Objects,
    pub(super) finding: Finding,
    tracking: bool,
    memory: Memory,
    next_index: u64,
    teacher: Option<Teacher>,
    workers: Workers,
}

/// What is carried from one frame to the next.
#[derive(Default)]
struct Memory {
    clock: StreamClock,
    thumbnail: Option<Thumbnail>,
    scene: LabelVotes,
    tracker: Tracker,
}

/// The frame in hand.
struct CurrentFrame<'a> {
    frame: Arc<Frame>,
    index: u64,
    /// Its stamp, or what stands in for one that does not rise.
    time_ns: u64,
    /// Whether it carries straight on from the last.
    continuous: bool,
    /// Whether it may be dead.
    faint: bool,
    pace: Pace<'a>,
    threads: Threads<'a>,
}

impl Pipeline {
    /// A pipeline with default settings.
    pub fn new(scene: Option<Classifier>, objects: Objects) -> Result<Self> {
        Ok(Self {
            scene,
            objects,
            finding: Finding::new()?,
            tracking: true,
            memory: Memory::default(),
            next_index: 0,
            teacher: None,
            workers: Workers::default(),
        })
    }

    /// Sets the working range and the up direction.
    pub fn with_finder(mut self, settings: FinderSettings) -> Result<Self> {
        self.finding.depth_finder = Finder::new(settings)?;
        Ok(self)
    }

    /// Finds objects with `finder`, in place of the depth finder. Of the [`FinderSettings`], only
    /// `up` applies to them.
    pub fn with_object_finder(mut self, finder: impl ObjectFinder + 'static) -> Self {
        self.finding.own_finder = Some(Box::new(finder));
        self
    }

    /// Works on these threads, in place of the current `rayon` pool. Call it before [`Self::watch`].
    pub fn with_workers(self, workers: Workers) -> Self {
        Self { workers, ..self }
    }

    /// With `false`, each frame is answered alone, in full.
    pub fn with_tracking(self, tracking: bool) -> Self {
        Self { tracking, ..self }
    }

    /// With `false`, calibration that looks plainly wrong is used all the same.
    pub fn with_calibration_check(mut self, checked: bool) -> Self {
        self.finding.check = checked.then(CalibrationCheck::default);
        self
    }

    /// From now on, follows changes to the folders and model files that the classifiers were
    /// opened from, and keeps the old ones where the new are bad. The handle teaches them.
    pub fn watch(&mut self) -> Result<Teacher> {
        let objects = if let Objects::Name(objects) = &self.objects { Some(objects) } else { None };
        let start = || Teacher::start(self.scene.as_ref(), objects, self.workers.clone());
        let teacher = self.teacher.take().map_or_else(start, Ok)?;
        Ok(self.teacher.insert(teacher).clone())
    }

    /// Changes to any classifier that is newer. Labels follow over the next frames.
    fn take_changes(&mut self) {
        let Self { scene, objects, memory, teacher: Some(teacher), .. } = self else { return };
        let renew = |old: &mut Classifier, target| {
            let new = teacher.classifier(target).filter(|(new, _)| !new.is_same(old));
            new.map(|(new, _)| *old = new).is_some()
        };
        if let Some(scene) = scene
            && renew(scene, Target::Scene)
        {
            memory.scene.outdate(scene.labels());
        }
        if let Objects::Name(objects) = objects
            && renew(objects, Target::Object)
        {
            memory.tracker.all_votes().for_each(|votes| votes.outdate(objects.labels()));
        }
    }

    /// The result for each frame of `source`, until it ends.
    pub fn run(self, source: Box<dyn Source>) -> Results {
        Results::new(self, source)
    }

    /// The result for the next frame.
    pub fn recognise(&mut self, frame: impl Into<Arc<Frame>>) -> Result<Recognition> {
        let frame: Arc<Frame> = frame.into();
        let start = frame.received.unwrap_or_else(Instant::now);
        self.take_changes();
        let Self { scene, objects, finding, memory, workers, .. } = self;
        if !self.tracking {
            *memory = Memory::default();
        }
        let (thumbnail, gap) = (Thumbnail::of(&frame), memory.clock.advance(frame.stamp_ns));
        let continuous = memory.thumbnail.as_ref().is_some_and(|last| thumbnail.follows(last, gap));
        let (index, time_ns) = (self.next_index, memory.clock.now_ns());
        let pace =
            if frame.received.is_some() { Pace::Live(workers) } else { Pace::Replay(workers) };
        let threads = workers.frame();
        let now = CurrentFrame {
            frame,
            index,
            time_ns,
            continuous,
            faint: thumbnail.faint,
            pace,
            threads,
        };
        memory.thumbnail = None;

        let Memory { scene: votes, tracker, .. } = memory;
        let mut name_scene =
            || scene.as_ref().map(|scene| name_scene(scene, votes, &now)).transpose();
        let mut follow_objects = || follow_objects(objects, finding, tracker, &now);
        let (scene, objects) = if continuous {
            (name_scene(), follow_objects())
        } else {
            threads.join(name_scene, follow_objects)
        };
        let (scene, objects) = (scene?, objects?);

        (memory.thumbnail, self.next_index) = (Some(thumbnail), now.index + 1);
        let (index, frame, latency) = (now.index, now.frame, start.elapsed());
        let result = Recognition { index, frame, latency, scene, objects };
        self.teacher.iter().for_each(|teacher| teacher.show(&result));
        Ok(result)
    }
}

fn name_scene(
    classifier: &Classifier,
    votes: &mut LabelVotes,
    now: &CurrentFrame,
) -> Result<Scene> {
    let stamp_ns = now.time_ns;
    if !now.continuous {
        *votes = LabelVotes::default();
        votes.add(classifier.classify(&now.frame.as_ref().into(), now.threads)?, stamp_ns);
    }
    votes.collect(now.index);
    if votes.is_due(stamp_ns, SCENE_EVERY) {
        let (classifier, frame) = (classifier.clone(), now.frame.clone());
        votes.refresh(now.index, stamp_ns, now.pace, move || {
            classifier.classify(&frame.as_ref().into(), Threads::ONE)
        });
    }
    let (prediction, label_age) = votes.current(stamp_ns);
    Ok(Scene { prediction, label_age })
}

fn follow_objects(
    objects: &Objects,
    finding: &mut Finding,
    tracker: &mut Tracker,
    now: &CurrentFrame,
) -> Result<Vec<Object>> {
    if let Objects::Ignore = objects {
        return Ok(Vec::new());
    }
    let (frame, stamp_ns) = (&now.frame, now.time_ns);
    let found = finding.find(frame, now.threads)?;
    let appearances: Few<_> = found.iter().map(|found| Appearance::of(found, frame)).collect();
    let tracks = tracker.update(&appearances, stamp_ns, now.continuous);
    if let Objects::Name(classifier) = objects {
        name_objects(classifier, &found, tracks, now)?;
    }
    let object = |(found, track): (Found, &mut Track)| {
        let (prediction, label_age) = track.votes.current(stamp_ns);
        Object { id: track.id, prediction, label_age, found }
    };
    Ok(found.into_iter().zip(tracks).map(object).collect())
}

/// Classifies at once what is new or changed, and starts a refresh of one steady object.
fn name_objects(
    classifier: &Classifier,
    found: &[Found],
    tracks: &mut [Track],
    now: &CurrentFrame,
) -> Result<()> {
    let stamp_ns = now.time_ns;
    let classify = |classifier: &Classifier, frame: &Frame, found: &Found, threads| {
        classifier.classify(&Subject::new(frame, found.rect, Some(&found.mask))?, threads)
    };
    let is_steady = |track: &Track| {
        now.continuous
            && track.followed
            && track.votes.count() > 0
            && track.appearance.difference(&track.classified_as) < CHANGED
    };
    let (mut steady, mut urgent): (Few<_>, Few<_>) =
        found.iter().zip(tracks).partition(|(_, track)| is_steady(track));

    // With an object for each thread, a thread is best spent on a whole one.
    let each = if urgent.len() < now.threads.count() { now.threads } else { Threads::ONE };
    now.threads.try_map(&mut urgent, |(found, track)| {
        let prediction = classify(classifier, &now.frame, found, each)?;
        // Across a break, a sure answer that differs means another object, not a slip.
        let differs = prediction.confidence >= SURE
            && prediction.label != track.votes.current(stamp_ns).0.label;
        if now.faint || (differs && !now.continuous) {
            track.votes = LabelVotes::default();
        }
        track.classified_as = track.appearance;
        track.votes.add(prediction, stamp_ns);
        Ok::<_, Error>(())
    })?;

    steady.iter_mut().for_each(|(_, track)| track.votes.collect(now.index));
    let is_due = |votes: &LabelVotes| {
        votes.is_due(
            stamp_ns,
            if votes.count() < YOUNG_VOTES { YOUNG_OBJECT_EVERY } else { OBJECT_EVERY },
        )
    };
    let due = steady.into_iter().filter(|(_, track)| is_due(&track.votes));
    if let Some((found, track)) = due.max_by_key(|(_, track)| track.votes.need(stamp_ns)) {
        let (classifier, frame, found) = (classifier.clone(), now.frame.clone(), found.clone());
        track.classified_as = track.appearance;
        track.votes.refresh(now.index, stamp_ns, now.pace, move || {
            classify(&classifier, &frame, &found, Threads::ONE)
        });
    }
    Ok(())
}
