//! An add-on as it is written. These comments are its reference.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::scalars::{Duration, Sha256};

/// Kubernetes objects, from exactly one of `file`, `manifest`, `url` and `chart`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Addon {
    /// Its identity, and the name of a chart's release. Objects that leave it are deleted.
    pub name: String,
    /// A local YAML file.
    pub file: Option<String>,
    /// The YAML itself.
    pub manifest: Option<String>,
    /// An HTTP or HTTPS URL.
    pub url: Option<String>,
    /// Required with `url`.
    pub sha256: Option<Sha256>,
    /// A Helm chart, which is installed as a release.
    pub chart: Option<Chart>,
    /// Local files of the chart's values. A later one wins.
    pub values_files: Option<Vec<String>>,
    /// The chart's values, which win over those of the files.
    pub values: Option<Map<String, Value>>,
    /// The release's, and for objects that name no namespace. Default: `default`.
    pub namespace: Option<String>,
    /// Waits for its workloads to roll out. Default: true.
    pub wait: Option<bool>,
    /// Default: `5m`.
    pub timeout: Option<Duration>,
    /// What others may change in the cluster: `KIND/NAME`, `KIND/NAME FIELD`, or `*` for everything.
    pub ignore_drift: Option<Vec<String>>,
    /// The engine lets go of the add-on and deletes nothing. Then only `name` is needed.
    pub hand_over: Option<bool>,
}

/// A Helm chart: `repo` with `name` and `version`, or `path`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Chart {
    /// A chart repository's HTTP or HTTPS URL, or `oci://HOST/PATH` without the chart's name.
    pub repo: Option<String>,
    /// Its name there.
    pub name: Option<String>,
    /// One exact version.
    pub version: Option<String>,
    /// A local folder, or an archive from `helm package`.
    pub path: Option<String>,
    /// Refuses a chart with any other digest. A plan shows it.
    pub sha256: Option<Sha256>,
    /// For a private repository or registry.
    pub login: Option<Login>,
    /// The `oci://` registry has no TLS.
    pub plain_http: Option<bool>,
}

/// A login to a chart repository or a registry.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Login {
    /// The user's name.
    pub username: String,
    /// A name under `secrets`.
    pub password_secret: String,
}
