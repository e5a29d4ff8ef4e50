//! A deterministic simulator that tries to break ha-engine.
