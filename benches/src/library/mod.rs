//! The lock and the stores, without PostgreSQL.

pub mod calls;
pub mod handover;
pub mod locks;
