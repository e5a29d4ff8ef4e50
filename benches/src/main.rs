//! Benchmarks beside the peers, and the fault soak.

fn main() {}
