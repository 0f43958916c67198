//! The k3s flavour's steps on the kube lab's machines, and the examples of both Linux flavours.
//!
//! A stand-in takes k3s's place, unless `POOLWRIGHT_K3S` names a real binary.
#![allow(clippy::unwrap_used)]

mod adoption;
mod cluster;
mod datastores;
mod examples;
#[path = "../lab/mod.rs"]
mod lab;
mod maintenance;
mod restore;
#[allow(dead_code)]
#[path = "../kube/site.rs"]
mod site;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
mod support_machine;
