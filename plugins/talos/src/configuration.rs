//! One machine's configuration, and what a change to it costs.

use poolwright_sdk::flavour::*;

use crate::facts::{Context, MachineFacts};
use crate::generate::Generator;
use crate::install::size_of_install_disk;
use crate::network::{self, unless_empty};
use crate::patch::Patch;
use crate::secrets::{self, Secrets};
use crate::{numeral, schema};

/// The keys under `machine` that every supported Talos applies without a reboot.
const APPLIED_AT_ONCE: &[&str] = &[
    "acceptedCAs",
    "ca",
    "certSANs",
    "controlPlane",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "time",
];
/// The same under `machine.features`.
const FEATURES_APPLIED_AT_ONCE: &[&str] =
    &["hostDNS", "imageCache", "kubePrism", "kubernetesTalosAPIAccess", "nodeAddressSortAlgorithm"];

/// Kinds that Talos reads at boot.
const READ_AT_BOOT: [&str; 2] = ["EnvironmentConfig", "SecurityProfileConfig"];
/// What changes without disturbing a service. A path starts with its document's kind, if it has one.
const HARMLESS: [&str; 7] = [
    "machine.install",
    "machine.nodeAnnotations",
    "machine.nodeLabels",
    "KubeNodeConfig.annotations",
    "KubeNodeConfig.labels",
    "UnattendedInstallConfig.installer",
    "UnattendedInstallConfig.provisioning",
];
/// Lists that `talosctl` leaves empty. Ours give way to a patch's, which Talos would append.
const GIVING_WAY: [&str; 4] = [
    "cluster.etcd.advertisedSubnets",
    "machine.kubelet.nodeIP.validSubnets",
    "machine.network.nameservers",
    "KubeNodeConfig.nodeIP.validSubnets",
];
const RESOLVER: &str = "ResolverConfig";

pub struct Configuration {
    pub documents: Documents,
    secrets: Secrets,
}

/// The first is the one without a `kind`.
#[derive(Clone)]
pub struct Documents(pub Vec<Tree>);

impl Documents {
    /// The position of the document that a dotted path leads into, and the keys within it.
    fn find<'a>(&self, path: &'a str) -> Option<(usize, Vec<&'a str>)> {
        let mut keys = Vec::from_iter(path.split('.'));
        if !path.starts_with(char::is_uppercase) {
            return Some((0, keys));
        }
        let kind = tree!(keys.remove(0));
        Some((self.0.iter().position(|document| document.get(&["kind"]) == Some(&kind))?, keys))
    }

    pub fn get(&self, path: &str) -> Option<&Tree> {
        let (position, keys) = self.find(path)?;
        self.0[position].get(&keys).filter(|found| **found != Tree::Null)
    }

    /// Nothing happens if there is no such document.
    fn set(&mut self, path: &str, value: impl Into<Tree>) {
        if let Some((position, keys)) = self.find(path) {
            self.0[position].set(&keys, value);
        }
    }

    fn take(&mut self, path: &str) -> Option<Tree> {
        let value = self.get(path).cloned()?;
        self.set(path, Tree::Null);
        Some(value)
    }

    pub fn list(&self, path: &str) -> Vec<Tree> {
        if let Some(Tree::List(items)) = self.get(path) { items.clone() } else { Vec::new() }
    }

    fn text(&self) -> Text {
        numeral::unquote(Tree::yaml_documents(self.0.iter().cloned().map(Tree::without_nulls)))
    }
}

impl Configuration {
    /// As the first release wrote it: generated and patched, with nothing filled in afterwards.
    pub fn first_form(
        context: &Context,
        machine: &Machine,
        installer: &str,
        patches: &[Patch],
    ) -> Answer<Self> {
        let mut documents = Generator::new(context, machine, installer, None).documents()?;
        for patch in patches {
            patch.apply(&mut documents, context.release.minor).map_err(|problem| vec![problem])?;
        }
        Ok(Self { documents: Documents(documents), secrets: Secrets::of(context.cluster) })
    }

    pub fn new(
        context: &Context,
        machine: &Machine,
        facts: &MachineFacts,
        installer: &str,
        patches: &[Patch],
    ) -> Answer<Self> {
        let touched = |path: &str| patches.iter().rfind(|patch| patch.touches(path));
        let disk = ["machine.install.disk", "machine.install.diskSelector"];
        let size = size_of_install_disk(machine, facts)
            .filter(|_| disk.into_iter().find_map(touched).is_none());
        let generated = Documents(Generator::new(context, machine, installer, size).documents()?);
        let mut patched = generated.clone();
        for patch in patches {
            patch.apply(&mut patched.0, context.release.minor).map_err(|problem| vec![problem])?;
        }
        for (key, kind) in schema::CONFLICTS {
            if let Some(patch) =
                patched.get(key).and(patched.get(kind)).and(touched(key).or(touched(kind)))
            {
                let help = match context.release.has_documents() {
                    true => format!(
                        "patch `{kind}`, or set `defaults-version: v1.13` to keep the earlier keys"
                    ),
                    false => format!(
                        "patch `{key}`, or set `defaults-version: v1.14` to move to the new documents"
                    ),
                };
                let message = format!("Talos does not take `{key}` beside a `{kind}`");
                return Err(vec![patch.problem(message).help(help)]);
            }
        }

        let mut finished = patched;
        for path in GIVING_WAY {
            let all = finished.list(path);
            if let Some(theirs @ [_, ..]) = all.strip_prefix(&*generated.list(path)) {
                finished.set(path, theirs.to_vec());
            }
        }
        select_physical_links(&mut finished, &generated);
        let domains = "machine.network.searchDomains";
        if context.release.since(9)
            && touched(domains).is_none()
            && !facts.search_domains.is_empty()
        {
            finished.set(domains, &facts.search_domains);
        }
        move_to_resolver(&mut finished);
        keep_flannel_private(&mut finished, context, machine);
        if machine.role == CONTROL_PLANE {
            add_public_names(&mut finished, context, facts);
        }
        Ok(Self { documents: finished, secrets: Secrets::of(context.cluster) })
    }

