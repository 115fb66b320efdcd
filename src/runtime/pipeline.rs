//! One frame's way from its source to a result.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::background::Background;
use super::calibration_check::CalibrationCheck;
use super::glance::Glance;
use super::matching::{Few, Look};
use super::opinion::{Opinion, Pace};
use super::tracker::{Track, Tracker};
use super::{Health, Object, Recognition, Scene, Teacher};
use crate::engine::Spread;
use crate::frame::{Frame, StreamClock, Subject, Target};
use crate::geometry::{Finder, FinderSettings, Found};
use crate::learn::Classifier;
use crate::source::Source;
use crate::{Error, Result};

const SCENE_EVERY: Duration = Duration::from_millis(500);
const OBJECT_EVERY: Duration = Duration::from_secs(1);
/// An object gets its first few votes sooner.
const YOUNG_OBJECT_EVERY: Duration = Duration::from_millis(200);
const YOUNG_VOTES: usize = 3;
/// An object whose look has changed by this much is classified at once.
const CHANGED: f32 = 0.6;
const SURE: f32 = 0.75;
/// A replay whose depth unit looks wrong may show in this many more frames that it is right.
const FRAMES_TO_CONFIRM: usize = 30;

/// What a pipeline does about objects.
#[derive(Clone)]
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
    finder: Finder,
    /// `None` where calibration is trusted.
    check: Option<CalibrationCheck>,
    tracking: bool,
    memory: Memory,
    next_index: u64,
    teacher: Option<Teacher>,
    background: Background,
}

/// What is carried from one frame to the next.
#[derive(Default)]
struct Memory {
    clock: StreamClock,
    glance: Option<Glance>,
    scene: Opinion,
    tracker: Tracker,
}

/// The frame in hand.
struct Moment<'a> {
    frame: Arc<Frame>,
    index: u64,
    /// Its stamp, or what stands in for one that does not rise.
    time_ns: u64,
    /// Whether it carries straight on from the last.
    continuous: bool,
    /// Whether it may be dead.
    faint: bool,
    pace: Pace<'a>,
}

impl Pipeline {
    /// A pipeline with default settings.
    pub fn new(scene: Option<Classifier>, objects: Objects) -> Result<Self> {
        let finder = Finder::new(FinderSettings::default())?;
        Ok(Self {
            scene,
            objects,
            finder,
            check: Some(CalibrationCheck::default()),
            tracking: true,
            memory: Memory::default(),
            next_index: 0,
            teacher: None,
            background: Background::new(rayon::current_num_threads()),
        })
    }

    /// Sets the working range and the up direction.
    pub fn with_finder(self, settings: FinderSettings) -> Result<Self> {
        Ok(Self { finder: Finder::new(settings)?, ..self })
    }

    /// With `false`, each frame is answered alone, in full.
    pub fn with_tracking(self, tracking: bool) -> Self {
        Self { tracking, ..self }
    }

    /// With `false`, calibration that looks plainly wrong is used all the same.
    pub fn with_calibration_check(self, checked: bool) -> Self {
        Self { check: checked.then(CalibrationCheck::default), ..self }
    }

