//! The Proxmox VE API.

mod access;
mod agent;
mod call;
mod cloning;
mod cloud_init;
mod cluster;
mod datacenter;
mod devices;
mod edit;
mod formats;
mod ha;
mod hook;
mod host;
mod http;
mod migration;
mod options;
mod pools;
mod qemu;
mod routes;
mod schema;
mod start;
mod storage;
mod tasks;
mod work;

pub(crate) use access::Access;
pub(crate) use call::{Outcome, Refusal};
pub(crate) use cloning::CloneOrder;
pub(crate) use cluster::Statistics;
pub(crate) use datacenter::Datacenter;
pub(crate) use formats::{Drive, Properties, format_size, is_drive, numbered};
pub(crate) use ha::sid;
pub use ha::{HaEntry, HaList};
pub use http::Request;
pub(crate) use http::{Identity, serve};
pub(crate) use schema::Schema;
pub(crate) use tasks::Task;