    pub fn text(&self) -> Text {
        self.documents.text()
    }

    /// The same with a kubelet flag that has no effect, and that nobody sets.
    pub fn with_idle_kubelet_flag(&self) -> Text {
        let mut documents = self.documents.clone();
        let kubelet = if documents.get("KubeletConfig").is_some() {
            "KubeletConfig"
        } else {
            "machine.kubelet"
        };
        documents.set(&format!("{kubelet}.extraArgs.help"), "false");
        documents.text()
    }

    /// The oldest minor version of Talos that knows each of its kinds.
    pub fn oldest_reader(&self) -> u32 {
        let kinds =
            self.documents.0.iter().filter_map(|document| match document.get(&["kind"])? {
                Tree::Text(kind) => Some(schema::first_version(&kind.to_string())),
                _ => None,
            });
        kinds.max().unwrap_or_default()
    }

    /// Everything but what changes without disturbing a service.
    pub fn needing_restart(&self) -> Tree {
        let mut documents = self.documents.clone();
        HARMLESS.iter().for_each(|path| documents.set(path, Tree::Null));
        Tree::List(documents.0)
    }

    /// What Talos reads only at boot.
    pub fn needing_reboot(&self) -> Tree {
        let mut machine = self.documents.get("machine").cloned().unwrap_or_default();
        APPLIED_AT_ONCE.iter().for_each(|key| machine.set(&[key], Tree::Null));
        FEATURES_APPLIED_AT_ONCE.iter().for_each(|key| machine.set(&["features", key], Tree::Null));
        let mut part = tree!({ "machine": machine, "etcd": self.documents.get("cluster.etcd") });
        READ_AT_BOOT.iter().for_each(|kind| part.set(&[kind], self.documents.get(kind)));
        part.without_nulls()
    }

    /// The most that a new value of a supplied secret could cost. No text here shows that change.
    pub fn cost_of_secrets(&self) -> Impact {
        let holds_one = |part: Tree| part.json().references().any(secrets::is_from_patch);
        if holds_one(self.needing_reboot()) {
            Impact::Reboot
        } else if self.secrets == Secrets::Supplied || holds_one(self.needing_restart()) {
            Impact::Restart
        } else {
            Impact::Live
        }
    }
}

/// A bond, bridge or VLAN has the MAC of its link, and would get the address too.
fn select_physical_links(documents: &mut Documents, generated: &Documents) {
    const PATH: &str = "machine.network.interfaces";
    let (ours, mut interfaces) = (generated.list(PATH), documents.list(PATH));
    for interface in &mut interfaces {
        if ours.iter().any(|own| own.get(&["deviceSelector"]) == interface.get(&["deviceSelector"]))
        {
            interface.set(&["deviceSelector", "physical"], true);
        }
    }
    if let Some(interfaces) = unless_empty(interfaces) {
        documents.set(PATH, interfaces);
    }
}

/// Talos takes the resolver's settings from one document only. What that one has stays.
fn move_to_resolver(documents: &mut Documents) {
    if documents.get(RESOLVER).is_none() {
        return;
    }
    let servers = documents.list("machine.network.nameservers");
    let servers =
        servers.into_iter().map(|address| tree!({ "address": address })).collect::<Tree>();
    let moved = [
        (
            documents.take("machine.network.nameservers").and(Some(servers)),
            "nameservers".to_owned(),
        ),
        (documents.take("machine.network.searchDomains"), "searchDomains.domains".to_owned()),
        (
            documents.take("machine.network.disableSearchDomain"),
            "searchDomains.disableDefault".to_owned(),
        ),
    ];
    for (value, key) in moved {
        let path = format!("{RESOLVER}.{key}");
        if value.is_some() && documents.get(&path).is_none() {
            documents.set(&path, value);
        }
    }
}

/// A floating address is on no link, so Talos cannot put it in a certificate by itself.
fn add_public_names(documents: &mut Documents, context: &Context, facts: &MachineFacts) {
    let api = match context.release.has_documents() {
        true => "KubeAPIServerConfig.certExtraSANs",
        false => "cluster.apiServer.certSANs",
    };
    let own = facts.public.then(|| Reference::from(Source::PublicAddress).into());
    for (path, name) in [(api, public_endpoint(context.cluster)), ("machine.certSANs", own)] {
        if let Some(name) = name {
            documents.set(path, [documents.list(path), vec![name.into()]].concat());
        }
    }
}

/// Flannel takes the NIC of the default route, which is the public one where there is one.
fn keep_flannel_private(documents: &mut Documents, context: &Context, machine: &Machine) {
    let is_needed =
        machine.role == CONTROL_PLANE && context.pools.values().any(|pool| pool.public_nic);
    let Some(subnet) = network::cluster_subnet(machine).filter(|_| is_needed) else { return };
    const NAME: &str = "cluster.network.cni.name";
    let path = match documents.get(NAME) {
        _ if context.release.has_documents() => "KubeFlannelCNIConfig.extraArgs",
        Some(name) if *name != tree!("flannel") => return,
        _ => {
            documents.set(NAME, "flannel");
            "cluster.network.cni.flannel.extraArgs"
        }
    };
    let mut flags = documents.list(path);
    if !flags.iter().any(|flag| flag.json().to_string().contains("-iface")) {
        flags.push(format!("--iface-can-reach={}", subnet.network()).into());
        documents.set(path, flags);
    }
}
