//! What the user may set, for the cluster and for each pool.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_sdk::flavour::*;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::facts::Context;
use crate::patch::Patch;

pub const FLANNEL_PORT: u16 = 4789;
const SETTINGS: &str = "/flavour/settings";

type Patches = Vec<Map<String, Value>>;

/// Talos Linux 1.7 to 1.14, managed through its own API.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Talos {
    /// The exact version of Kubernetes, such as `v1.34.3`.
    #[serde(deserialize_with = "version")]
    pub(crate) kubernetes: String,
    /// The version of Talos whose defaults the configuration has, such as `v1.11`. By default the
    /// one that the cluster was founded with.
    #[serde(default, deserialize_with = "optional_version")]
    pub(crate) defaults_version: Option<String>,
    /// The ID of the Image Factory schematic that machines install and upgrade to. By default the
    /// one in the image's address.
    pub(crate) schematic: Option<String>,
    /// An installer image without its tag, in place of a schematic.
    pub(crate) installer: Option<String>,
    /// The platform that the boot image was built for. By default `openstack` on OpenStack,
    /// `metal` for an ISO with DHCP, and otherwise `nocloud`.
    pub(crate) platform: Option<Platform>,
    /// Machines boot a Secure Boot image, and install and upgrade to such.
    #[serde(default)]
    pub(crate) secure_boot: bool,
    /// Encrypts the STATE and EPHEMERAL partitions with LUKS2. With `true` the key is the machine's
    /// UUID, and with `tpm` its TPM holds it.
    #[serde(default)]
    disk_encryption: DiskEncryption,
    /// The network plugin that Talos installs.
    #[serde(default)]
    pub(crate) cni: Cni,
    /// Whether Talos installs kube-proxy.
    #[serde(default = "on")]
    pub(crate) kube_proxy: bool,
    /// Whether each node balances its own API traffic, on port 7445.
    #[serde(default = "on")]
    pub(crate) kubeprism: bool,
    /// Lets workloads run on control planes.
    #[serde(default)]
    pub(crate) schedule_on_control_planes: bool,
    /// The cluster's DNS domain.
    #[serde(default = "default_dns_domain")]
    pub(crate) dns_domain: String,
    /// More names and addresses for the certificates of the Talos and Kubernetes APIs.
    #[serde(default)]
    pub(crate) extra_sans: Vec<String>,
    /// Manifests that Talos creates once, by name.
    #[serde(default)]
    pub(crate) inline_manifests: BTreeMap<String, String>,
    /// Strategic merge patches for every machine.
    #[serde(default)]
    patches: Patches,
    /// Patches for control planes, applied after `patches`.
    #[serde(default)]
    control_plane_patches: Patches,
    /// Patches for workers, applied after `patches`.
    #[serde(default)]
    worker_patches: Patches,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PoolSettings {
    pub schematic: Option<String>,
    #[serde(default)]
    patches: Patches,
    /// By the machine's name.
    #[serde(default)]
    machine_patches: BTreeMap<String, Patches>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged)]
enum DiskEncryption {
    Switch(bool),
    Keyed(Encryption),
}

impl Default for DiskEncryption {
    fn default() -> Self {
        Self::Switch(false)
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encryption {
    NodeId,
    Tpm,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Metal,
    Nocloud,
    Openstack,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cni {
    #[default]
    Flannel,
    /// An add-on or an inline manifest brings one.
    None,
    /// Manifests that the control planes fetch.
    Urls(Vec<String>),
}

/// A version may be written without its `v`.
fn with_v(text: String) -> String {
    if text.starts_with(|first: char| first.is_ascii_digit()) { format!("v{text}") } else { text }
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(with_v)
}

fn optional_version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(from)?.map(with_v))
}

fn on() -> bool {
    true
}

fn default_dns_domain() -> String {
    "cluster.local".to_owned()
}

fn pool_path(pool: &str) -> String {
    format!("/pools/{pool}/settings")
}

impl PoolSettings {
    pub fn read(pool: &str, json: &str) -> Answer<Self> {
        parse_settings(json, &pool_path(pool))
    }
}

impl Context<'_> {
    /// Those of a pool's machines, and then those of one of them, in the order in which they apply.
    pub fn patches(&self, role: &str, pool: &str, own: &PoolSettings, machine: &str) -> Vec<Patch> {
        let (key, for_role) = match role {
            CONTROL_PLANE => ("control-plane-patches", &self.settings.control_plane_patches),
            _ => ("worker-patches", &self.settings.worker_patches),
        };
        let for_machine = own.machine_patches.get(machine).map_or(&[][..], Vec::as_slice);
        let lists = [
            (format!("{SETTINGS}/patches"), &self.settings.patches[..]),
            (format!("{SETTINGS}/{key}"), for_role),
            (format!("{}/patches", pool_path(pool)), &own.patches),
            (format!("{}/machine-patches/{machine}", pool_path(pool)), for_machine),
        ];
        lists.iter().flat_map(|(at, written)| Patch::list(self, at, written)).collect()
    }

