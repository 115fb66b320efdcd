//! Going on without the few samples of a data set that cannot be read.

use rayon::prelude::*;

use super::Dataset;
use crate::{Error, Progress, Result};

/// At most one sample in so many is left out. More than that is a bad copy, not a bad file.
const ONE_IN: usize = 5;

impl Dataset {
    /// Reads every sample, and leaves out those that cannot be read, with a warning for each. It
    /// is an error if they are over a fifth of all, or all that a label has.
    pub fn readable(&self, progress: &dyn Progress) -> Result<Self> {
        progress.begin("checking the images", self.samples.len());
        let try_one = |sample| (self.load(sample).err(), progress.step()).0;
        let errors: Vec<_> = self.samples.par_iter().map(try_one).collect();
        let mut outcomes = errors.iter();
        let readable = self.filter(|_| outcomes.next().is_some_and(Option::is_none));
        let (all, labels) = (self.samples.len(), readable.labels());
        let failed = self.samples.iter().zip(&errors);
        let failed: Vec<_> = failed.filter_map(|(s, e)| Some((&s.label, e.as_ref()?))).collect();
        let problem = match (failed.iter().find(|(label, _)| !labels.contains(label)), &failed[..])
        {
            (Some((label, error)), _) => format!("no sample of {label:?} can be read: {error}"),
            (_, [(_, error), ..]) if failed.len() * ONE_IN > all => {
                format!("{} of its {all} samples cannot be read, such as {error}", failed.len())
            }
            _ => {
                failed.iter().for_each(|(_, error)| warn_left_out(error));
                return Ok(readable);
            }
        };
        Err(Error::dataset(&self.path, problem))
    }

    /// Runs `work` on this data set and, if a file stops it, again on the [`Self::readable`] part.
    /// A sound data set is not read an extra time.
    pub fn with_readable<T>(
        &self,
        progress: &dyn Progress,
        work: impl Fn(&Self) -> Result<T>,
    ) -> Result<T> {
        match work(self) {
            Err(error @ (Error::Input { .. } | Error::Io { .. })) => {
                let readable = self.readable(progress)?;
                if readable.samples.len() < self.samples.len() {
                    work(&readable)
                } else {
                    Err(error)
                }
            }
            outcome => outcome,
        }
    }
}

pub(crate) fn warn_left_out(error: &Error) {
    log::warn!("{error}; carrying on without that view");
}
