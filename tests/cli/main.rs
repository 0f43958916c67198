//! The command line, the planner and the executor, through the binary on the simulated site.

#![allow(clippy::unwrap_used)]

mod addons;
mod adoption;
mod backup;
mod certificates;
mod changes;
mod control_plane;
mod dead_host;
mod demo;
mod doctor;
mod errors;
mod evacuate;
mod failed_runs;
mod first_run;
mod flavours;
mod helm;
mod host_keys;
mod import;
mod init;
mod intent;
mod limits;
mod manual;
mod observation;
#[allow(dead_code, reason = "the provider's tests use the rest")]
#[path = "../../engine/crates/openstack/tests/provider/mock.rs"]
mod openstack_mock;
mod planning;
mod reboot;
mod reconfigure;
mod released;
mod removal;
mod restore;
mod safety;
mod saved_plans;
mod secrets;
mod sites;
mod sshd;
mod state;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod unfinished_state;
mod upgrade;
mod waiting;
