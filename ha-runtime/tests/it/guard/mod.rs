#![cfg(target_os = "linux")]

mod adoption;
mod attachment;
mod fencing;
mod fixture;
mod services;
