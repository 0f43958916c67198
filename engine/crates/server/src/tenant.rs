//! What the operator lays down for a tenant.

use std::path::Path;

use poolwright_model::cluster::PluginRef;
use poolwright_model::grants::{Grants, MacRange, common, first_shared};
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::units::{AddressRange, Size};
use poolwright_model::{Problem, Result, oci};
use poolwright_runner::{Document, PROVIDERS, WrittenPlugin, site_guards};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a token may do. Each role includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    View,
    Plan,
    Apply,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Plan => "plan",
            Self::Apply => "apply",
        }
    }
}

impl std::str::FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let role = [Self::View, Self::Plan, Self::Apply].into_iter().find(|r| r.name() == text);
        role.ok_or_else(|| "choose from: view, plan, apply".to_owned())
    }
}

#[derive(Deserialize, JsonSchema)]
struct TenantFile {
    grants: Grants,
    #[serde(default)]
    quotas: Quotas,
    #[serde(default)]
    guards: Vec<WrittenPlugin>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub grants: Grants,
    #[serde(default)]
    pub quotas: Quotas,
    /// They run on each of its plans, after the site's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<PluginRef>,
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
    /// For one call of an uploaded plugin. It cannot raise the site's limit.
    pub fuel: Option<u64>,
    /// How many runs are planned or applied at once.
    #[schemars(range(min = 1))]
    pub runs: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        let uploads = Size::mib(256);
        Self { machines: None, cores: None, memory: None, disk: None, uploads, fuel: None, runs: 2 }
    }
}

impl Tenant {
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let TenantFile { grants, quotas, guards } = document.decode()?;
        let tenant = Self { grants, quotas, guards: site_guards(&document, path, guards)? };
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
