#![doc = include_str!("../README.md")]

mod batch;
mod blueprint;
mod episodes;
mod fault;
mod generate;
mod log;
mod member;
mod plan;
mod script;
mod svg;
mod tally;
mod timeline;
mod violation;
mod world;

pub use batch::{Counterexample, run_seeds};
pub use blueprint::{Blueprint, ServiceKind, StoreKind};
pub use fault::{Fault, Operation};
pub use member::{A, B, C, D, E, F, G, Member, Members};
pub use plan::{Cue, Deed, Outcome, Plan, Step, Target};
pub use script::Sim;
pub use tally::Tally;
pub use timeline::{Entry, Note, Timeline};
pub use violation::{Failure, Violation};
