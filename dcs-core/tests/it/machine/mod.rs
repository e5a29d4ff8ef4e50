//! Scenarios for the pure lock machine. The `ttl` is 10 s unless a test says otherwise.

mod candidate;
mod holder;
mod late_replies;
mod script;
mod tampering;
