//! An add-on as the document describes it, and what the state remembers of it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::failure::Result;
use crate::hardware::Artefact;
use crate::object::{Object, ObjectId};
use crate::reference::{self, Reference};

/// Stands in a stored document for a manifest. No release would take it for one.
pub const NOT_STORED: &str = "(not stored)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Addon {
    pub name: String,
    /// It may hold secrets, so it is never stored.
    #[serde(skip)]
    pub content: Content,
    /// A release's, and for namespaced objects that name none.
    pub namespace: Option<String>,
    /// Whether to wait for its workloads to roll out.
    pub wait: bool,
    /// Seconds.
    pub timeout: u32,
    /// Each is `*`, `KIND/NAME` or `KIND/NAME FIELD`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_drift: Vec<String>,
    /// The engine lets go of it, and deletes nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hand_over: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Content {
    #[default]
    NotStored,
    /// Written in the document, or read from a file beside it. The digest is of its text.
    Manifest {
        digest: String,
        objects: Arc<[Object]>,
    },
    Fetched(Artefact),
    Chart(Arc<Chart>),
}

#[derive(Clone, PartialEq)]
pub struct Chart {
    pub source: ChartSource,
    /// Refuses a chart with any other digest.
    pub sha256: Option<String>,
    /// A user's name, and the name of the password under `secrets`.
    pub login: Option<(String, String)>,
    /// Those of the files and of the document, merged.
    pub values: Value,
}

impl fmt::Debug for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.source)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChartSource {
    /// `repo` is an HTTP or HTTPS URL without a last slash.
    Repository { repo: String, name: String, version: String },
    /// `path` ends in the chart's name.
    Registry { host: String, path: String, version: String, plain_http: bool },
    /// A folder or an archive.
    Local(PathBuf),
}

impl fmt::Display for ChartSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Repository { repo, name, version } => write!(f, "{repo}/{name} {version}"),
            Self::Registry { host, path, version, .. } => {
                write!(f, "oci://{host}/{path} {version}")
            }
            Self::Local(path) => write!(f, "{}", path.file_name().unwrap_or_default().display()),
        }
    }
}

impl Addon {
    pub fn subject(name: &str) -> String {
        format!("addon/{name}")
    }
}

impl Content {
    /// What others wrote, a fetched manifest, can name no secret.
    pub fn references(&self) -> Result<Vec<Reference>> {
        let values = match self {
            Self::Manifest { objects, .. } => objects.iter().map(|object| &object.body).collect(),
            Self::Chart(chart) => vec![&chart.values],
            Self::Fetched(_) | Self::NotStored => Vec::new(),
        };
        let mut found =
            values.into_iter().map(reference::all_in).collect::<Result<Vec<_>>>()?.concat();
        found.sort();
        found.dedup();
        Ok(found)
    }
}

/// Takes the manifests and values out of a cluster document.
pub fn erase_contents(document: &mut Value) {
    let addons = document.get_mut("addons").and_then(Value::as_array_mut);
    for addon in addons.into_iter().flatten().filter_map(Value::as_object_mut) {
        addon.remove("values");
        if let Some(Value::String(manifest)) = addon.get_mut("manifest") {
            NOT_STORED.clone_into(manifest);
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddonRecord {
    /// None until it has been applied in full.
    pub hash: Option<String>,
    /// Every object that it may have applied. Each is written here first.
    #[serde(with = "crate::stored")]
    pub objects: Vec<ObjectId>,
    /// Its place in the last document that had it. Add-ons are removed from last to first.
    #[serde(default)]
    pub position: Option<usize>,
    /// It was once applied in full, so its next hooks are an upgrade's.
    #[serde(default)]
    pub installed: bool,
    /// What it created carries the mark. The first release set none.
    #[serde(default)]
    pub marked: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseRecord>,
}

impl AddonRecord {
    pub fn was_installed(&self) -> bool {
        self.installed || self.hash.is_some()
    }

    /// From here on, a kill leaves it unfinished.
    pub fn begin(&mut self) {
        (self.installed, self.hash) = (self.was_installed(), None);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseRecord {
    pub namespace: String,
    pub chart: ChartPin,
    /// The one that the engine last made.
    pub revision: Option<u32>,
    /// Someone else installed it, so it is never uninstalled.
    pub found: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartPin {
    pub source: String,
    pub sha256: String,
}

impl fmt::Display for ChartPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} sha256:{}", self.source, self.sha256)
    }
}
