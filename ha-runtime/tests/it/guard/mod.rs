#![cfg(target_os = "linux")]

mod adoption;
mod attachment;
mod fencing;
pub mod fixture;
mod services;
