//! What happened in a run, in order.

use std::fmt;
use std::time::Duration;

use ha_engine::Activity;

use crate::{Fault, Member, Operation};

/// What happened in a run. `Display` prints one line for each entry.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Timeline {
    /// The entries, oldest first.
    pub entries: Vec<Entry>,
}

/// One line of a [`Timeline`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// When, from the start of the run.
    pub at: Duration,
    /// Whom it concerns, if one member.
    pub member: Option<Member>,
    /// What happened.
    pub note: Note,
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Note {
    /// An engine says that it is now doing this.
    Activity(Activity),
    /// An agent is gone.
    AgentGone,
    /// A service began or ceased to accept writes.
    Writable(bool),
    /// A fault began.
    Fault(Fault),
    /// A fault ended.
    Healed(Fault),
    /// An operator acted.
    Operation(Operation),
    /// An action, a write to the store or the like.
    Detail(String),
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Activity(activity) => activity.fmt(f),
            Self::AgentGone => f.write_str("the agent is gone"),
            Self::Writable(true) => f.write_str("ACCEPTS WRITES"),
            Self::Writable(false) => f.write_str("NO LONGER ACCEPTS WRITES"),
            Self::Fault(fault) => write!(f, "FAULT {fault:?}"),
            Self::Healed(fault) => write!(f, "HEALED {fault:?}"),
            Self::Operation(operation) => write!(f, "OPERATOR {operation:?}"),
            Self::Detail(text) => write!(f, "    {text}"),
        }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|Entry { at, member, note }| {
            writeln!(f, "{:9.3}  {}  {note}", at.as_secs_f64(), member.map_or("-", Member::name))
        })
    }
}
