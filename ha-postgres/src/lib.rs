//! Automatic failover for PostgreSQL, compatible with Patroni.

pub mod postgres;
