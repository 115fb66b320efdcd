//! Going on without the few samples of a data set that cannot be read.

use super::Dataset;
use crate::error::Problem;
use crate::{Error, ErrorKind, Result, Task};

/// At most one sample in so many is left out. More than that is a bad copy, not a bad file.
const ONE_IN: usize = 5;

impl Dataset {
    /// Reads every sample, and leaves out those that cannot be read, with a warning for each. It
    /// is an error if they are over a fifth of all, or all that a label has.
    pub fn readable(&self, task: Task) -> Result<Self> {
        task.begin("checking the images", self.samples.len());
        let try_one = |sample| (self.load(sample).err(), task.step()).0;
        let errors = task.threads.map(&self.samples, try_one);
        let mut outcomes = errors.iter();
        let readable = self.filter(|_| outcomes.next().is_some_and(Option::is_none));
        let (all, labels) = (self.samples.len(), readable.labels());
        let failed = self.samples.iter().zip(&errors);
        let failed: Vec<_> = failed.filter_map(|(s, e)| Some((&s.label, e.as_ref()?))).collect();
        let problem = match (failed.iter().find(|(label, _)| !labels.contains(label)), &failed[..])
        {
            (Some((label, error)), _) => Problem::from((*error).clone())
                .after(format!("no sample of {label:?} can be read: ")),
            (_, [(_, error), ..]) if failed.len() * ONE_IN > all => Problem::from((*error).clone())
                .after(format!("{} of its {all} samples cannot be read, such as ", failed.len())),
            _ => {
                failed.iter().for_each(|(_, error)| warn_left_out(error));
                return Ok(readable);
            }
        };
        Err(Error::dataset(&self.path, problem))
    }

    /// Runs `work` on this data set and, if a file stops it, again on the [`Self::readable`] part.
    /// A sound data set is not read an extra time.
    pub fn with_readable<T>(&self, task: Task, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        match work(self) {
            Err(error) if matches!(error.kind(), ErrorKind::Input | ErrorKind::Io) => {
                let readable = self.readable(task)?;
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
