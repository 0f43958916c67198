//! Asks a flavour, has each extension amend its answer, and checks the result.

use std::sync::Arc;

use poolwright_model::Failure;
use poolwright_model::grants::Grants;
use poolwright_model::plugin::{Answer, Extension, Flavour, PluginError};
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::facts;
use serde_json::{Value, json};

use crate::check::{check_blueprint, check_recipe};
use crate::refusal::Refusal;

/// Each with its settings.
pub type Extensions = Vec<(Arc<dyn Extension>, Value)>;

#[derive(Clone)]
pub struct Chain {
    pub flavour: Arc<dyn Flavour>,
    pub extensions: Extensions,
}

/// The cluster as an extension with these `settings` is told of it.
pub fn for_extension(cluster: &Cluster, flavour: &str, settings: &Value) -> Cluster {
    let mut told = Cluster { settings: settings.to_string(), ..cluster.clone() };
    let settings: Value = serde_json::from_str(&cluster.settings).unwrap_or_default();
    facts::set(&mut told.extra, json!({ "flavour": { "name": flavour, "settings": settings } }));
    told
}

/// An extension may add to the values that a running cluster is built on, but not lift one.
pub fn amend_blueprint(
    extension: &dyn Extension,
    told: &Cluster,
    peers: &[Peer],
    before: &Blueprint,
) -> Answer<Blueprint> {
    let after = extension.amend_cluster(told, peers, before)?;
    let Some((key, _)) = before.fixed.iter().find(|it| !after.fixed.contains(it)) else {
        return Ok(after);
    };
    let name = &extension.description().name;
    let message = format!("the extension `{name}` changes or drops the fixed value {key:?}");
    Err(PluginError::Broke(Failure::plugin(message).help("this is a fault in the plugin")))
}

impl Chain {
    /// The flavour's.
    pub fn name(&self) -> &str {
        &self.flavour.description().name
    }

    pub fn extension_digests(&self) -> Vec<String> {
        self.extensions.iter().map(|(extension, _)| extension.digest().to_owned()).collect()
    }

    pub(crate) fn blueprint(
        &self,
        cluster: &Cluster,
        peers: &[Peer],
        grants: &Grants,
    ) -> Result<Blueprint, Refusal> {
        self.amended(
            cluster,
            self.flavour.for_cluster(cluster, peers),
            |extension, told, before| amend_blueprint(extension, told, peers, before),
            |blueprint| check_blueprint(cluster, peers, blueprint, grants),
        )
    }

    pub(crate) fn recipe(
        &self,
        cluster: &Cluster,
        blueprint: &Blueprint,
        machine: &Machine,
        peers: &[Peer],
        grants: &Grants,
    ) -> Result<Recipe, Refusal> {
        self.amended(
            cluster,
            self.flavour.for_machine(cluster, machine, peers),
            |extension, told, recipe| extension.amend_machine(told, machine, peers, recipe),
            |recipe| check_recipe(cluster, blueprint, machine, peers, recipe, grants),
        )
    }

    /// Only the last answer has to be sound. If it is not, the fault is that of the last plugin
    /// that was given a sound one.
    fn amended<T>(
        &self,
        cluster: &Cluster,
        first: Answer<T>,
        amend: impl Fn(&dyn Extension, &Cluster, &T) -> Answer<T>,
        faults: impl Fn(&T) -> Vec<String>,
    ) -> Result<T, Refusal> {
        let mut answer =
            first.map_err(|error| Refusal::of_plugin("flavour", self.name(), error))?;
        let mut given = Vec::new();
        for (extension, settings) in &self.extensions {
            let name = &extension.description().name;
            let next = amend(&**extension, &for_extension(cluster, self.name(), settings), &answer)
                .map_err(|error| Refusal::of_plugin("extension", name, error))?;
            given.push((name, std::mem::replace(&mut answer, next)));
        }
        let found = faults(&answer);
        if !found.is_empty() {
            match given.iter().rfind(|(_, input)| faults(input).is_empty()) {
                Some((name, _)) => Refusal::unless_valid("extension", name, &found)?,
                None => Refusal::unless_valid("flavour", self.name(), &found)?,
            }
        }
        Ok(answer)
    }
}
