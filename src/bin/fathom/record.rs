//! `fathom record`.

use std::path::PathBuf;

use clap::Args;
use fathom::files::OutputKind;
use fathom::output::Recorder;

use crate::Failure;
use crate::config::Settings;
use crate::output_files::output_files;
use crate::watch::{SourceArgs, stop_on_signals};

/// Record a source to MCAP, losslessly, as standard ROS 2 messages
#[derive(Args)]
#[command(after_help = "Examples:
  fathom record realsense -o kitchen.mcap
  fathom record cut.bag -o whole.mcap")]
pub struct Record {
    #[command(flatten)]
    source: SourceArgs,
    /// The recording to write
    #[arg(short, long, value_name = "FILE.mcap")]
    output: PathBuf,
}

impl Record {
    pub fn execute(self, settings: &Settings) -> Result<(), Failure> {
        let input = self.source.name(settings)?.path();
        output_files(settings).protect(input).claim(&self.output, OutputKind::RECORDING)?;
        let stop = stop_on_signals()?;
        let mut source = self.source.open(settings, &stop)?;
        let mut frames = std::iter::from_fn(|| source.next_frame().transpose())
            .take(settings.frame_limit())
            .peekable();
        // A source that fails at once leaves no empty recording in the way.
        frames.next_if(Result::is_err).transpose()?;
        let (mut recorder, mut outcome) = (Recorder::create(&self.output)?, Ok(()));
        for frame in frames {
            outcome = frame.map(|frame| recorder.add_frame(frame.into()));
            if outcome.is_err() || stop.is_requested() || recorder.has_failed() {
                break;
            }
        }
        log::info!("wrote {} frames to {}", recorder.finish()?, self.output.display());
        Ok(outcome?)
    }
}
