//! The real binary against a real OpenStack control plane. `tests/ci/openstack` starts
//! it in a network namespace with no route out, and runs these tests there.

#![allow(clippy::unwrap_used)]

mod adoption;
mod cloud;
mod credentials;
mod day_two;
mod example;
mod getting_started;
mod logins;
mod lost_replies;
mod proxy;
mod public_cloud;
mod refusals;
mod served;
#[path = "../support/mod.rs"]
mod support;
