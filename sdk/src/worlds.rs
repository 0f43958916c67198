//! One trait for each world.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::Problem;
use crate::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use crate::common::Inventory;
use crate::guard::{DetailedFinding, Finding, Review};
use crate::placing::{LayoutRequest, Placement};

/// A result, or every reason to refuse the input.
pub type Answer<T> = Result<T, Vec<Problem>>;

/// A type that is read from JSON and has a schema. Derive `Deserialize` and `JsonSchema`.
pub trait Settings: DeserializeOwned + JsonSchema {}

impl<T: DeserializeOwned + JsonSchema> Settings for T {}

/// Reads settings that stand at `path` in the cluster document. No settings are an empty map.
pub fn parse_settings<T: DeserializeOwned>(json: &str, path: &str) -> Answer<T> {
    // Through a value, so that the message gives no place in JSON that the user never saw.
    serde_json::from_str(if matches!(json, "" | "null") { "{}" } else { json })
        .and_then(serde_json::from_value)
        .map_err(|error| vec![Problem::new(path, error.to_string())])
}

/// Says what the cluster is. `Self` holds the inputs given with `--set` and `--values`.
pub trait Plan: Settings {
    /// The name in plans and errors.
    const NAME: &'static str;

    /// Returns the cluster document. The inventory is empty when validating offline.
    fn plan(&self, inventory: &Inventory) -> Answer<serde_json::Value>;
}

/// Says where machines go. `Self` holds `layout.settings`.
pub trait Layout: Settings {
    /// The name in plans and errors.
    const NAME: &'static str;

    /// Returns every machine that should exist. A current machine that is left out leaves.
    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>>;
}

/// Says what is allowed. `Self` holds the guard's `settings`. Implement one of its two methods.
pub trait Guard: Settings {
    /// The name in plans and errors.
    const NAME: &'static str;

    /// Returns denials and warnings. One denial blocks the run.
    fn check(&self, _review: &Review) -> Answer<Vec<Finding>> {
        Err(vec![Problem::new("", "it implements neither `check` nor `check_in_detail`")])
    }

    /// The same, with paths and hints.
    fn check_in_detail(&self, review: &Review) -> Answer<Vec<DetailedFinding>> {
        Ok(self.check(review)?.into_iter().map(Into::into).collect())
    }
}

/// Says how a machine becomes a node. `Self` holds `flavour.settings`.
pub trait Flavour: Settings {
    /// The name in plans and errors.
    const NAME: &'static str;

    /// Called once per plan. `peers` holds the machines that are not workers, and is empty when
    /// validating offline.
    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint>;

    /// Called per machine. `peers` holds the machines of the roles that its own role watches.
    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe>;
}

/// Amends what any flavour says. `Self` holds the extension's `settings`.
pub trait Extension: Settings {
    /// The name in plans and errors.
    const NAME: &'static str;

    /// Follows the flavour's [`Flavour::for_cluster`]. By default it changes nothing.
    fn amend_cluster(&self, _: &Cluster, _: &[Peer], _: &mut Blueprint) -> Answer<()> {
        Ok(())
    }

    /// Follows the flavour's [`Flavour::for_machine`]. By default it changes nothing.
    fn amend_machine(&self, _: &Cluster, _: &Machine, _: &[Peer], _: &mut Recipe) -> Answer<()> {
        Ok(())
    }
}
