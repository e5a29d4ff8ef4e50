//! Tests with real processes and sockets.

mod guard;
mod watchdog;
