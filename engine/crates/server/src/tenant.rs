//! What the operator lays down for a tenant.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use poolwright_model::cluster::PluginRef;
use poolwright_model::grants::{Grants, MacRange, common, first_shared};
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::state::{MachineRecord, State};
use poolwright_model::units::{AddressRange, Mac, Size};
use poolwright_model::{Problem, Result, oci};
use poolwright_runner::{Document, PROVIDERS, WrittenPlugin, is_dns_label, schema_of, site_guards};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::people::{Right, Role};

/// What the operator lays down for a tenant.
#[derive(Deserialize, JsonSchema)]
struct TenantFile {
    grants: Grants,
    #[serde(default)]
    quotas: Quotas,
    /// They run on each of its plans, after the site's.
    #[serde(default)]
    guards: Vec<WrittenPlugin>,
    /// What the members of each of the OIDC provider's groups may do.
    #[serde(default)]
    groups: BTreeMap<String, Right>,
    #[serde(default)]
    approval: ApprovalRules,
    #[serde(default)]
    watch: Watch,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Tenant {
    pub grants: Grants,
    pub quotas: Quotas,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<PluginRef>,
    pub groups: BTreeMap<String, Right>,
    pub approval: ApprovalRules,
    pub watch: Watch,
    pub suspended: bool,
    /// When an earlier tenant of this name was removed. Its log and backups are not this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namesake_removed: Option<Removal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// Its number in the audit log.
    pub entry: i64,
    pub time: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct ApprovalRules {
    /// Whoever asked for a plan cannot approve it.
    pub separate: bool,
    /// The role that it takes to override a guard's finding.
    pub override_role: Role,
}

impl Default for ApprovalRules {
    fn default() -> Self {
        Self { separate: false, override_role: Role::Apply }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Watch {
    /// The hours between two backups of a cluster. 0: none are taken on a schedule.
    pub backup_hours: u16,
    /// How many scheduled backups of each cluster are kept, and how many that people asked for.
    #[schemars(range(min = 1))]
    pub backups_kept: u16,
    pub webhook: Option<Webhook>,
}

impl Default for Watch {
    fn default() -> Self {
        Self { backup_hours: 24, backups_kept: 7, webhook: None }
    }
}

/// It is told when a cluster's findings change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Webhook {
    /// It must be under `grants.urls`.
    pub url: String,
    /// The name of the tenant's stored secret that signs each message.
    pub secret: String,
}

/// For all of a tenant's clusters together. One that is left out, and has no default, is unlimited.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Quotas {
    pub machines: Option<u64>,
    pub cores: Option<u64>,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
    /// The size of all uploaded components.
    pub uploads: Size,
    /// No backup is taken once all of them together have this size.
    pub backups: Size,
    /// For one call of an uploaded plugin. It cannot raise the site's limit.
    pub fuel: Option<u64>,
    /// How many runs are planned or applied at once.
    #[schemars(range(min = 1))]
    pub runs: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        let ((machines, cores, memory, disk, fuel), uploads) = (Default::default(), Size::mib(256));
        Self { machines, cores, memory, disk, uploads, backups: Size::gib(100), fuel, runs: 2 }
    }
}

impl Tenant {
    pub fn schema() -> Value {
        schema_of::<TenantFile>()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let TenantFile { grants, quotas, guards, groups, approval, watch } = document.decode()?;
        let guards = site_guards(&document, path, guards)?;
        let tenant = Self { grants, quotas, guards, groups, approval, watch, ..Self::default() };
        let Grants { addresses, images, networks, paths, variables, .. } = &tenant.grants;
        let mut problems = Vec::new();
        let listed = [addresses.is_some(), images.is_some(), networks.is_some()];
        for (key, _) in
            ["addresses", "images", "networks"].iter().zip(listed).filter(|pair| !pair.1)
        {
            let problem = Problem::new(format!("/grants/{key}"), format!("`{key}` is missing"));
            problems.push(problem.help("without it, the tenant would share every other tenant's"));
        }
        if !paths.is_empty() || !variables.is_empty() {
            problems.push(Problem::new("/grants", "a tenant cannot have local paths or variables"));
        }
        if tenant.grants.registries.iter().flatten().any(|it| !it.starts_with(oci::SCHEME)) {
            let message = "write each as `oci://HOST` or `oci://HOST/PATH`";
            problems.push(Problem::new("/grants/registries", message));
        }
        let within = tenant.grants_within(&Grants::default());
        if tenant.watch.webhook.as_ref().is_some_and(|hook| !within.allows_url(&hook.url)) {
            let problem = Problem::new("/watch/webhook/url", "this URL is not granted");
            problems.push(problem.help("list it under `grants.urls`"));
        }
        for (group, right) in &tenant.groups {
            let at = format!("/groups/{}/clusters", group.replace('~', "~0").replace('/', "~1"));
            if document.value().pointer(&at).is_some_and(Value::is_null) {
                let problem = Problem::new(&at, "this lists no clusters");
                problems.push(problem.help("name some, or leave the key out to mean all"));
            }
            let wrong = right.clusters.iter().flatten().filter(|name| !is_dns_label(name));
            problems.extend(
                wrong.map(|name| Problem::new(&at, format!("`{name}` is no cluster's name"))),
            );
        }
        if problems.is_empty() { Ok(tenant) } else { Err(document.explain(problems).into()) }
    }

