//! Tests with real processes and sockets.

mod agent;
mod guard;
mod watchdog;
