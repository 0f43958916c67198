//! The Talos flavour and client, against a simulated Talos API, Talos's library and `talosctl`.
#![allow(clippy::unwrap_used)]

mod adoption;
mod changes;
mod client;
mod creation;
mod examples;
mod fixture;
mod library;
mod maintenance;
mod recovery;
mod simulator;
#[path = "../support/mod.rs"]
mod support;
mod talosctl;
mod versions;
