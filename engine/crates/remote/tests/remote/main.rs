#![allow(clippy::unwrap_used)]

mod charts;
mod fetching;
mod kubernetes;
mod sshd;
mod support;
