//! A failover among three members on the in-memory store.

fn main() {}