    /// From now on, follows changes to the folders and model files that the classifiers were
    /// opened from, and keeps the old ones where the new are bad. The handle teaches them.
    pub fn watch(&mut self) -> Result<Teacher> {
        let objects = if let Objects::Name(objects) = &self.objects { Some(objects) } else { None };
        let start = || Teacher::start(self.scene.as_ref(), objects, self.background.clone());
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
            memory.tracker.opinions().for_each(|opinion| opinion.outdate(objects.labels()));
        }
    }

    /// The result for each frame of `source`, until it ends.
    pub fn run(self, source: Box<dyn Source>) -> Results {
        Results {
            pipeline: self,
            health: Health::new(source.vitals()),
            source,
            ahead: VecDeque::new(),
        }
    }

    /// The result for the next frame.
    pub fn recognise(&mut self, frame: impl Into<Arc<Frame>>) -> Result<Recognition> {
        let frame: Arc<Frame> = frame.into();
        let start = frame.received.unwrap_or_else(Instant::now);
        self.take_changes();
        let Self { scene, objects, finder, check, memory, background, .. } = self;
        if !self.tracking {
            *memory = Memory::default();
        }
        let (glance, gap) = (Glance::at(&frame), memory.clock.advance(frame.stamp_ns));
        let continuous = memory.glance.as_ref().is_some_and(|last| glance.follows(last, gap));
        let (index, time_ns) = (self.next_index, memory.clock.now_ns());
        let pace = if frame.received.is_some() { Pace::Live(background) } else { Pace::Replay };
        let now = Moment { frame, index, time_ns, continuous, faint: glance.faint, pace };
        memory.glance = None;

        let Memory { scene: opinion, tracker, .. } = memory;
        let mut name_scene =
            || scene.as_ref().map(|scene| name_scene(scene, opinion, &now)).transpose();
        let mut follow_objects = || follow_objects(objects, finder, check, tracker, &now);
        let (scene, objects) = if continuous {
            (name_scene(), follow_objects())
        } else {
            rayon::join(name_scene, follow_objects)
        };
        let (scene, objects) = (scene?, objects?);

        (memory.glance, self.next_index) = (Some(glance), now.index + 1);
        let (index, frame, latency) = (now.index, now.frame, start.elapsed());
        let result = Recognition { index, frame, latency, scene, objects };
        self.teacher.iter().for_each(|teacher| teacher.show(&result));
        Ok(result)
    }
}

fn name_scene(classifier: &Classifier, opinion: &mut Opinion, now: &Moment) -> Result<Scene> {
    let stamp_ns = now.time_ns;
    if !now.continuous {
        *opinion = Opinion::default();
        opinion.add(classifier.classify(&now.frame.as_ref().into(), Spread::Pool)?, stamp_ns);
    }
    opinion.collect(now.index);
    if opinion.is_due(stamp_ns, SCENE_EVERY) {
        let (classifier, frame) = (classifier.clone(), now.frame.clone());
        opinion.refresh(now.index, stamp_ns, now.pace, move || {
            classifier.classify(&frame.as_ref().into(), Spread::Serial)
        });
    }
    let (prediction, label_age) = opinion.current(stamp_ns);
    Ok(Scene { prediction, label_age })
}

fn follow_objects(
    objects: &Objects,
    finder: &mut Finder,
    check: &mut Option<CalibrationCheck>,
    tracker: &mut Tracker,
    now: &Moment,
) -> Result<Few<Object>> {
    if let Objects::Ignore = objects {
        return Ok(Few::new());
    }
    let (frame, stamp_ns) = (&now.frame, now.time_ns);
    let camera = frame.camera("finding objects (which --objects none leaves out)")?;
    let mut found = finder.find(frame.depth(), &camera);
    if let Some(check) = check
        && !check.check(frame, camera, finder, found.len())?
    {
        found.clear();
    }
    let looks: Few<_> = found.iter().map(|found| Look::of(found, frame)).collect();
    let tracks = tracker.update(&looks, stamp_ns, now.continuous);
    if let Objects::Name(classifier) = objects {
        name_objects(classifier, &found, tracks, now)?;
    }
    let object = |(found, track): (Found, &mut Track)| {
        let (prediction, label_age) = track.opinion.current(stamp_ns);
        Object { id: track.id, prediction, label_age, found }
    };
    Ok(found.into_iter().zip(tracks).map(object).collect())
}

