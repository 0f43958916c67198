//! What a plan program is told of the site, and its call.

use poolwright_document::{self as document, Document};
use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::plan::PluginStamp;
use poolwright_model::plugin::World;
use poolwright_model::provider::{Dimensions, Sighting};
use poolwright_model::site::Policy;
use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::facts::{self, ExistingCluster, ExistingMachine, PlanFacts, Previous};
use poolwright_model::{Labels, Result};
use poolwright_planner::{Refusal, visible_inventory};
use serde_json::json;

use crate::library::Loader;
use crate::source::explain;
use crate::{Runner, off_thread, site_rules};

/// A plan program, with `--values` files and `--set` arguments.
#[derive(Clone)]
pub(crate) struct Call {
    pub program: PluginSource,
    pub values: Vec<Document>,
    pub sets: Vec<String>,
}

impl Call {
    /// With no `inventory`, it sees an empty site. A tag is pinned on the way.
    pub fn evaluate(
        &mut self,
        inventory: Option<&Inventory>,
        loader: &dyn Loader,
        policy: &Policy,
    ) -> Result<(Document, PluginStamp)> {
        site_rules::check_program(&self.program, policy)?;
        site_rules::pin(&mut self.program, loader, &mut Labels::new())?;
        let source = self.program.clone();
        let program = loader.program(&PluginRef { source, sha256: None, settings: json!({}) })?;
        let name = &program.description().name;
        let inputs = document::inputs(&program.description().schema, &self.values, &self.sets)?;
        let (provider, hosts, images) = Default::default();
        let empty = Inventory { provider, hosts, images, extra: "{}".to_owned() };
        let text = (program.plan(&inputs.to_string(), inventory.unwrap_or(&empty)))
            .map_err(|error| explain(None, Refusal::of_plugin("plan", name, error)))?;
        // One line of JSON would make every error point at line 1.
        let label = format!("the document of the plan `{name}`");
        let written = Document::parse(&label, &text)?;
        let document = Document::of_value(&label, written.value(), &written.numerals())?;
        Ok((document, PluginStamp::of(World::Plan, &*program)))
    }
}

impl Runner {
    /// Only the program knows which cluster it is about, so it is first asked as for a new one. If
    /// it then refuses, perhaps because its own machines fill the site, each cluster is tried.
    pub(crate) async fn inventory_for(&self, call: &Call) -> Result<Inventory> {
        let (mut site, clusters) = (self.inventory().await?, self.clusters().await?);
        self.add_facts(&mut site, None);
        if clusters.is_empty() {
            return Ok(site);
        }
        let named = self.name_given(call, &site).await?;
        for cluster in clusters.iter().filter(|it| named.as_ref().is_none_or(|name| name == *it)) {
            let inventory = self.inventory_without(cluster, site.clone()).await;
            match (&named, inventory) {
                (Some(_), inventory) => return inventory,
                (None, Ok(inventory))
                    if self.name_given(call, &inventory).await?.as_ref() == Some(cluster) =>
                {
                    return Ok(inventory);
                }
                (None, _) => {}
            }
        }
        Ok(site)
    }

    /// None if the program fails or refuses, which its next call reports.
    async fn name_given(&self, call: &Call, inventory: &Inventory) -> Result<Option<String>> {
        let (mut call, inventory) = (call.clone(), inventory.clone());
        let (loader, policy) = (self.loader.clone(), self.site.policy.clone());
        off_thread(move || {
            let (document, _) = call.evaluate(Some(&inventory), &*loader, &policy).ok()?;
            document.value()["name"].as_str().map(str::to_owned)
        })
        .await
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
                let disks =
                    pool.and_then(|pool| survey.candidate(pool, &at).ok()).map(|it| it.disks);
                for host in &mut site.hosts {
                    let is_here = host.name == at;
                    for storage in host.storages.iter_mut().filter(|it| is_here || it.shared) {
                        let own =
                            disks.iter().flatten().filter(|disk| disk.storage == storage.name);
                        let free =
                            own.fold(storage.free, |free, disk| free.saturating_add(disk.size));
                        storage.free = free.min(storage.total);
                    }
                    if is_here {
                        host.used_cores = host.used_cores.saturating_sub(cores);
                        host.used_memory = host.used_memory.saturating_sub(memory);
                        let mut devices = host.devices();
                        for (kind, taken) in
                            pool.map(|pool| survey.devices(pool, &at)).unwrap_or_default()
                        {
                            devices
                                .entry(kind)
                                .and_modify(|it| it.used = it.used.saturating_sub(taken));
                        }
                        host.set_devices(&devices);
                    }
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
