//! Steps that the flavours for SSH-managed Linux machines share.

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

/// The port on which control planes serve the API.
pub const API_PORT: u16 = 6443;
