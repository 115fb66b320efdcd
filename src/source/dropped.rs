//! Counting the frames that a file source passes over, and saying why.

use std::path::{Path, PathBuf};

use crate::error::Problem;

/// The most reasons that are told apart.
const MAX_REASONS: usize = 8;

/// Each reason, and how many colour images it has cost.
pub(super) struct Dropped {
    source: PathBuf,
    reasons: Vec<(Problem, u64)>,
    /// How many reasons have been logged.
    told: usize,
}

impl Dropped {
    pub fn new(source: &Path) -> Self {
        Self { source: source.into(), reasons: Vec::new(), told: 0 }
    }

    /// `reason` follows the words "colour images".
    pub fn add(&mut self, mut reason: Problem) {
        if self.reasons.len() >= MAX_REASONS
            && self.reasons.iter().all(|(known, _)| *known != reason)
        {
            reason = "that cannot be used for other reasons".into();
        }
        match self.reasons.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, count)) => *count += 1,
            None => self.reasons.push((reason, 1)),
        }
    }

    pub fn count(&self) -> u64 {
        self.reasons.iter().map(|(_, count)| count).sum()
    }

    /// The reason that has cost the most.
    pub fn commonest(&self) -> Option<&Problem> {
        self.reasons.iter().rev().max_by_key(|(_, count)| count).map(|(reason, _)| reason)
    }

    /// Logs each reason that is new, so that a long run does not keep it until the end.
    pub fn tell_news(&mut self) {
        for (reason, _) in &self.reasons[self.told..] {
            log::info!("{}: passing over colour images {reason}", self.source.display());
        }
        self.told = self.reasons.len();
    }

    /// Logs the counts.
    pub fn tell_all(&self) {
        for (reason, count) in &self.reasons {
            log::warn!("{} has {count} colour images {reason}", self.source.display());
        }
    }
}
