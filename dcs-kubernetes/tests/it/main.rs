//! The backend against a real kube-apiserver, under the shipped roles.

mod conformance;
mod errors;
mod fixture;
mod harness;
mod layout;
mod outages;
mod peers;
mod sample;
mod writes;
