//! `fathom teach`, `fathom forget` and `fathom restore`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fathom::frame::{Rect, StreamClock};
use fathom::source::SourceName;
use fathom::teach::{
    DEFAULT_VIEWS, Lesson, MAX_VIEWS, Pick, RESTORABLE_DAYS, Sitting, TaughtFolder,
};
use fathom::{Objects, Pipeline, Progress};

use crate::Failure;
use crate::config::Settings;
use crate::console::{Bar, print};
use crate::run::{FinderArgs, numbers};
use crate::watch::{SourceArgs, stop_on_signals};

/// How long an endless source is looked at.
const SECONDS: f64 = 5.0;

/// Add views of the object in front of the camera, or of a place, to a taught folder
#[derive(Args)]
#[command(after_help = "Examples:
  fathom teach mug realsense --into my-objects/          # turn it, or walk round it
  fathom teach bowl walk.bag --into my-objects/ --box 59,200,145,268
  fathom teach lab realsense --into my-places/ --place")]
pub struct Teach {
    /// Its name
    label: String,
    #[command(flatten)]
    source: SourceArgs,
    /// The taught folder; it is made if need be
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// Which of several objects, as its box in the first frame
    #[arg(long = "box", value_name = "X0,Y0,X1,Y1", value_parser = rect, allow_hyphen_values = true)]
    rect: Option<Rect>,
    /// Teach the whole view as a place, for `run --scene DIR`
    #[arg(long, conflicts_with = "rect")]
    place: bool,
    /// The most views to keep; those that differ most are kept
    #[arg(long, value_name = "N", default_value_t = DEFAULT_VIEWS as u16,
          value_parser = clap::value_parser!(u16).range(1..=MAX_VIEWS as i64))]
    views: u16,
    /// How long to look [default: 5 at a camera, and all of a file]
    #[arg(long, value_name = "S")]
    seconds: Option<f64>,
    #[command(flatten)]
    finder: FinderArgs,
}

impl Teach {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let pick = if self.place { Pick::Place } else { self.rect.map_or(Pick::Front, Pick::Box) };
        let folder = TaughtFolder::new(&self.into);
        folder.check(&self.label, pick.target())?;
        let stop = stop_on_signals()?;
        let mut sitting = Sitting::new(pick, self.views.into());
        let (source, threads) = (self.source.name(settings)?, settings.threads());
        let endless = !matches!(source, SourceName::Path(_));
        let images = source.path().filter(|_| !endless && source.recording().is_none());
        let add =
            |path| sitting.add_crops(path, settings.calibration, settings.frame_limit(), threads);
        if !images.map_or(Ok(false), add)? {
            let seconds =
                self.seconds.or((endless && settings.frames.is_none()).then_some(SECONDS));
            let objects = if self.place { Objects::Ignore } else { Objects::Find };
            let pipeline = Pipeline::new(None, objects)?.with_finder(self.finder.over(settings))?;
            let pipeline = pipeline.with_workers(settings.workers.clone());
            let pipeline = pipeline.with_calibration_check(!settings.trust_calibration);
            let results = pipeline.run(self.source.open(settings, &stop)?);
            let (bar, mut clock, mut so_far) = (Bar, StreamClock::default(), Duration::ZERO);
            bar.begin(if endless { "show it from all sides" } else { "choosing views" }, 0);
            for result in results.take(settings.frame_limit()).take_while(|_| !stop.is_requested())
            {
                let result = result?;
                sitting.add(&result)?;
                bar.step();
                so_far += clock.advance(result.frame.stamp_ns).unwrap_or_default();
                if seconds.is_some_and(|seconds| so_far.as_secs_f64() >= seconds) {
                    break;
                }
            }
        }
        if stop.is_requested() {
            return Err("stopped early, so nothing was taught".into());
        }
        let lesson = folder.add_on(threads, &self.label, pick.target(), &sitting.finish()?)?;
        acknowledge("taught", &lesson, settings)
    }
}

/// Take a label and its views out of a taught folder; `restore` brings them back
#[derive(Args)]
#[command(after_help = "Example:\n  fathom forget mug --from my-objects/")]
pub struct Forget {
    /// The name that it was taught under
    label: String,
    /// The taught folder
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
}

impl Forget {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let lesson = TaughtFolder::new(&self.from).forget(&self.label)?;
        let kept = self.from.join(".forgotten");
        log::info!(
            "it is kept in {} for {RESTORABLE_DAYS} days, and `fathom restore` brings it back",
            kept.display()
        );
        acknowledge("forgot", &lesson, settings)
    }
}

/// Bring back a label that was forgotten, or list those that can be
#[derive(Args)]
#[command(after_help = "Examples:
  fathom restore mug --into my-objects/
  fathom restore --into my-objects/      # list them")]
pub struct Restore {
    /// The name that it was taught under
    label: Option<String>,
    /// The taught folder
    #[arg(long, alias = "from", value_name = "DIR")]
    into: PathBuf,
    /// Which of the times that it was forgotten, from the list [default: the last]
    #[arg(long, requires = "label")]
    id: Option<String>,
}

impl Restore {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let folder = TaughtFolder::new(&self.into);
        if let Some(label) = &self.label {
            return acknowledge("restored", &folder.restore(label, self.id.as_deref())?, settings);
        }
        self.into.read_dir().map_err(fathom::Error::io("open", &self.into))?;
        let all = folder.forgotten();
        if all.is_empty() {
            log::info!("{} has nothing to restore", self.into.display());
        }
        for forgotten in all {
            let (mut line, views) = (serde_json::json!(forgotten), forgotten.views());
            line["views"] = views.into();
            let text = format!("{}  {}", forgotten.id, counted(&forgotten.label, views));
            print(if settings.json { line.to_string() } else { text })?;
        }
        Ok(())
    }
}

fn counted(label: &str, views: usize) -> String {
    format!("{}: {views} view{}", fathom::output::plain(label), if views == 1 { "" } else { "s" })
}

fn acknowledge(done: &str, lesson: &Lesson, settings: &Settings) -> Result<(), Failure> {
    let line = format!("{done} {}", counted(&lesson.label, lesson.views));
    Ok(print(if settings.json { serde_json::to_string(lesson)? } else { line })?)
}

/// Reads `x0,y0,x1,y1`, bare or in the brackets that `run --json` prints.
fn rect(text: &str) -> Result<Rect, String> {
    let corners = numbers::<4>(text.trim().trim_matches(['[', ']']))?;
    let [x0, y0, x1, y1] = corners.map(|side| side.round() as usize);
    let rect = Rect { x0, y0, x1, y1 };
    let problem = "give the top left corner and then the bottom right, not a width and height";
    (rect.area() > 0).then_some(rect).ok_or_else(|| problem.into())
}
