//! Proxmox VE, as it is registered.

use std::sync::Arc;

use clap::{Args, FromArgMatches};
use poolwright_model::grants::{Grants, allows, common, first_shared};
use poolwright_model::hardware::Hardware;
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::site::ProviderSite;
use poolwright_provider_kit::init::Questions;
use poolwright_provider_kit::{
    Check, Environment, Part, PinnedIds, PoolExtent, ProviderKind, Variables,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::init::Flags;
use crate::options::{
    HA_GRANT, IdRange, KEY, PCI_GRANTS, POOL_GRANTS, ProxmoxGrants, ProxmoxHardware,
    ProxmoxOptions, SNIPPET_GRANTS, VMID_GRANTS, check_pool,
};
use crate::site;
use crate::vmids;

pub struct ProxmoxKind;

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct InSite {
    /// A Proxmox VE cluster.
    proxmox: Option<site::Keys>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
#[expect(dead_code, reason = "only its schema is used")]
struct InGrants {
    vmids: Option<Vec<IdRange>>,
    resource_pools: Option<Vec<String>>,
    pci_mappings: Option<Vec<String>>,
    /// For `proxmox.vendor-snippet`, each as `STORAGE:snippets/FILE`.
    snippets: Option<Vec<String>>,
    /// Whether a pool may have `proxmox.ha`.
    ha: Option<bool>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct InPool {
    /// Settings for Proxmox only.
    proxmox: Option<ProxmoxOptions>,
}

impl ProviderKind for ProxmoxKind {
    fn key(&self) -> &'static str {
        KEY
    }

    fn schema(&self, part: Part, generator: &mut SchemaGenerator) -> Option<Schema> {
        match part {
            Part::Site => Some(InSite::json_schema(generator)),
            Part::Grants => Some(InGrants::json_schema(generator)),
            Part::Pool => Some(InPool::json_schema(generator)),
            Part::Network => None,
        }
    }

    fn site(
        &self,
        written: Value,
        environment: Environment,
        check: &mut dyn Check,
    ) -> Option<Arc<dyn ProviderSite>> {
        let keys = check.decode("/proxmox", written)?;
        Some(Arc::new(site::read(check, keys, environment)?))
    }

    fn variables(&self) -> Variables {
        Variables { pattern: "PROXMOX_VE_*", main: "PROXMOX_VE_ENDPOINT" }
    }

    fn site_from_variables(&self, environment: Environment) -> Option<Value> {
        let endpoint = environment(self.variables().main)?;
        let insecure = environment("PROXMOX_VE_INSECURE").map(|on| on == "true" || on == "1");
        Some(json!({ "endpoint": endpoint, "insecure": insecure }))
    }

    fn pool_options(
        &self,
        written: Value,
        pool: PoolExtent<'_>,
        grants: &Grants,
        check: &mut dyn Check,
    ) -> Option<Value> {
        let options = check.decode(&format!("{}/{KEY}", pool.path), written)?;
        Some(json!(check_pool(check, pool, grants, options)))
    }

    fn pinned_ids(&self, hardware: &Hardware) -> Option<PinnedIds> {
        let first = hardware.proxmox().first_vmid?;
        Some(PinnedIds { first, noun: "VMID", key: "proxmox/first-vmid" })
    }

    /// A tenant has no resource pool, device, snippet or high availability unless its own grants say so.
    fn narrow_grants(&self, own: &Grants, site: &Grants, both: &mut ProviderKeys) {
        let vmids = common(own.vmids().clone(), site.vmids(), |a, b| {
            let (first, last) = (a.first.max(b.first), a.last.min(b.last));
            (first <= last).then_some(IdRange { first, last })
        });
        both.set(VMID_GRANTS, vmids);
        for (key, own, site) in [
            (POOL_GRANTS, own.resource_pools(), site.resource_pools()),
            (PCI_GRANTS, own.pci_mappings(), site.pci_mappings()),
            (SNIPPET_GRANTS, own.snippets(), site.snippets()),
        ] {
            both.set(key, Vec::from_iter(own.iter().flatten().filter(|name| allows(site, *name))));
        }
        both.set(HA_GRANT, own.ha() == Some(true) && site.allows_ha());
    }

    fn withhold(&self, own: &mut Grants, others: &[Grants]) {
        let theirs = others.iter().flat_map(|other| other.vmids().iter().flatten());
        own.providers.set(vmids::WITHHELD, Vec::from_iter(theirs));
    }

    fn shared_grant(&self, ours: &Grants, theirs: &Grants) -> Option<(&'static str, usize)> {
        let overlap = |a: &IdRange, b: &IdRange| a.first <= b.last && b.first <= a.last;
        let vmids = first_shared(ours.vmids(), theirs.vmids(), overlap);
        let pools = first_shared(ours.resource_pools(), theirs.resource_pools(), String::eq);
        vmids.map(|index| (VMID_GRANTS, index)).or(pools.map(|index| (POOL_GRANTS, index)))
    }

    fn add_init_flags(&self, command: clap::Command) -> clap::Command {
        Flags::augment_args(command.next_help_heading("Proxmox"))
    }

    fn init_questions(&self, flags: &clap::ArgMatches) -> Result<Box<dyn Questions>, clap::Error> {
        Ok(Box::new(Flags::from_arg_matches(flags)?))
    }
}
