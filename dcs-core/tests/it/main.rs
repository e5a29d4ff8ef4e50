//! Tests of the lock machine, `Election` and the conformance suite. None needs a server.

mod backend;
mod broken;
mod election;
mod input;
mod machine;
mod memory;
