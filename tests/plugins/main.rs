//! Plugins as their authors and operators meet them, through the built `engine`.
#![allow(clippy::unwrap_used)]

mod authoring;
mod bad_answers;
mod commands;
mod extensions;
mod forge;
mod policies;
mod registry;
mod released;
mod runaway;
#[path = "../support/mod.rs"]
mod support;
mod trial;
mod unloadable;
mod wasi;
