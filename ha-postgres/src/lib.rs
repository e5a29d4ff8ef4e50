//! Automatic failover for PostgreSQL, compatible with Patroni.
