//! Fetching one large file over a poor link: with time-outs, retries, and from where it broke off.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::files;
use crate::model::MAX_MODEL_BYTES;

/// How long a server may be silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` gives other seconds.
const SILENCE: Duration = Duration::from_secs(30);
const CONNECT: Duration = Duration::from_secs(15);
/// The wait after each try in a row that brings nothing new. They are few and short, so that a
/// machine with no network hears so soon.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// The longest `Retry-After` that is waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const REPORT_EVERY: Duration = Duration::from_secs(3);
const PROXY_VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

/// Why a file did not come.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the server answers 404, not found")]
    NotFound,
    #[error("the server answers {0}; set HF_TOKEN to a token that may read this model")]
    Denied(u16),
    #[error("the server answers {status}")]
    Status { status: u16, retry_after: Option<Duration> },
    #[error("the server cannot resume it")]
    NotResumed,
    #[error("what came does not have the SHA-256 {0}")]
    Wrong(String),
    #[error("it is over the limit of {} MiB", MAX_MODEL_BYTES >> 20)]
    TooLarge,
    #[error("{0} is not the address of an HTTP or SOCKS proxy")]
    Proxy(&'static str),
    #[error("HF_HUB_OFFLINE is set")]
    Offline,
    #[error(transparent)]
    Network(#[from] ureq::Error),
}

impl Failure {
    /// The least wait before another try, if one could succeed.
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { status: 408 | 429 | 500.., retry_after } => {
                Some(retry_after.unwrap_or_default().min(LONGEST_PAUSE))
            }
            Self::Network(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => None,
            Self::Network(_) | Self::NotResumed => Some(Duration::ZERO),
            _ => None,
        }
    }
}

/// One file on its way.
pub(super) struct Download<'a> {
    sha256: &'a str,
    /// The parts of the file that are wanted, unless all of it is.
    part: &'a [Range<u64>],
    bytes: Vec<u8>,
    /// A copy of `bytes` on disk, from which a later run carries on.
    partial: PathBuf,
}

impl<'a> Download<'a> {
    pub fn resume(partial: PathBuf, sha256: &'a str, part: &'a [Range<u64>]) -> Self {
        let bytes = files::read(&partial, MAX_MODEL_BYTES).unwrap_or_default();
        Self { sha256, part, bytes, partial }
    }

    /// The whole file or its parts, which must have the SHA-256 that was asked for.
    pub fn fetch(&mut self, url: &str) -> Result<Vec<u8>, Failure> {
        let (agent, mut pauses, mut furthest) = (agent()?, PAUSES.iter(), self.bytes.len());
        // Bytes from an earlier try may be the wrong ones, which earns one fresh start.
        let mut may_start_afresh = true;
        loop {
            let is_resumed = !self.bytes.is_empty();
            let failure = match self.receive(&agent, url) {
                Ok(()) => {
                    let bytes = self.take();
                    if files::sha256(&bytes).eq_ignore_ascii_case(self.sha256) {
                        return Ok(bytes);
                    } else if is_resumed && std::mem::take(&mut may_start_afresh) {
                        furthest = 0;
                        continue;
                    }
                    Failure::Wrong(self.sha256.into())
                }
                Err(failure) => failure,
            };
            if self.bytes.len() > furthest {
                (furthest, pauses) = (self.bytes.len(), PAUSES.iter());
            }
            let Some((least, &pause)) = failure.retry_after().zip(pauses.next()) else {
                return Err(failure);
            };
            log::info!("{failure}; trying again");
            std::thread::sleep(pause.max(least));
        }
    }

    /// Asks for what is missing, and keeps what comes.
    fn receive(&mut self, agent: &Agent, url: &str) -> Result<(), Failure> {
        if self.part.is_empty() {
            return self.receive_range(agent, url, self.bytes.len() as u64, None);
        }
        let mut before = 0;
        for range in self.part {
            let start = range.start
                + (self.bytes.len() as u64).checked_sub(before).ok_or(Failure::NotResumed)?;
            if start < range.end {
                self.receive_range(agent, url, start, Some(range.end))?;
            }
            before += range.end - range.start;
        }
        Ok(())
    }

