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
//!
//! The modules [`plan`], [`layout`], [`guard`] and [`flavour`] each start with an example. One crate
//! may export one plugin of each world.

pub mod address;
pub mod call;
#[doc(hidden)]
pub mod export;
pub mod flavour;
pub mod guard;
pub mod kubernetes;
pub mod layout;
pub mod log;
pub mod plan;
mod size;
pub mod testing;
mod tree;
mod worlds;

pub use poolwright_wit::common::Problem;
pub use poolwright_wit::devices;
pub use poolwright_wit::{
    CONTROL_PLANE, KUBECONFIG, KUBERNETES, SNAPSHOT, WORKER, bootstrap, common, guarding, placing,
    steps,
};
pub use size::Size;
pub use tree::Tree;
pub use worlds::{Answer, Flavour, Guard, Layout, Plan, Settings, parse_settings};
pub use {ipnet, serde_json};

/// The value of the label `key`.
pub fn label<'a>(labels: &'a [(String, String)], key: &str) -> Option<&'a str> {
    labels.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}
