//! Helm releases in a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Secret;
use crate::failure::Result;
use crate::object::{Object, ObjectSet};

/// The field manager of a release's objects.
pub const MANAGER: &str = "helm";
/// With the value `keep`, Helm does not delete the object.
pub const POLICY: &str = "helm.sh/resource-policy";
const NAME: &str = "meta.helm.sh/release-name";
const NAMESPACE: &str = "meta.helm.sh/release-namespace";

#[async_trait]
pub trait Helm: Send + Sync {
    async fn release(&self, name: &ReleaseName) -> Result<Option<ReleaseStatus>>;
    /// With the cluster's own kinds, and the objects that the chart looks up. Changes nothing.
    async fn render(&self, release: &Release, is_upgrade: bool) -> Result<Rendering>;
    /// Installs or upgrades it, whatever an earlier attempt has left. The chart's `crds` folder
    /// is the caller's. `planned` is what the plan expects, which a simulation goes by.
    async fn install(&self, release: &Release, planned: &[Object]) -> Result<()>;
    async fn uninstall(&self, name: &ReleaseName, keep: &ObjectSet, limit: Duration) -> Result<()>;
    /// Takes the engine's mark off it.
    async fn disown(&self, name: &ReleaseName) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReleaseName {
    pub name: String,
    pub namespace: String,
}

impl ReleaseName {
    /// The release that a live object says it belongs to.
    pub fn of(object: &Object) -> Option<Self> {
        let [name, namespace] = [NAME, NAMESPACE].map(|key| object.annotation(key).to_owned());
        (!name.is_empty()).then_some(Self { name, namespace })
    }

    /// The patch by which Helm knows an object for this release's.
    pub fn claim(&self) -> Value {
        json!({ "metadata": {
            "labels": { "app.kubernetes.io/managed-by": "Helm" },
            "annotations": { NAME: self.name, NAMESPACE: self.namespace },
        }})
    }

    /// The patch after which an object is no release's.
    pub fn no_claim() -> Value {
        json!({ "metadata": { "annotations": { NAME: null, NAMESPACE: null } } })
    }
}

pub struct Release {
    pub name: ReleaseName,
    pub cluster: Uuid,
    pub chart: Arc<Package>,
    /// In JSON.
    pub values: Secret,
    /// The operator chose the chart. Otherwise its schema, which can name files and URLs, is not read.
    pub trusted: bool,
    /// For each hook.
    pub timeout: Duration,
}

/// A chart's bytes, held from the plan to its end so that what is installed is what was pinned.
pub struct Package {
    pub sha256: String,
    pub content: PackageContent,
}

pub enum PackageContent {
    Archive(Vec<u8>),
    Folder(BTreeMap<PathBuf, Vec<u8>>),
}

#[derive(Debug, Clone, Default)]
pub struct Rendering {
    /// With the hooks.
    pub objects: Vec<Object>,
    /// From the chart's `crds` folder.
    pub definitions: Vec<Object>,
}

#[derive(Debug, Clone)]
pub struct ReleaseStatus {
    /// The last, whether or not it succeeded.
    pub revision: u32,
    pub state: ReleaseState,
    /// The cluster in its mark.
    pub created_for: Option<Uuid>,
    /// Some revision has succeeded.
    pub was_deployed: bool,
    /// Of the revision that is deployed, or else of the last. With the hooks.
    pub objects: Vec<Object>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReleaseState {
    Deployed,
    /// A `helm` is at work on it, or was killed.
    Pending {
        since: Timestamp,
    },
    Failed,
}
