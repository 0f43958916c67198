//! The provider alone, against the simulated site.
#![allow(clippy::unwrap_used)]

mod access;
mod guests;
mod images;
mod interruptions;
mod migration;
mod rig;
mod templates;
