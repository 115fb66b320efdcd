//! What ROS's own environment variables ask of every node.

use std::fmt;
use std::sync::Once;

use crate::{Error, Result};

/// Higher domains have no UDP ports.
const MAX_DOMAIN: u16 = 232;

static WARNED: Once = Once::new();

/// Which nodes this one may talk to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reach {
    pub domain: u16,
    pub localhost_only: bool,
}

impl Reach {
    /// A request that narrows the reach is honoured or refused. One that would widen it, and cannot
    /// be met, gets a warning.
    pub fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let get = |key| variable(key).unwrap_or_default().trim().to_owned();
        let refuse = |key, why: &str| Error::setting(key, format!("{:?} {why}", get(key)));
        let domain = match get("ROS_DOMAIN_ID").as_str() {
            "" => Some(0),
            number => number.parse().ok().filter(|&domain| domain <= MAX_DOMAIN),
        };
        let domain =
            domain.ok_or_else(|| refuse("ROS_DOMAIN_ID", "is not a number from 0 to 232"))?;
        let humble = match get("ROS_LOCALHOST_ONLY").as_str() {
            "" | "0" => false,
            "1" => true,
            _ => return Err(refuse("ROS_LOCALHOST_ONLY", "is not 0 or 1")),
        };
        let range = "ROS_AUTOMATIC_DISCOVERY_RANGE";
        let jazzy = match get(range).as_str() {
            "" | "SUBNET" | "SYSTEM_DEFAULT" => false,
            "LOCALHOST" => true,
            _ => return Err(refuse(range, "is not supported").with_hint("use LOCALHOST or SUBNET")),
        };
        if get("ROS_SECURITY_ENABLE").eq_ignore_ascii_case("true") {
            return Err(refuse("ROS_SECURITY_ENABLE", "cannot be met: Fathom has no DDS security"));
        }
        WARNED.call_once(|| warn_of_unmet(&get));
        Ok(Self { domain, localhost_only: humble || jazzy })
    }
}

fn warn_of_unmet(get: &dyn Fn(&'static str) -> String) {
    for key in [
        "ROS_STATIC_PEERS",
        "ROS_DISCOVERY_SERVER",
        "CYCLONEDDS_URI",
        "FASTRTPS_DEFAULT_PROFILES_FILE",
        "FASTDDS_DEFAULT_PROFILES_FILE",
    ] {
        if !get(key).is_empty() {
            log::warn!("{key} does not apply to Fathom, which finds nodes by plain discovery");
        }
    }
    if get("RMW_IMPLEMENTATION").contains("zenoh") {
        log::warn!("Fathom speaks DDS, so nodes that use rmw_zenoh will not see it");
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let only = if self.localhost_only { ", localhost only" } else { "" };
        write!(f, "ROS 2 domain {}{only}", self.domain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrower_reach_is_honoured_or_refused() {
        for (set, expected) in [
            ("", Some((0, false))),
            ("ROS_DOMAIN_ID=232 ROS_LOCALHOST_ONLY=0", Some((232, false))),
            ("ROS_LOCALHOST_ONLY=1 ROS_AUTOMATIC_DISCOVERY_RANGE=SUBNET", Some((0, true))),
            ("ROS_LOCALHOST_ONLY=0 ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST", Some((0, true))),
            ("ROS_DOMAIN_ID=233", None),
            ("ROS_DOMAIN_ID=-1", None),
            ("ROS_LOCALHOST_ONLY=true", None),
            ("ROS_AUTOMATIC_DISCOVERY_RANGE=OFF", None),
            ("ROS_AUTOMATIC_DISCOVERY_RANGE=localhost", None),
            ("ROS_SECURITY_ENABLE=true", None),
        ] {
            let pairs = || set.split(' ').filter_map(|pair| pair.split_once('='));
            let reach = Reach::read(&|key| Some(pairs().find(|(k, _)| *k == key)?.1.into()));
            match reach {
                Ok(reach) => assert_eq!(Some((reach.domain, reach.localhost_only)), expected),
                Err(error) => {
                    assert_eq!(expected, None, "{set}");
                    assert!(pairs().any(|(key, _)| error.to_string().starts_with(key)), "{error}");
                }
            }
        }
    }
}
