//! A pure state machine that makes every failover decision for a replicated service.
