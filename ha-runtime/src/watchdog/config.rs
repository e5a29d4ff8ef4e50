//! The watchdog device's settings, and the timeout that follows from them.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use dcs_core::{Lease, Mono, Ttl};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::WatchdogError;

/// Whether to use the watchdog device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Never open it.
    Off,
    /// Use it if it works.
    Automatic,
    /// Do not lead without it.
    Required,
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "off" | "false" | "no" | "disable" | "disabled" => Ok(Self::Off),
            "automatic" | "auto" => Ok(Self::Automatic),
            "required" | "require" => Ok(Self::Required),
            _ => Err(format!("watchdog.mode is {text:?}: give off, automatic or required")),
        }
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_scalar(deserializer)
    }
}

/// YAML reads a bare `off` as a boolean, and people quote numbers.
fn parse_scalar<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: std::fmt::Display>,
{
    let text = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    text.trim().parse().map_err(de::Error::custom)
}

/// Patroni's `watchdog` section. Keys that are left out take [`automatic`](Self::automatic)'s values.
///
/// It has no `Default`, so that nothing gains the power to reset its host by omission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default = "WatchdogConfig::automatic")]
#[non_exhaustive]
pub struct WatchdogConfig {
    /// Whether to use the device.
    pub mode: Mode,
    /// Its path.
    pub device: PathBuf,
    /// The timeout is at least this many seconds shorter than the `ttl`. With -1 it is half.
    #[serde(deserialize_with = "parse_scalar")]
    pub safety_margin: i64,
}

impl WatchdogConfig {
    /// Patroni's defaults: `/dev/watchdog` if it works, with a margin of 5 s.
    pub fn automatic() -> Self {
        Self { mode: Mode::Automatic, device: "/dev/watchdog".into(), safety_margin: 5 }
    }

    /// No device.
    pub fn off() -> Self {
        Self { mode: Mode::Off, ..Self::automatic() }
    }

    /// The timeouts, in seconds, that work at this `ttl`. The device is asked for the longest.
    pub fn timeouts(&self, ttl: Ttl) -> Result<RangeInclusive<u64>, WatchdogError> {
        // A loop that turns only to renew must be often enough.
        let shortest = ttl.renew_interval().as_secs_f64().ceil() as u64;
        // And even the slowest renewal must come back in time to be followed by a feed.
        let lease = Lease { renewed_at: Mono::ZERO, ttl };
        let longest = (lease.backstop_at() - (Mono::ZERO + ttl.call_timeout())).as_secs();
        let asked = match self.safety_margin {
            -1 => Some(ttl.as_secs() / 2),
            margin => u64::try_from(margin).ok().and_then(|it| ttl.as_secs().checked_sub(it)),
        };
        match asked {
            Some(asked) if asked >= shortest => Ok(shortest..=asked.min(longest)),
            _ => Err(WatchdogError::Margin {
                margin: self.safety_margin,
                ttl,
                most: ttl.as_secs() - shortest,
            }),
        }
    }
}
