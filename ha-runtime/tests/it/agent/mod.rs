//! Whole agents on the in-memory store, with a toy service, over real HTTP on loopback.

mod access;
mod driver;
mod fencing;
mod fixture;
mod health;
mod hostile;
mod limits;
mod operations;
mod service;