    /// Something that only one of the two tenants may have.
    pub fn overlap(&self, other: &Self) -> Option<String> {
        let (ours, theirs) = (&self.grants, &other.grants);
        let addresses = first_shared(&ours.addresses, &theirs.addresses, AddressRange::overlaps);
        let macs = first_shared(&ours.macs, &theirs.macs, |a, b| a.meet(b).is_some());
        let (key, index) = (addresses.map(|index| ("addresses", index)))
            .or_else(|| PROVIDERS.iter().find_map(|kind| kind.shared_grant(ours, theirs)))
            .or(macs.map(|index| ("macs", index)))?;
        Some(format!("`grants.{key}.{index}`"))
    }

    /// What another tenant's cluster has, and these grants would let this one build on.
    pub fn trespass(&self, theirs: &State) -> Option<String> {
        let records = theirs.machines.values().chain(&theirs.cluster.abandoned);
        let views = Vec::from_iter(records.map(MachineRecord::view));
        let addresses = views.iter().flat_map(|view| view.addresses.clone());
        let mut addresses = addresses.chain(theirs.cluster.spec.endpoint_address());
        let mut macs = views.iter().flat_map(|view| view.macs.clone());
        let is_granted = |mac: &Mac| {
            self.grants.macs.iter().flatten().any(|range| (range.first..=range.last).contains(mac))
        };
        let address = addresses.find(|address| self.grants.allows_address(*address));
        (address.map(|address| format!("`grants.addresses` has {address}")))
            .or_else(|| macs.find(is_granted).map(|mac| format!("`grants.macs` has {mac}")))
    }

    pub fn rights_of(&self, groups: &[String]) -> Vec<Right> {
        groups.iter().filter_map(|group| self.groups.get(group)).cloned().collect()
    }

    /// What both the site and the tenant's own grants allow. URLs, charts, registries and MACs are
    /// granted only by name.
    pub fn grants_within(&self, site: &Grants) -> Grants {
        fn same<T: PartialEq + Clone>(a: &T, b: &T) -> Option<T> {
            (a == b).then(|| a.clone())
        }
        let own = self.grants.clone();
        let mut providers = ProviderKeys::default();
        PROVIDERS.iter().for_each(|kind| kind.narrow_grants(&own, site, &mut providers));
        Grants {
            hosts: common(own.hosts, &site.hosts, same),
            storages: common(own.storages, &site.storages, same),
            images: common(own.images, &site.images, same),
            networks: common(own.networks, &site.networks, same),
            vlans: common(own.vlans, &site.vlans, same),
            addresses: common(own.addresses, &site.addresses, |a, b| {
                AddressRange::new(a.first().max(b.first()), a.last().min(b.last()))
            }),
            macs: common(Some(own.macs.unwrap_or_default()), &site.macs, MacRange::meet),
            providers,
            urls: Some(own.urls.into_iter().flatten().filter(|url| site.allows_url(url)).collect()),
            charts: Some(
                own.charts.into_iter().flatten().filter(|it| site.allows_chart(it)).collect(),
            ),
            registries: Some(
                own.registries
                    .into_iter()
                    .flatten()
                    .filter(|it| site.allows_registry(it))
                    .collect(),
            ),
            plugin_folder: None,
            paths: Vec::new(),
            variables: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_tenant_gets_no_more_than_the_site_grants() {
        let site = json!({
            "hosts": ["a"], "images": ["x", "y"], "addresses": ["10.0.0.0/28"], "paths": ["/"],
            "vmids": [{ "first": 100, "last": 199 }], "urls": ["https://a.example/ours"],
        });
        let tenant = json!({ "grants": {
            "images": ["y", "z"], "addresses": ["10.0.0.8-10.0.0.99", "10.1.0.0/24"],
            "vmids": [{ "first": 150, "last": 250 }], "urls": ["https://a.example"],
        }});
        let expected = json!({
            "hosts": ["a"], "images": ["y"], "addresses": ["10.0.0.8-10.0.0.15"],
            "vmids": [{ "first": 150, "last": 199 }], "urls": [], "charts": [], "registries": [],
            "resource-pools": [], "macs": [],
            "pci-mappings": [], "snippets": [], "ha": false, "security-groups": [],
        });
        let granted =
            from_value::<Tenant>(tenant).unwrap().grants_within(&from_value(site).unwrap());
        assert_eq!(granted, from_value(expected).unwrap());
    }
}
