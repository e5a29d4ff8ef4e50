//! Patroni's key layout, and the limits on names and values that every backend shares.
//!
//! ```
//! use dcs_core::layout::{Key, KeyPath};
//!
//! let path = KeyPath::new("/service//billing/")?;
//! assert_eq!(path.leader(), "/service/billing/leader");
//! assert_eq!(path.member("db1")?, "/service/billing/members/db1");
//! assert_eq!(path.classify("/service/billing/members/db1"), Some(Key::Member("db1")));
//! assert!(KeyPath::new("billing/../payroll").is_err());
//! # Ok::<(), dcs_core::StoreError>(())
//! ```

use std::fmt;

use crate::{RecordName, StoreError};

/// The key that names the holder, for other tools to read.
pub const LEADER: &str = "leader";
/// The key of the [`LeaseRecord`](crate::LeaseRecord).
pub const LEASE: &str = "leader.lease";
/// The folder of the members' keys.
pub const MEMBERS: &str = "members";

/// The longest member name or path segment, in bytes.
pub const MAX_NAME_BYTES: usize = 255;
/// The longest path, in bytes.
pub const MAX_PATH_BYTES: usize = 1024;
/// The largest value of a record or a member, in bytes. Every stock store takes it.
pub const MAX_VALUE_BYTES: usize = 128 * 1024;

/// What one of a path's own keys holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// Part of the lock: the leader key or the lease record.
    Lock,
    /// One of the cluster's records.
    Record(RecordName),
    /// The entry of the member with this name.
    Member(&'a str),
}

/// The checked path of a lock or cluster. No key that it builds lies outside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyPath(String);

impl KeyPath {
    /// Checks `path`. Leading, trailing and repeated slashes mean nothing, as in Patroni.
    pub fn new(path: &str) -> Result<Self, StoreError> {
        if path.len() > MAX_PATH_BYTES {
            return Err(illegal(path, format!("a path has at most {MAX_PATH_BYTES} bytes")));
        }
        let mut checked = String::new();
        for segment in path.split('/').filter(|segment| !segment.is_empty()) {
            check_segment(segment).map_err(|rule| illegal(path, rule))?;
            checked.extend(["/", segment]);
        }
        if checked.is_empty() { Err(illegal(path, EMPTY.into())) } else { Ok(Self(checked)) }
    }

    /// The path with one leading slash and no trailing one.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What every key below the path starts with, and no key of a sibling does.
    pub fn prefix(&self) -> String {
        self.key("")
    }

    /// The leader key.
    pub fn leader(&self) -> String {
        self.key(LEADER)
    }

    /// The lease record's key.
    pub fn lease(&self) -> String {
        self.key(LEASE)
    }

    /// A record's key.
    pub fn record(&self, name: RecordName) -> String {
        self.key(name.key())
    }

    /// The members' folder, with no trailing slash.
    pub fn members(&self) -> String {
        self.key(MEMBERS)
    }

    /// A member's key.
    pub fn member(&self, name: &str) -> Result<String, StoreError> {
        check_member_name(name)?;
        Ok(format!("{}/{name}", self.members()))
    }

    /// What `key` holds, if it is one of this path's own and not, say, a nested cluster's.
    ///
    /// Its leading slash may be missing, as in stores whose keys have none.
    pub fn classify<'a>(&self, key: &'a str) -> Option<Key<'a>> {
        let key = key.strip_prefix('/').unwrap_or(key);
        let below = key.strip_prefix(&self.0[1..])?.strip_prefix('/')?;
        match below.split_once('/') {
            None if below == LEADER || below == LEASE => Some(Key::Lock),
            None => RecordName::from_key(below).map(Key::Record),
            Some((MEMBERS, name)) if !name.is_empty() && !name.contains('/') => {
                Some(Key::Member(name))
            }
            Some(_) => None,
        }
    }

    /// Whether `key` is a record or a member, and so should wake the cluster's watch.
    pub fn is_cluster_key(&self, key: &str) -> bool {
        matches!(self.classify(key), Some(Key::Record(_) | Key::Member(_)))
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks the name of a member or a holder.
pub fn check_member_name(name: &str) -> Result<(), StoreError> {
    check_segment(name).map_err(|rule| illegal(name, rule))
}

/// Checks that a value is within [`MAX_VALUE_BYTES`].
pub fn check_value(value: &str) -> Result<(), StoreError> {
    match value.len() {
        size if size > MAX_VALUE_BYTES => {
            Err(StoreError::TooLarge { size, limit: MAX_VALUE_BYTES })
        }
        _ => Ok(()),
    }
}

const EMPTY: &str = "it must not be empty";

fn check_segment(segment: &str) -> Result<(), String> {
    Err(match segment {
        "" => EMPTY.into(),
        "." | ".." => "`.` and `..` are not names".into(),
        _ if segment.len() > MAX_NAME_BYTES => format!("a name has at most {MAX_NAME_BYTES} bytes"),
        _ if segment.contains('/') => "it must not contain `/`".into(),
        _ if segment.contains(char::is_control) => "it must not contain control characters".into(),
        _ => return Ok(()),
    })
}

fn illegal(name: &str, rule: String) -> StoreError {
    StoreError::IllegalName { name: name.chars().take(MAX_NAME_BYTES).collect(), rule }
}
