//! Building blocks for a flavour whose machines run Debian or Ubuntu. `k3s` and `kubeadm` are made of them.
//!
//! | For | Start at |
//! |---|---|
//! | Kernel modules, packages, proxies and routes | [`system::System`] |
//! | An `endpoint.vip` | [`vip::KubeVip`] |
//! | An `endpoint.balancer`, and other roles outside Kubernetes | [`outside::recipe_for`] |
//! | Steps that are shell files | [`script::Script`] |

pub mod check;
pub mod diagnose;
pub mod interface;
pub mod login;
pub mod network;
pub mod outside;
pub mod preflight;
pub mod proxy;
mod routes;
pub mod script;
pub mod sources;
pub mod system;
pub mod testing;
pub mod vip;
pub mod withdraw;

pub use crate::script;

/// The port on which control planes serve the API.
pub const API_PORT: u16 = 6443;
