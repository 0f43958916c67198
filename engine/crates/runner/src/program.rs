//! What a plan program is told of the site, and its call.

use std::sync::Arc;

use poolwright_document::{self as document, Document};
use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::plan::PluginStamp;
use poolwright_model::plugin::{PlanProgram, World};
use poolwright_model::provider::{Dimensions, Sighting};
use poolwright_model::site::Policy;
use poolwright_model::wit::common::{Host, Inventory};
use poolwright_model::wit::facts::{self, ExistingCluster, ExistingMachine, PlanFacts, Previous};
use poolwright_model::{Labels, Result};
use poolwright_planner::{Refusal, visible_inventory};
use serde_json::json;

use crate::library::Loader;
use crate::refusal::explain;
use crate::{Runner, off_thread, site_rules};

/// A plan program, with `--values` files and `--set` arguments.
pub(crate) struct Call {
    pub program: PluginSource,
    pub values: Vec<Document>,
    pub sets: Vec<String>,
}

/// One that is loaded, with inputs that fit its schema.
#[derive(Clone)]
pub(crate) struct Ready {
    /// With its tag pinned.
    pub source: PluginSource,
    program: Arc<dyn PlanProgram>,
    inputs: String,
}

impl Call {
    pub fn prepare(self, loader: &dyn Loader, policy: &Policy) -> Result<Ready> {
        let mut plugin = PluginRef { source: self.program, sha256: None, settings: json!({}) };
        site_rules::check(&plugin.source, policy)?;
        site_rules::pin(&mut plugin.source, loader, &mut Labels::new())?;
        let program = loader.program(&plugin)?;
        let inputs = document::inputs(&program.description().schema, &self.values, &self.sets)?;
        Ok(Ready { source: plugin.source, program, inputs: inputs.to_string() })
    }
}

impl Ready {
    /// With no `inventory`, it sees an empty site.
    pub fn evaluate(&self, inventory: Option<&Inventory>) -> Result<(Document, PluginStamp)> {
        let Self { program, inputs, .. } = self;
        let name = &program.description().name;
        let (provider, hosts, images) = Default::default();
        let empty = Inventory { provider, hosts, images, extra: "{}".to_owned() };
        let text = (program.plan(inputs, inventory.unwrap_or(&empty)))
            .map_err(|error| explain(None, Refusal::of_plugin("plan", name, error)))?;
        let label = format!("the document of the plan `{name}`");
        let written = Document::parse(&label, &text)?;
        let document = Document::of_value(&label, written.value(), &written.numerals())?;
        Ok((document, PluginStamp::of(World::Plan, &**program)))
    }

    /// None if the program fails or refuses, which its next call reports.
    async fn name_given(&self, inventory: &Inventory) -> Result<Option<String>> {
        let (program, inventory) = (self.clone(), inventory.clone());
        off_thread(move || {
            let (document, _) = program.evaluate(Some(&inventory)).ok()?;
            document.value()["name"].as_str().map(str::to_owned)
        })
        .await
    }
}

impl Runner {
    /// Only the program knows which cluster it is about, so it is first asked as for a new one. If
    /// it then refuses, perhaps because its own machines fill the site, each cluster is tried.
    pub(crate) async fn inventory_for(&self, call: Call) -> Result<Inventory> {
        let (mut site, clusters) = (self.inventory().await?, self.clusters().await?);
        self.add_facts(&mut site, None);
        if clusters.is_empty() {
            return Ok(site);
        }
        let (loader, policy) = (self.loader.clone(), self.site.policy.clone());
        let program = off_thread(move || call.prepare(&*loader, &policy)).await??;
        let named = program.name_given(&site).await?;
        for cluster in clusters.iter().filter(|it| named.as_ref().is_none_or(|name| name == *it)) {
            let inventory = self.inventory_without(cluster, site.clone()).await;
            match (&named, inventory) {
                (Some(_), inventory) => return inventory,
                (None, Ok(inventory))
                    if program.name_given(&inventory).await?.as_ref() == Some(cluster) =>
                {
                    return Ok(inventory);
                }
                (None, _) => {}
            }
        }
        Ok(site)
    }

    /// The `site` with what the cluster takes counted as free, so that a program that goes by free
    /// capacity comes to the same answer again.
    async fn inventory_without(&self, cluster: &str, mut site: Inventory) -> Result<Inventory> {
        let state = self.state(cluster).await?;
        let record = &state.cluster;
        let survey = self.survey(&record.owner, Some(&record.spec), Some(&state)).await?;
        // Unlike the plain inventory, it counts the cluster's machines whether or not they run.
        let Policy { grants, host_labels, .. } = &self.site.policy;
        for seen in visible_inventory(survey.inventory(), grants, host_labels).hosts {
            if let Some(host) = site.hosts.iter_mut().find(|host| host.name == seen.name) {
                let devices = Some(seen.devices())
                    .filter(|it| !it.is_empty())
                    .unwrap_or_else(|| host.devices());
                *host = seen;
                host.set_devices(&devices);
            }
        }

        let mut machines = Vec::new();
        for known in state.machines.values() {
            let (machine, mut at) = (&known.machine, known.machine.host.clone());
            let Dimensions { cores, memory, disk } = survey.dimensions(machine);
            if let Sighting::Present { host, .. } | Sighting::Broken { host, .. } =
                survey.sighting(known)
            {
                at = host;
                let pool = record.spec.pools.get(&machine.pool);
                let disks = pool.and_then(|pool| survey.candidate(pool, &at).ok());
                for disk in disks.iter().flat_map(|candidate| &candidate.disks) {
                    free_storage(&mut site.hosts, &at, &disk.storage, disk.size);
                }
                if let Some(host) = site.hosts.iter_mut().find(|host| host.name == at) {
                    host.used_cores = host.used_cores.saturating_sub(cores);
                    host.used_memory = host.used_memory.saturating_sub(memory);
                    let mut devices = host.devices();
                    for (kind, taken) in pool.iter().flat_map(|pool| survey.devices(pool, &at)) {
                        devices
                            .entry(kind)
                            .and_modify(|it| it.used = it.used.saturating_sub(taken));
                    }
                    host.set_devices(&devices);
                }
            }
            if !machine.surge {
                let (name, pool, role) =
                    (machine.name.clone(), machine.pool.clone(), machine.role.clone());
                machines.push(ExistingMachine { name, pool, role, host: at, cores, memory, disk });
            }
        }
        let last_run =
            Previous { document: record.document.clone(), version: record.spec.version.clone() };
        self.add_facts(
            &mut site,
            Some(ExistingCluster { name: cluster.to_owned(), last_run, machines }),
        );
        Ok(site)
    }

    fn add_facts(&self, inventory: &mut Inventory, cluster: Option<ExistingCluster>) {
        let (left, name) = (&self.caller.quota_left, cluster.as_ref().map(|it| it.name.clone()));
        let quota_left = left.get(&name).or(left.get(&None)).copied().unwrap_or_default();
        let grants = json!(self.site.policy.grants);
        facts::set(&mut inventory.extra, json!(PlanFacts { grants, quota_left, cluster }));
    }
}

/// Every host that shares the storage sees it freed.
fn free_storage(hosts: &mut [Host], at: &str, name: &str, size: u64) {
    for host in hosts {
        let is_here = host.name == at;
        for storage in
            host.storages.iter_mut().filter(|it| it.name == name && (is_here || it.shared))
        {
            storage.free = storage.free.saturating_add(size).min(storage.total);
        }
    }
}
