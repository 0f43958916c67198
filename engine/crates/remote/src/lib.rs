//! Connections to machines: SSH, the Talos API and the Kubernetes API.

mod bastion;
mod cache;
mod checksum;
mod dialer;
mod fetcher;
mod fleet;
mod handshake;
mod kubernetes;
mod ssh;
pub mod talos;
mod unpack;
mod waiting;

pub use dialer::{Dialer, Stream};
pub use fetcher::Fetcher;
pub use fleet::Remote;
pub use kubernetes::{Credentials, reduce_kubeconfig};
pub use ssh::keys::fingerprint;
