//! Starts real servers and injects faults for tests and benchmarks.
