//! `fathom table`.

use std::path::PathBuf;

use clap::Args;
use fathom::dataset::{Split, Trial};
use fathom::learn::CueStudy;
use fathom::model::Recipe;

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};
use crate::protocol::summary;

/// Compare the sparse hierarchy's cues and their fusions, as in Table I of its paper
#[derive(Args)]
#[command(after_help = "Example:\n  fathom table rgbd-dataset/ --trials 10")]
pub struct Table {
    /// A data set with a split, or with a `group` for each instance
    dataset: PathBuf,
    /// The sizes, penalties and pooling; its choice of cues is not used
    #[arg(long, value_name = "NAME|FILE", default_value = "yu2012")]
    recipe: String,
    /// With no split, how many times to leave out one instance of each class
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=100))]
    trials: u16,
}

impl Table {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let (all, recipe) = (settings.dataset(&self.dataset)?, Recipe::load(&self.recipe)?);
        let all = all.readable(settings.task(&Bar))?;
        let (train, mut tasks) = (all.split(Split::Train)?, Vec::new());
        if train.samples.len() < all.samples.len() {
            tasks.push(("split", vec![Trial::new(train.clone(), all.split(Split::Test)?)]));
        } else {
            tasks.push(("categories", Trial::leave_one_instance_out(&all, self.trials.into(), 0)?));
            let videos = all
                .by_instance()
                .and_then(|by| Trial::leave_one_instance_out(&by, self.trials.into(), 0).ok());
            tasks.extend(videos.map(|trials| ("instances", trials)));
        }
        let study = CueStudy::for_table(&all, &train, &recipe, settings.task(&Bar))?;
        for ((task, trials), cues) in
            tasks.iter().flat_map(|task| CueStudy::table_rows().map(|cues| (task, cues)))
        {
            let figures = summary(&study.measure(cues, trials, settings.threads()), settings.json);
            if settings.json {
                let mut row: serde_json::Value = serde_json::from_str(&figures)?;
                (row["task"], row["cues"]) = (serde_json::json!(task), serde_json::json!(cues));
                print(row)?;
            } else {
                let names: Vec<_> = cues.iter().map(|cue| cue.name()).collect();
                print(format_args!("{task:11}{:27}{figures}", names.join(" + ")))?;
            }
        }
        Ok(())
    }
}
