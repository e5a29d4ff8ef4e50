//! Who holds a lock, and in which term.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A fencing token: greater than that of every earlier term of the same lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(pub u64);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A random value that tells apart two processes with one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nonce(pub u64);

impl Nonce {
    /// A nonce that no other process has.
    #[cfg(feature = "runtime")]
    pub fn random() -> Self {
        use std::hash::{BuildHasher, RandomState};
        // The standard library keys each `RandomState` from the operating system's entropy.
        Self(RandomState::new().hash_one(std::process::id()))
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

// Stored as text, because many JSON readers round integers above 2^53.
impl Serialize for Nonce {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Nonce {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hex = String::deserialize(deserializer)?;
        u64::from_str_radix(&hex, 16).map(Self).map_err(serde::de::Error::custom)
    }
}

/// The identity under which a process holds a lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// The name that others see.
    #[serde(rename = "holder")]
    pub name: Arc<str>,
    /// Unique to the process, or to the guard that outlives it.
    pub nonce: Nonce,
}

impl Holder {
    /// The process `nonce` of the member `name`.
    pub fn new(name: impl Into<Arc<str>>, nonce: Nonce) -> Self {
        Self { name: name.into(), nonce }
    }
}
