//! A validated cluster document, with every default filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Labels;
use crate::addon::Addon;
use crate::hardware::{Artefact, Hardware};
use crate::machine::Machine;
use crate::naming::Naming;
use crate::oci::Reference;
use crate::wit::bootstrap::Taint;
use crate::wit::common::Host;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub flavour: PluginRef,
    pub version: String,
    pub layout: PluginRef,
    pub guards: Vec<PluginRef>,
    /// The document's own. The site's follow them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<PluginRef>,
    /// None: the one control plane's own address.
    pub endpoint: Option<Endpoint>,
    /// The provider's network on which the endpoint gets a public address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_endpoint: Option<String>,
    pub pod_ranges: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    /// Who may reach SSH, the Talos API and the Kubernetes API, where the provider has a firewall.
    pub admin_access: Vec<IpNet>,
    /// A pool with `regions` appears once per region, as `POOL-REGION`.
    pub pools: BTreeMap<String, Pool>,
    /// Labels that the document gives hosts. They join the inventory's and reach the nodes.
    pub host_labels: BTreeMap<String, Labels>,
    pub ssh: Ssh,
    pub secrets: BTreeMap<String, SecretLocation>,
    pub artefacts: BTreeMap<String, Artefact>,
    pub addons: Vec<Addon>,
    /// How the numbers in the flavour's and the pools' settings were written, by JSON pointer, where
    /// their values do not show it: `0644`, `1.10`.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub numerals: Labels,
    /// Refuses `destroy`.
    pub protect: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginRef {
    pub source: PluginSource,
    pub sha256: Option<String>,
    /// An object.
    pub settings: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PluginSource {
    BuiltIn(String),
    File(PathBuf),
    /// `self`: the plan program that made the document.
    Program,
    /// `sha256:HEX`: a component that was uploaded to the server.
    Uploaded(String),
    Registry(Reference),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Endpoint {
    Vip(IpAddr),
    Balancer(String),
    Address {
        host: String,
        port: u16,
    },
    /// One of the provider's, at this address.
    LoadBalancer(IpAddr),
}

impl Cluster {
    /// Each with its place in the document, as a JSON pointer.
    pub fn plugins_mut(&mut self) -> impl Iterator<Item = (String, &mut PluginRef)> {
        let guards = (0..self.guards.len()).map(|n| format!("/guards/{n}"));
        let extensions = (0..self.extensions.len()).map(|n| format!("/extensions/{n}"));
        let places =
            ["/flavour", "/layout"].map(String::from).into_iter().chain(guards).chain(extensions);
        let main = [&mut self.flavour, &mut self.layout].into_iter();
        places.zip(main.chain(&mut self.guards).chain(&mut self.extensions))
    }

    /// The address that the endpoint takes in the control planes' network.
    pub fn endpoint_address(&self) -> Option<IpAddr> {
        match self.endpoint {
            Some(Endpoint::Vip(address) | Endpoint::LoadBalancer(address)) => Some(address),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    /// Where the pool stands in the document, as a JSON pointer.
    pub path: String,
    pub role: String,
    pub size: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub naming: Option<Naming>,
    /// The provider's IDs of machines that others made. The Nth is machine N.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adopt: Vec<String>,
    /// Ordinals that are never used, which is how a named machine is removed.
    pub retired: BTreeSet<u32>,
    pub region: Option<String>,
    /// Pins the pool to these hosts or zones. Empty: any.
    pub hosts: Vec<String>,
    pub host_selector: Labels,
    pub hardware: Hardware,
    /// The hardware on hosts that have their own bridge or storage.
    pub per_host: BTreeMap<String, Hardware>,
    pub labels: Labels,
    #[serde(with = "crate::stored")]
    pub taints: Vec<Taint>,
    /// For the flavour; an object.
    pub settings: Value,
    pub files: Vec<UserFile>,
    pub commands: Vec<UserCommand>,
    pub max_unavailable: u32,
    pub max_surge: u32,
    /// Seconds that a drain may take.
    pub drain_timeout: u32,
    /// Seconds that each wait for a starting machine may take. None: the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_timeout: Option<u32>,
    /// Refuses to delete or replace its machines.
    pub protect: bool,
}

impl Pool {
    pub fn hardware_on(&self, host: &str) -> &Hardware {
        self.per_host.get(host).unwrap_or(&self.hardware)
    }

    /// Its hardware on any host.
    pub fn every_hardware(&self) -> impl Iterator<Item = &Hardware> {
        self.per_host.values().chain([&self.hardware])
    }

    /// What a new machine is called. A layout may choose an ordinal that a list has no name for.
    pub fn machine_name(&self, cluster: &str, ordinal: u32) -> String {
        let own = self.naming.as_ref().and_then(|n| n.name(cluster, &self.name, ordinal).ok());
        own.unwrap_or_else(|| Machine::name_of(cluster, &self.name, ordinal))
    }

    /// Whether the document lets it run on `host`.
    pub fn admits(&self, host: &Host) -> bool {
        let named = |name: &String| *name == host.name || Some(name) == host.zone.as_ref();
        let labelled = |(key, value)| host.labels.iter().any(|(k, v)| (k, v) == (key, value));
        (self.region.is_none() || self.region == host.region)
            && (self.hosts.is_empty() || self.hosts.iter().any(named))
            && self.host_selector.iter().all(labelled)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    #[default]
    BeforeJoin,
    AfterJoin,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFile {
    pub path: String,
    pub mode: u32,
    pub content: FileContent,
    pub when: When,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileContent {
    Text(String),
    /// A name under `secrets`.
    Secret(String),
    /// A name under `artefacts`.
    Artefact(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserCommand {
    pub argv: Vec<String>,
    pub when: When,
    /// Seconds.
    pub timeout: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ssh {
    pub user: String,
    pub port: u16,
    /// Users' public keys, one OpenSSH line each.
    pub authorized_keys: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecretLocation {
    Env(String),
    File(PathBuf),
    /// A client sent it to the server with the document.
    Attached,
    /// The server keeps it for the tenant, under this name.
    Stored(String),
}
