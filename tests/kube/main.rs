//! The real binary, `engine sim` and real kubeadm, on the kube lab's machines.
//! Clusters are slow to build, so each test takes one through several stages.
#![allow(clippy::unwrap_used)]

mod addons;
mod adoption;
mod bare;
mod certificates;
mod cluster;
mod company;
mod day_two;
mod first_cluster;
mod high_availability;
#[path = "../lab/mod.rs"]
mod lab;
mod maintenance;
mod plugins;
mod probe;
mod qemu;
mod readme;
mod served;
mod site;
mod watch;
