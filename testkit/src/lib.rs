//! Starts real servers and injects faults for tests and benchmarks.

mod certs;
pub mod consul;
pub mod contenders;
pub mod elections;
pub mod etcd;
mod frozen_thread;
pub mod http;
pub mod kubernetes;
pub mod network;
pub mod outages;
mod ports;
pub mod postgres;
mod process;
mod programs;
mod proxy;
mod store;
mod wait;
pub mod zookeeper;

pub use certs::{Certs, Identity};
pub use frozen_thread::FrozenThread;
pub use ports::{free_addr, free_port};
pub use process::{Host, Launch, Process};
pub use programs::{output, program, tools_dir};
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use store::{Store, StoreKind};
pub use wait::{PATIENCE, eventually, wait_until};
