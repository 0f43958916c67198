//! The contract between Poolwright and its plugins, as plain Rust data.
//!
//! The host and the SDK both use these types, which are generated from the newest WIT version.

pub mod devices;
pub mod facts;
mod impls;
pub mod offers;

mod generated {
    wit_bindgen::generate!({
        path: "v0.2.0",
        world: "types",
        additional_derives: [PartialEq, Eq, serde::Serialize, serde::Deserialize],
        generate_unused_types: true,
    });
}

pub use generated::poolwright::plugin::{bootstrap, common, guarding, placing, steps};

/// The version of the WIT package that these types come from.
pub const VERSION: &str = "0.2.0";

/// The role of machines that run the Kubernetes API.
pub const CONTROL_PLANE: &str = "control-plane";
/// The role of machines that run workloads.
pub const WORKER: &str = "worker";
/// The secret that a flavour's `credentials` units capture.
pub const KUBECONFIG: &str = "kubeconfig";
/// What a flavour's `snapshot` units capture.
pub const SNAPSHOT: &str = "datastore-snapshot";
/// The component whose version the kubelet reports.
pub const KUBERNETES: &str = "kubernetes";
/// What the host puts in place of a value that may be a secret.
pub const REDACTED: &str = "«redacted»";
