//! From a cluster document to a [`Cluster`], with every problem on the way.

mod addons;
mod adopted;
mod content;
mod endpoint;
mod flavour_settings;
mod hardware;
mod names;
mod networks;
mod overlaps;
pub(crate) mod pod_range;
mod pools;
mod providers;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::LazyLock;

use poolwright_model::Problem;
use poolwright_model::cluster::{Cluster, PluginSource};
use poolwright_model::hardware::Network;
use serde_json::Value;

pub use self::content::public_keys;
use self::written::ClusterFile;
use crate::checker::{Checker, Context, Local, Plugin};
use crate::document::Document;
use crate::structure::Structure;
use crate::{pointer, scalars};

static STRUCTURE: LazyLock<Structure> = LazyLock::new(Structure::of::<ClusterFile>);

#[derive(Debug, Clone, PartialEq)]
pub struct Validated {
    /// Beside problems it is a best effort, good only for finding more of them.
    pub cluster: Option<Cluster>,
    pub problems: Vec<Problem>,
    pub local: Local,
}

/// What a pool needs from the rest of the document.
struct Shared<'a> {
    cluster: &'a str,
    defaults: &'a Value,
    /// Of an image that names none.
    os: &'a str,
    networks: &'a BTreeMap<String, Network>,
    hosts: &'a BTreeMap<String, written::Host>,
    secrets: BTreeSet<String>,
    artefacts: BTreeSet<String>,
    /// The endpoint's address, which no machine may have.
    reserved: Option<IpAddr>,
    is_endpoint_external: bool,
}

/// The JSON Schema of a cluster file.
pub fn cluster_schema() -> Value {
    STRUCTURE.schema().clone()
}

pub fn cluster(doc: &Document, context: &Context) -> Validated {
    if !doc.value().is_object() {
        let problem = Problem::new("", "this is not a cluster file")
            .help("it needs the keys `name`, `flavour`, `networks` and `pools`");
        return Validated { cluster: None, problems: vec![problem], local: Local::default() };
    }
    let mut value = STRUCTURE.without_anchor_keys(doc.value());
    let mut checker = Checker::new(*context, STRUCTURE.prune(&mut value));
    checker.attached = doc.attached().clone();
    let cluster = checker
        .accept("", serde_json::from_value(value))
        .and_then(|file| checker.cluster(doc, file));
    Validated { cluster, local: std::mem::take(&mut checker.named), problems: checker.finish() }
}

impl Checker<'_> {
    fn cluster(&mut self, doc: &Document, file: ClusterFile) -> Option<Cluster> {
        self.name("/name", &file.name);
        let mut version = file.flavour.version;
        if !scalars::is_word(&version, ".+-_", 128) {
            self.refuse(
                "/flavour/version",
                format!("`{version}` is not a version such as `v1.34.3`"),
            );
        }
        let os = if file.flavour.plugin.source == "talos" { "talos" } else { "debian" };
        let mut flavour = self.plugin("/flavour", file.flavour.plugin);
        // Another flavour may number its versions in a way of its own.
        if flavour.as_ref().is_some_and(|it| matches!(it.source, PluginSource::BuiltIn(_)))
            && version.starts_with(|first: char| first.is_ascii_digit())
        {
            version.insert(0, 'v');
        }
        let spread = || Plugin { source: "spread".to_owned(), ..Plugin::default() };
        let layout = self.plugin("/layout", file.layout.unwrap_or_else(spread));
        let guards = self.each("/guards", file.guards, Self::plugin);
        let extensions = self.each("/extensions", file.extensions, Self::plugin);

        let networks = self.networks(file.networks);
        let names_pod_ranges = file.pod_ranges.is_some();
        let (mut pod_ranges, service_ranges) =
            self.ranges(file.pod_ranges, file.service_ranges, &networks);
        let has_endpoint = file.endpoint.is_some();
        let public_endpoint = file.endpoint.as_ref().and_then(|endpoint| endpoint.public.clone());
        let endpoint = file.endpoint.and_then(|endpoint| self.endpoint(endpoint));
        let mut hosts = file.hosts.unwrap_or_default();
        let host_labels = hosts.iter_mut().map(|(name, host)| {
            let at = format!("{}/labels", pointer::join("/hosts", name));
            (name.clone(), self.labels(&at, host.labels.take()))
        });
        let host_labels = host_labels.collect();

        let (secrets, artefacts) =
            (file.secrets.unwrap_or_default(), file.artefacts.unwrap_or_default());
        let shared = Shared {
            cluster: &file.name,
            defaults: &file.defaults,
            os,
            networks: &networks,
            hosts: &hosts,
            secrets: secrets.keys().cloned().collect(),
            artefacts: artefacts.keys().cloned().collect(),
            reserved: endpoint.as_ref().and_then(endpoint::address),
            is_endpoint_external: matches!(
                endpoint,
                Some(poolwright_model::cluster::Endpoint::Address { .. })
            ),
        };
        let (mut pools, complete) = self.pools(&file.pools, &shared);
        let numerals = self.flavour_settings(doc, flavour.as_mut(), &mut pools);
        self.overlaps(&pools);
        if !names_pod_ranges {
            let taken = networks.values().flat_map(Network::cidrs);
            let taken = Vec::from_iter(taken.chain(service_ranges.iter().copied()));
            pod_ranges = vec![pod_range::widened(pools.values(), &taken)];
        }
        if complete && has_endpoint == endpoint.is_some() {
            self.control_plane(endpoint.as_ref(), &pools);
        }

        let (ssh, addons) =
            (self.ssh(file.ssh.unwrap_or_default()), self.addons(file.addons, &shared.secrets));
        let (secrets, artefacts) = (self.secrets(secrets), self.artefacts(artefacts));
        (complete && !file.name.is_empty()).then_some(Cluster {
            name: file.name,
            flavour: flavour?,
            version,
            layout: layout?,
            guards,
            extensions,
            endpoint,
            public_endpoint,
            pod_ranges,
            service_ranges,
            admin_access: file.admin_access.into_iter().flatten().map(|cidr| cidr.0).collect(),
            pools,
            host_labels,
            ssh,
            secrets,
            artefacts,
            addons,
            numerals,
            protect: file.protect.unwrap_or(false),
        })
    }

    /// A name that can be part of a host name.
    fn name(&mut self, at: &str, name: &str) {
        if !scalars::is_dns_label(name) {
            let help =
                "use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end";
            self.advise(at, format!("`{name}` is not a valid name"), help);
        }
    }

    /// A name that Proxmox takes as part of an option, where `,` or `=` would start another.
    fn identifier(&mut self, at: &str, name: &str) {
        if !scalars::is_word(name, "-_.", 128) {
            self.refuse(at, format!("`{name}` may hold only letters, digits, `-`, `_` and `.`"));
        }
    }
}
