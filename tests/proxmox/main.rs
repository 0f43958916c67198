//! The binary against a simulated Proxmox site, and against `fakepve`. No machine is contacted.
#![allow(clippy::unwrap_used)]

mod capacity;
mod creation;
mod dns;
mod drift;
mod endpoints;
mod fakepve;
mod fixture;
mod ha;
mod hardware;
mod identity;
mod images;
mod init;
mod names;
mod networks;
mod pending;
mod power;
mod prerequisites;
mod privileges;
mod refusals;
mod storages;
#[path = "../support/mod.rs"]
mod support;
mod tags;