    /// Finds what is wrong with the settings of the cluster and its pools. If nothing is, returns
    /// the secrets that patches name, each with the roles that get it.
    pub fn check(&self) -> Answer<BTreeMap<String, BTreeSet<String>>> {
        let mut problems = self.settings.own_problems();
        let mut secrets = BTreeMap::<_, BTreeSet<_>>::new();
        for PoolSummary { name, role, settings, .. } in &self.cluster.pools {
            let own = PoolSettings::read(name, settings)?;
            problems.extend(self.settings.schematic_problem(&pool_path(name), &own.schematic));
            let machines = own.machine_patches.keys().map(String::as_str).chain([""]);
            for patch in machines.flat_map(|machine| self.patches(role, name, &own, machine)) {
                match patch.check(self) {
                    Ok(names) => names.into_iter().for_each(|name| {
                        secrets.entry(name).or_default().insert(role.clone());
                    }),
                    Err(problem) if problems.contains(&problem) => {}
                    Err(problem) => problems.push(problem),
                }
            }
        }
        if problems.is_empty() { Ok(secrets) } else { Err(problems) }
    }

    /// The machines that have patches and are in no pool.
    pub fn unknown_machines(&self) -> Answer<BTreeSet<String>> {
        let mut unknown = BTreeSet::new();
        for PoolSummary { name, size, settings, .. } in &self.cluster.pools {
            // The host leaves out the names of a large pool.
            if self.pools.get(name).is_some_and(|pool| pool.machines.len() == *size as usize) {
                unknown.extend(PoolSettings::read(name, settings)?.machine_patches.into_keys());
            }
        }
        unknown.retain(|name| !self.pools.values().any(|pool| pool.machines.contains(name)));
        Ok(unknown)
    }
}

impl Talos {
    fn own_problems(&self) -> Vec<Problem> {
        let at = |key: &str, message: &str| Problem::new(format!("{SETTINGS}/{key}"), message);
        let mut problems = Vec::from_iter(self.schematic_problem(SETTINGS, &self.schematic));
        let name = self.installer.as_ref().and_then(|image| image.rsplit('/').next());
        if name.is_some_and(|name| name.is_empty() || name.contains([':', '@'])) {
            let problem = at("installer", "this must name an image, without a tag or digest");
            problems.push(problem.help("the tag is `flavour.version`"));
        }
        if matches!(&self.cni, Cni::Urls(urls) if urls.is_empty()) {
            problems.push(at("cni", "there is no URL").help("for no network plugin, write `none`"));
        }
        if matches!(self.cni, Cni::Flannel) && !self.kube_proxy {
            let problem = at("kube-proxy", "with Flannel, Services need kube-proxy");
            problems.push(problem.help("set `cni: none` and add a plugin that replaces it"));
        }
        if self.encryption() == Some(Encryption::Tpm) && !self.secure_boot {
            let problem = at("disk-encryption", "the TPM gives its key only to a signed Talos");
            problems.push(problem.help("set `secure-boot: true`, and boot a Secure Boot image"));
        }
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        };
        if !self.dns_domain.split('.').all(is_label) {
            problems.push(at("dns-domain", "this is not a DNS name in lower case"));
        }
        problems
    }

    fn schematic_problem(&self, parent: &str, schematic: &Option<String>) -> Option<Problem> {
        let id = schematic.as_ref()?;
        let problem = |message| Problem::new(format!("{parent}/schematic"), message);
        if self.installer.is_some() {
            return Some(problem("`installer` names the image already").help("remove one of them"));
        }
        let help = "Image Factory gives the ID when you upload a schematic";
        (!is_schematic(id))
            .then(|| problem("a schematic's ID is 64 lower-case hex digits").help(help))
    }

    pub(crate) fn encryption(&self) -> Option<Encryption> {
        match self.disk_encryption {
            DiskEncryption::Switch(on) => on.then_some(Encryption::NodeId),
            DiskEncryption::Keyed(key) => Some(key),
        }
    }
}

pub fn is_schematic(id: &str) -> bool {
    id.len() == 64 && id.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}
