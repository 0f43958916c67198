//! Write Poolwright plans, layouts, guards and flavours in Rust.
//!
//! A plugin is a type that holds its settings. Its JSON Schema is derived, and its doc comment is
//! its summary. Implement the trait of a world, and export it with that world's macro.
//!
//! | World | Trait | Macro |
//! |---|---|---|
//! | What the cluster is | [`Plan`] | [`export_plan!`] |
//! | Where machines go | [`Layout`] | [`export_layout!`] |
//! | What is allowed | [`Guard`] | [`export_guard!`] |
//! | How a machine becomes a node | [`Flavour`] | [`export_flavour!`] |
//! | What is added to any flavour | [`Extension`] | [`export_extension!`] |
//!
//! The modules [`plan`], [`layout`], [`guard`] and [`flavour`] each start with an example. One crate
//! may export one plugin of each world. An extension uses [`flavour`] too.

pub mod address;
pub mod call;
#[doc(hidden)]
pub mod export;
pub mod flavour;
pub mod guard;
pub mod kubernetes;
pub mod layout;
pub mod linux;
pub mod log;
pub mod plan;
mod size;
pub mod testing;
mod tree;
mod worlds;

pub use poolwright_wit::common::Problem;
pub use poolwright_wit::{
    CONTROL_PLANE, KUBECONFIG, KUBERNETES, SNAPSHOT, WORKER, bootstrap, common, placing, steps,
};
pub use poolwright_wit::{devices, facts};
pub use size::Size;
pub use tree::Tree;
pub use worlds::{Answer, Extension, Flavour, Guard, Layout, Plan, Settings, parse_settings};
pub use {ipnet, serde_json};

/// The contract's types for guards. Its `finding` is [`guard::DetailedFinding`] here.
pub mod guarding {
    pub use poolwright_wit::guarding::{Change, PlannedMachine, Review, Severity};
    pub use poolwright_wit::guarding::{Inventory, Json, Labels};

    pub use crate::guard::Finding;
}

/// The value of the label `key`.
pub fn label<'a>(labels: &'a [(String, String)], key: &str) -> Option<&'a str> {
    labels.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}
