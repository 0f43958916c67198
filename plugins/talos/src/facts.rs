//! What the host tells beside the contract's own fields, and what it remembers for this flavour.

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::release::Release;
use crate::settings::Talos;

/// A cluster and its settings, read once for each call.
pub struct Context<'a> {
    pub settings: &'a Talos,
    pub cluster: &'a Cluster,
    pub release: Release<'a>,
    pub pools: BTreeMap<String, PoolFacts>,
    /// How numbers in the settings were written, by JSON pointer.
    pub numerals: BTreeMap<String, String>,
    pub birth: Birth,
}

/// What the cluster had when it was founded, or when this was first noted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Birth {
    /// The version of Talos.
    pub talos: String,
    pub kubernetes: String,
    /// By pool, the `schematic` or `installer` of a cluster that is older than the `installer`
    /// unit. Its machines are taken to run that.
    pub installers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

/// Whether others founded it.
pub fn is_adopted(cluster: &Cluster) -> bool {
    let facts: ClusterFacts = serde_json::from_str(&cluster.extra).unwrap_or_default();
    facts.remembered.map_or(facts.adopts && facts.last_run.is_none(), |birth| birth.adopted)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct ClusterFacts {
    pools: BTreeMap<String, PoolFacts>,
    numerals: BTreeMap<String, String>,
    remembered: Option<Birth>,
    last_run: Option<LastRun>,
    adopts: bool,
}

#[derive(Deserialize)]
struct LastRun {
    version: String,
    settings: Value,
    pools: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct PoolFacts {
    pub image: String,
    pub public_nic: bool,
    pub machines: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct MachineFacts {
    pub image: String,
    /// The root disk, and then the data disks.
    pub disks: Vec<Disk>,
    pub search_domains: Vec<String>,
    /// It has an address beside those of its networks.
    pub public: bool,
    /// Those that it has finished.
    pub units: Vec<String>,
}

#[derive(Deserialize)]
pub struct Disk {
    pub bus: String,
    pub size: u64,
}

impl MachineFacts {
    pub fn of(machine: &Machine) -> Self {
        serde_json::from_str(&machine.extra).unwrap_or_default()
    }
}

impl<'a> Context<'a> {
    pub fn new(settings: &'a Talos, cluster: &'a Cluster) -> Answer<Self> {
        let ClusterFacts { pools, numerals, remembered, last_run, adopts } =
            serde_json::from_str(&cluster.extra).unwrap_or_default();
        let birth = remembered.or(last_run.map(Birth::from)).unwrap_or_else(|| Birth {
            talos: cluster.version.clone(),
            kubernetes: settings.kubernetes.clone(),
            installers: BTreeMap::new(),
            adopted: adopts,
        });
        let read = || Release::read(&cluster.version, &settings.kubernetes);
        let release = match &settings.defaults_version {
            Some(version) => read()?.with_defaults_of(version)?,
            // A version below the first is a downgrade, which the host refuses in better words.
            None => read()?.with_defaults_of(&birth.talos).or_else(|_| read())?,
        };
        Ok(Self { settings, cluster, release, pools, numerals, birth })
    }

    /// What the first release was told.
    pub fn without_images_and_numerals(&self) -> Self {
        let (pools, numerals, birth) = (BTreeMap::new(), BTreeMap::new(), self.birth.clone());
        Self { pools, numerals, birth, ..*self }
    }
}

impl From<LastRun> for Birth {
    fn from(LastRun { version, settings, pools }: LastRun) -> Self {
        let installer = |own: &Value| {
            let stated = [&settings["installer"], &own["schematic"], &settings["schematic"]];
            stated.into_iter().find_map(Value::as_str).unwrap_or_default().to_owned()
        };
        Self {
            talos: version,
            kubernetes: settings["kubernetes"].as_str().unwrap_or_default().to_owned(),
            installers: pools.iter().map(|(name, own)| (name.clone(), installer(own))).collect(),
            adopted: false,
        }
    }
}
