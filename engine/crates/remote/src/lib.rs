//! Connections to machines: SSH, the Talos API, the Kubernetes API and Helm; and downloads.

mod bastion;
mod cache;
mod charts;
mod checksum;
mod dialer;
mod docker;
mod fetcher;
mod fleet;
mod handshake;
pub mod helm;
mod kubernetes;
mod plugins;
mod registry;
mod ssh;
pub mod talos;
mod tcp;
mod unpack;
mod waiting;

pub use charts::local_chart;
pub use dialer::Dialer;
pub use fetcher::{Fetcher, Login};
pub use fleet::Remote;
pub use kubernetes::{Credentials, reduce_kubeconfig};
pub use plugins::PluginRegistries;
pub use ssh::keys::{check_ssh_key, fingerprint};
pub use talos::talosconfig::talos_login;
pub use tcp::Stream;
