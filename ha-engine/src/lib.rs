#![doc = include_str!("../README.md")]

mod activity;
pub mod budget;
pub mod eligibility;
mod engine;
mod log;
mod peer;
mod protocol;
pub mod records;
mod rejoin;
mod service;
mod settings;
pub mod spelling;
mod stamp;
mod status;
mod sync_set;
mod tags;
mod timing;

pub use activity::{Activity, Ailment, Demotion, Obstacle};
pub use engine::Engine;
pub use log::{Entry, Fork, Hex, Landmark, LogEnd, Position, Timeline};
pub use peer::{Answer, Caution, PromiseRefusal, Question, Standing, Unfit};
pub use protocol::{Command, CommandError, Effect, Id, Input, Setup};
pub use rejoin::{Divergence, Lineage, Rejoin, rejoin};
pub use service::{
    Abilities, Action, Condition, Discard, Replica, Report, Source, StopMode, SyncRule,
};
pub use settings::{Config, InvalidSetting, Settings, SyncMode};
pub use stamp::{DataId, MalformedStamp, Stamp};
pub use status::{Status, explain};
pub use tags::Tags;

/// A member's name.
pub type Name = std::sync::Arc<str>;

/// The fields of a JSON object that the engine carries but does not read.
pub type Fields = serde_json::Map<String, serde_json::Value>;
