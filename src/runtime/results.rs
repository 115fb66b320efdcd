//! A pipeline joined to its source.

use std::collections::VecDeque;
use std::sync::Arc;

use super::finding::Finding;
use super::{Health, Pipeline};
use crate::source::Source;
use crate::{ErrorKind, Frame, Recognition, Result};

/// A replay whose depth unit looks wrong may show in this many more frames that it is right.
const FRAMES_TO_CONFIRM: usize = 30;

/// The iterator that [`Pipeline::run`] gives.
pub struct Results {
    pipeline: Pipeline,
    source: Box<dyn Source>,
    /// What the source has given before its turn.
    ahead: VecDeque<Result<Frame>>,
    health: Health,
}

impl Results {
    pub(super) fn new(pipeline: Pipeline, source: Box<dyn Source>) -> Self {
        Self { pipeline, health: Health::new(source.vitals()), source, ahead: VecDeque::new() }
    }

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
        let Finding { check: Some(check), depth_finder: finder, .. } = &mut self.pipeline.finding
        else {
            return false;
        };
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
            return self.pipeline.finding.check.as_mut()?.take_doubt().map(Err);
        };
        let result =
            frame.map(Arc::new).and_then(|frame| match self.pipeline.recognise(frame.clone()) {
                Err(error)
                    if error.kind() == ErrorKind::Miscalibrated && self.is_confirmed_ahead() =>
                {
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
