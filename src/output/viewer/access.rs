//! Who may use the viewer: its own page, and only with the token where there is one.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use subtle::ConstantTimeEq;

use super::routes::Refusal;
use crate::error::Hint;
use crate::{Error, Result};

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=256;

pub(super) struct Access {
    token: Option<String>,
}

impl Access {
    pub fn new(address: IpAddr, token: Option<&str>) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
        if token.is_some_and(|t| !(TOKEN_LENGTHS.contains(&t.len()) && t.chars().all(is_plain))) {
            let problem = "it must be 16 to 256 letters, digits, or - . _ ~"
                .hint("try `openssl rand -hex 16`");
            return Err(Error::setting("token", problem));
        }
        let made = || (!address.is_loopback()).then(|| hex::encode(rand::random::<[u8; 16]>()));
        Ok(Self { token: token.map(String::from).or_else(made) })
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    pub fn check(&self, request: &Parts, token_in_url: Option<&str>) -> Result<(), Refusal> {
        let header = |name: &str| request.headers.get(name).map(|v| v.to_str().unwrap_or("?"));
        let host = header(HOST.as_str()).unwrap_or_default();
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest == host);
        // A link from elsewhere may open the page, but not in a frame, and nothing behind it.
        let is_link = request.uri.path() == "/" && header("sec-fetch-dest") == Some("document");
        let is_foreign = !header(ORIGIN.as_str()).is_none_or(is_own)
            || matches!(header("sec-fetch-site"), Some("cross-site" | "same-site") if !is_link);
        if is_foreign {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "only the viewer's own page may ask"));
        }
        let Some(token) = &self.token else {
            // Another site's name that has been pointed at this machine would pass for our own.
            let problem = "open the viewer as localhost, or give it a token";
            return names_loopback(host)
                .then_some(())
                .ok_or(Refusal::new(StatusCode::FORBIDDEN, problem));
        };
        let bearer = header(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer "));
        let is_right =
            bearer.or(token_in_url).unwrap_or_default().as_bytes().ct_eq(token.as_bytes());
        let problem = "open the address that fathom printed, with its ?token=";
        bool::from(is_right).then_some(()).ok_or(Refusal::new(StatusCode::UNAUTHORIZED, problem))
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_token_and_no_two_made_tokens_agree() {
        let token = |address: &str| Access::new(address.parse().unwrap(), None).unwrap().token;
        assert_eq!([token("127.0.0.1"), token("::1")], [None, None]);
        let made = ["0.0.0.0", "::", "192.0.2.1"].map(|address| token(address).unwrap());
        assert!(made[0].len() == 32 && made[0] != made[1] && made[1] != made[2]);
    }
}