/// Classifies at once what is new or changed, and starts a refresh of one steady object.
fn name_objects(
    classifier: &Classifier,
    found: &[Found],
    tracks: &mut [Track],
    now: &Moment,
) -> Result<()> {
    let stamp_ns = now.time_ns;
    let classify = |classifier: &Classifier, frame: &Frame, found: &Found, spread| {
        classifier.classify(&Subject::new(frame, found.rect, Some(&found.mask))?, spread)
    };
    let is_steady = |track: &Track| {
        now.continuous
            && track.followed
            && track.opinion.votes() > 0
            && track.look.unlikeness(&track.classified_as) < CHANGED
    };
    let (mut steady, mut urgent): (Few<_>, Few<_>) =
        found.iter().zip(tracks).partition(|(_, track)| is_steady(track));

    let spread =
        if urgent.len() < rayon::current_num_threads() { Spread::Pool } else { Spread::Serial };
    urgent.par_iter_mut().try_for_each(|(found, track)| {
        let prediction = classify(classifier, &now.frame, found, spread)?;
        // Across a break, a sure answer that differs means another object, not a slip.
        let differs = prediction.confidence >= SURE
            && prediction.label != track.opinion.current(stamp_ns).0.label;
        if now.faint || (differs && !now.continuous) {
            track.opinion = Opinion::default();
        }
        track.classified_as = track.look;
        track.opinion.add(prediction, stamp_ns);
        Ok::<_, Error>(())
    })?;

    steady.iter_mut().for_each(|(_, track)| track.opinion.collect(now.index));
    let is_due = |opinion: &Opinion| {
        opinion.is_due(
            stamp_ns,
            if opinion.votes() < YOUNG_VOTES { YOUNG_OBJECT_EVERY } else { OBJECT_EVERY },
        )
    };
    let due = steady.into_iter().filter(|(_, track)| is_due(&track.opinion));
    if let Some((found, track)) = due.max_by_key(|(_, track)| track.opinion.need(stamp_ns)) {
        let (classifier, frame, found) = (classifier.clone(), now.frame.clone(), found.clone());
        track.classified_as = track.look;
        track.opinion.refresh(now.index, stamp_ns, now.pace, move || {
            classify(&classifier, &frame, &found, Spread::Serial)
        });
    }
    Ok(())
}

/// The iterator that [`Pipeline::run`] gives.
pub struct Results {
    pipeline: Pipeline,
    source: Box<dyn Source>,
    /// What the source has given before its turn.
    ahead: VecDeque<Result<Frame>>,
    health: Health,
}

impl Results {
    /// A handle on how the run is going, for any thread.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// The pipeline, to go on with other frames.
    pub fn pipeline(&mut self) -> &mut Pipeline {
        &mut self.pipeline
    }

    /// Whether a later frame shows that the calibration is right after all.
    fn is_confirmed_ahead(&mut self) -> bool {
        let Pipeline { check: Some(check), finder, .. } = &mut self.pipeline else { return false };
        while self.ahead.len() < FRAMES_TO_CONFIRM && !self.health.is_live() {
            let Some(frame) = self.source.next_frame().transpose() else { break };
            let is_confirmed = frame.as_ref().is_ok_and(|frame| check.confirm(frame, finder));
            self.ahead.push_back(frame);
            if is_confirmed {
                return true;
            }
        }
        false
    }
}

impl Iterator for Results {
    type Item = Result<Recognition>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = || self.health.awaiting(|| self.source.next_frame()).transpose();
        let frame = self.ahead.pop_front().or_else(next);
        self.health.set_dropped(self.source.dropped());
        let Some(frame) = frame else {
            self.health.end();
            return self.pipeline.check.as_mut()?.take_doubt().map(Err);
        };
        let result =
            frame.map(Arc::new).and_then(|frame| match self.pipeline.recognise(frame.clone()) {
                Err(Error::Miscalibrated { .. }) if self.is_confirmed_ahead() => {
                    self.pipeline.recognise(frame)
                }
                result => result,
            });
        Some(result.inspect(|result| self.health.count(result.latency)))
    }
}

impl Drop for Results {
    fn drop(&mut self) {
        self.health.end();
    }
}
