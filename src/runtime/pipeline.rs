//! One frame's way from its source to a result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::{Object, Recognition};
use crate::engine::Spread;
use crate::frame::{Frame, Subject};
use crate::geometry::{Finder, FinderSettings, Found, MAX_OBJECTS};
use crate::learn::Classifier;
use crate::source::Source;
use crate::{Prediction, Result};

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

/// Recognises the scene and the objects in frames.
pub struct Pipeline {
    scene: Option<Classifier>,
    objects: Objects,
    finder: Finder,
    next_index: u64,
}

impl Pipeline {
    /// A pipeline with default settings.
    pub fn new(scene: Option<Classifier>, objects: Objects) -> Result<Self> {
        Ok(Self { scene, objects, finder: Finder::new(FinderSettings::default())?, next_index: 0 })
    }

    /// Sets the working range and the up direction.
    pub fn with_finder(self, settings: FinderSettings) -> Result<Self> {
        Ok(Self { finder: Finder::new(settings)?, ..self })
    }

    /// The result for each frame of `source`, until it ends.
    pub fn run(self, source: Box<dyn Source>) -> Results {
        Results { pipeline: self, source }
    }

    /// The result for the next frame.
    pub fn recognise(&mut self, frame: impl Into<Arc<Frame>>) -> Result<Recognition> {
        let (start, frame) = (Instant::now(), frame.into());
        let Self { scene, objects, finder, .. } = self;
        let (scene, objects) = rayon::join(
            || scene.as_ref().map(|scene| scene.classify(&frame.as_ref().into(), Spread::Pool)),
            || find_and_name(finder, objects, &frame),
        );
        let (scene, objects, index) = (scene.transpose()?, objects?, self.next_index);
        self.next_index += 1;
        Ok(Recognition { index, frame, latency: start.elapsed(), scene, objects })
    }
}

fn find_and_name(
    finder: &mut Finder,
    objects: &Objects,
    frame: &Frame,
) -> Result<heapless::Vec<Object, MAX_OBJECTS>> {
    if let Objects::Ignore = objects {
        return Ok(heapless::Vec::new());
    }
    let found = finder
        .find(frame.depth(), &frame.camera("finding objects (which --objects none leaves out)")?);
    let spread =
        if found.len() < rayon::current_num_threads() { Spread::Pool } else { Spread::Serial };
    let name = |found: &Found| match objects {
        Objects::Name(names) => {
            names.classify(&Subject::new(frame, found.rect, Some(&found.mask))?, spread)
        }
        _ => Ok(Prediction::default()),
    };
    let predictions: Vec<_> = found.par_iter().map(name).collect::<Result<_>>()?;
    let object =
        |(id, (found, prediction))| Object { id, prediction, label_age: Duration::ZERO, found };
    Ok((0..).zip(found.into_iter().zip(predictions)).map(object).collect())
}

/// The iterator that [`Pipeline::run`] gives.
pub struct Results {
    pipeline: Pipeline,
    source: Box<dyn Source>,
}

impl Iterator for Results {
    type Item = Result<Recognition>;

    fn next(&mut self) -> Option<Self::Item> {
        let frame = self.source.next_frame().transpose()?;
        Some(frame.and_then(|frame| self.pipeline.recognise(frame)))
    }
}
