//! The flags of the viewer.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use fathom::output::{Viewer, ViewerAddress};
use fathom::runtime::{Health, Teacher};
use fathom::source::Stop;
use fathom::{Frame, Pipeline};

use crate::config::Settings;

const PORT: u16 = 8642;

#[derive(Args)]
pub struct ViewArgs {
    /// Watch and teach in a browser [default: 127.0.0.1:8642]; other addresses get a token
    #[arg(long, value_name = "[IP:]PORT", num_args = 0..=1, default_missing_value = "127.0.0.1", value_parser = address)]
    view: Option<SocketAddr>,
    /// Take the viewer's token from this file [default: a new one for each run]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

impl ViewArgs {
    pub fn bind(&self, settings: &Settings) -> fathom::Result<Option<ViewerAddress>> {
        let Some(address) = self.view.or(settings.view) else { return Ok(None) };
        let file = self.token_file.as_ref().or(settings.token_file.as_ref());
        let token = file.map(|file| fathom::files::read_text(file)).transpose()?;
        ViewerAddress::bind(address, token.as_deref().map(str::trim)).map(Some)
    }
}

pub fn serve(address: ViewerAddress, health: Health, teacher: Teacher) -> fathom::Result<Viewer> {
    log::info!("the viewer is at {}", address.url());
    address.serve(health, teacher)
}

/// Keeps the last frame of a source that has ended on show, and teachable, until `stop`.
pub fn hold(
    viewer: &Viewer,
    pipeline: &mut Pipeline,
    last: &Frame,
    stop: &Stop,
) -> fathom::Result<()> {
    const EVERY: Duration = Duration::from_millis(100);
    if stop.is_requested() {
        return Ok(());
    }
    log::info!("the source has ended; its last frame stays in the viewer until Ctrl-C");
    let mut frame = last.clone();
    frame.received = None;
    while stop.sleep_until(Instant::now() + EVERY) {
        frame.stamp_ns = frame.stamp_ns.saturating_add(EVERY.as_nanos() as u64);
        viewer.publish(&pipeline.recognise(frame.clone())?);
    }
    Ok(())
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.replacen("localhost", "127.0.0.1", 1);
    let port =
        text.trim_start_matches(':').parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let ip = text.parse().map(|ip| SocketAddr::new(ip, PORT));
    let problem =
        "give a port, an IP address, or both, such as 0.0.0.0:8642; SOURCE goes before --view";
    text.parse().ok().or(port.ok()).or(ip.ok()).ok_or_else(|| problem.into())
}