    fn receive_range(
        &mut self,
        agent: &Agent,
        url: &str,
        had: u64,
        end: Option<u64>,
    ) -> Result<(), Failure> {
        let mut request = agent.get(url);
        if let Some(token) = variable("HF_TOKEN") {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if had > 0 || end.is_some() {
            let last = end.map(|end| (end - 1).to_string()).unwrap_or_default();
            request = request.header("range", format!("bytes={had}-{last}"));
        }
        let response = request.call()?;
        let range = header(&response, "content-range").unwrap_or_default();
        let mut unwanted = 0;
        match response.status().as_u16() {
            200 if end.is_some() => unwanted = had,
            200 => drop(self.take()),
            206 if range.starts_with(&format!("bytes {had}-")) => {}
            206 => return (self.take(), Err(Failure::NotResumed)).1,
            // There is nothing after what is here, so it is whole or wrong.
            416 if had > 0 => return Ok(()),
            404 => return Err(Failure::NotFound),
            status @ (401 | 403) => return Err(Failure::Denied(status)),
            status => {
                let seconds = header(&response, "retry-after").and_then(|text| text.parse().ok());
                return Err(Failure::Status {
                    status,
                    retry_after: seconds.map(Duration::from_secs),
                });
            }
        }
        if self.part.is_empty() || had == 0 {
            log::info!("downloading {url}");
        }
        let length = end.map(|end| end - had).or(response.body().content_length());
        let mut body = response.into_body().into_reader();
        io::copy(&mut body.by_ref().take(unwanted), &mut io::sink()).map_err(ureq::Error::from)?;
        self.keep(body.take(length.unwrap_or(u64::MAX)), length)
    }

    fn keep(&mut self, mut body: impl Read, length: Option<u64>) -> Result<(), Failure> {
        let total = length.map(|length| {
            format!(" of {}", length.saturating_add(self.bytes.len() as u64) / 1_000_000)
        });
        let mut reported = Instant::now();
        // With no cache to write in, the download still serves this run.
        let _ = fs::create_dir_all(files::folder_of(&self.partial));
        let partial = File::options().write(true).create(true).truncate(false).open(&self.partial);
        let (mut partial, mut chunk) = (partial.ok(), vec![0; 1 << 16]);
        loop {
            let length = body.read(&mut chunk).map_err(ureq::Error::from)?;
            let (chunk, offset) = (&chunk[..length], self.bytes.len() as u64);
            if length == 0 {
                return Ok(());
            } else if offset + length as u64 > MAX_MODEL_BYTES {
                return (self.take(), Err(Failure::TooLarge)).1;
            }
            // Two downloads at once put the same bytes at the same offsets.
            partial.take_if(|file| file.write_all_at(chunk, offset).is_err());
            self.bytes.extend_from_slice(chunk);
            if reported.elapsed() > REPORT_EVERY {
                log::info!(
                    "{}{} MB",
                    self.bytes.len() / 1_000_000,
                    total.as_deref().unwrap_or_default()
                );
                reported = Instant::now();
            }
        }
    }

    /// Gives up what has come so far.
    fn take(&mut self) -> Vec<u8> {
        let _ = fs::remove_file(&self.partial);
        std::mem::take(&mut self.bytes)
    }
}

/// An environment variable that is set, and not blank.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

#[allow(
    deprecated,
    reason = "ring cross-compiles with a plain C compiler, and a SHA-256 guards the weights"
)]
fn agent() -> Result<Agent, Failure> {
    // ureq would go round a proxy whose address it cannot read.
    if ureq::Proxy::try_from_env().is_none()
        && let Some(name) = PROXY_VARIABLES.into_iter().find(|name| variable(name).is_some())
    {
        return Err(Failure::Proxy(name));
    }
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u16>().ok());
    let silence = seconds.filter(|&s| s > 0).map_or(SILENCE, |s| Duration::from_secs(s.into()));
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build();
    let config = Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false)
        // The hub redirects to a signed address on another host, which must not see the token.
        .redirect_auth_headers(RedirectAuthHeaders::Never)
        .timeout_resolve(Some(CONNECT))
        .timeout_connect(Some(CONNECT))
        .timeout_per_read(Some(silence))
        .timeout_per_write(Some(silence));
    Ok(config.build().new_agent())
}
