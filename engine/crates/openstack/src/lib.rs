//! The OpenStack provider: Keystone, Nova, Neutron, Glance, Cinder and Octavia, in any number of regions.
//!
//! `survey` reads the cloud and answers the planner. `shared` and `machine` make the changes.

mod api;
mod balancer;
mod catalogue;
mod config;
mod firewall;
mod floating;
mod init;
mod keys;
mod kind;
mod machine;
mod mark;
mod options;
mod ports;
mod service;
mod shared;
mod site;
mod survey;
mod volumes;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::adoption::{Found, Selection};
use poolwright_model::grants::Grants;
use poolwright_model::machine::Machine;
use poolwright_model::mark::Owner;
use poolwright_model::provider::{
    Artefacts, Job, Login, Provider, Report, ResourceChange, Scope, Survey,
};
use poolwright_model::retry::{Patience, retry};
use poolwright_model::state::MachineRecord;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Result};
use tokio::sync::{Mutex, OnceCell};
use uuid::Uuid;

use crate::api::objects::FloatingIp;
use crate::api::{Api, Clouds};
use crate::config::{ConfigSources, Entry};
pub use crate::kind::OpenstackKind;
use crate::machine::Work;
use crate::machine::poller::Poller;
use crate::machine::supplies::Supplies;
use crate::options::{OpenstackKeys, ProviderId};
use crate::shared::{Change, Target, Task};
pub use crate::site::OpenstackSite;
use crate::survey::Snapshot;

const IMMOBILE: &str = "only the cloud's operator can move a server to another zone";

/// A cluster's ID and a region.
type Place = (Uuid, String);

pub struct Openstack {
    clouds: Clouds,
    grants: Grants,
    artefacts: Arc<dyn Artefacts>,
    /// By region.
    pollers: Mutex<HashMap<String, Arc<Poller>>>,
    /// Read for the first machine that needs them, and dropped when they may have changed.
    supplies: Mutex<HashMap<Place, Arc<OnceCell<Arc<Supplies>>>>>,
    /// From each cluster's last survey, by its ID. The port that holds one may be the user's.
    vips: Mutex<HashMap<Uuid, Option<IpAddr>>>,
}

impl Openstack {
    /// Reads `clouds.yaml`, `secure.yaml` and the `OS_*` variables. It does not contact the cloud.
    pub fn new(
        cloud: Option<&str>,
        clouds_file: Option<&Path>,
        grants: &Grants,
        artefacts: Arc<dyn Artefacts>,
    ) -> Result<Self> {
        let entry = Entry::load(cloud, clouds_file, &ConfigSources::of_process())?;
        Ok(Self {
            clouds: Clouds::new(entry)?,
            grants: grants.clone(),
            artefacts,
            pollers: Mutex::default(),
            supplies: Mutex::default(),
            vips: Mutex::default(),
        })
    }

    async fn api(&self, region: &str) -> Result<Api> {
        self.clouds.api(region).await
    }

    async fn without_a_cluster(&self) -> Result<Snapshot> {
        let nobody =
            Owner { tenant: String::new(), cluster: String::new(), cluster_id: Uuid::nil() };
        Snapshot::take(&self.clouds, &Scope::bare(&nobody), &self.grants).await
    }

    async fn work<'a>(&self, job: &'a Job<'a>) -> Result<Work<'a>> {
        let region = region_of(job.machine);
        let poller = self.pollers.lock().await.entry(region.to_owned()).or_default().clone();
        Ok(Work { api: self.api(region).await?, poller, job })
    }

    async fn supplies(&self, work: &Work<'_>) -> Result<Arc<Supplies>> {
        let place = (work.job.owner.cluster_id, work.api.region.clone());
        let cell = self.supplies.lock().await.entry(place).or_default().clone();
        let vip = self.vips.lock().await.get(&work.job.owner.cluster_id).copied().flatten();
        let read = || async { Supplies::read(&work.api, work.job.owner, vip).await.map(Arc::new) };
        cell.get_or_try_init(read).await.cloned()
    }
}

#[async_trait]
impl Provider for Openstack {
    /// Keystone's host. The project is not known without a login, so each machine notes its own.
    fn site(&self) -> String {
        format!("openstack:{}", self.clouds.main.config.identity.host_str().unwrap_or_default())
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(self.without_a_cluster().await?.inventory().clone())
    }

    async fn survey(&self, scope: &Scope<'_>) -> Result<Box<dyn Survey>> {
        let id = scope.owner.cluster_id;
        self.supplies.lock().await.retain(|(cluster, _), _| *cluster != id);
        let snapshot = Snapshot::take(&self.clouds, scope, &self.grants).await?;
        self.vips.lock().await.insert(id, snapshot.vip());
        Ok(Box::new(snapshot))
    }

    async fn find(&self, selection: &Selection) -> Result<Vec<Found>> {
        Ok(self.without_a_cluster().await?.found(selection))
    }

    async fn change_resource(
        &self,
        owner: &Owner,
        change: &ResourceChange,
        report: &dyn Report,
    ) -> Result<()> {
        let Change { region, key, task, .. } = Change::of(change)?;
        let api = self.api(&region).await?;
        let target = Target { api: &api, owner, key: &key, artefacts: &*self.artefacts, report };
        let outcome = persist(|| target.apply(&task)).await;
        self.supplies.lock().await.remove(&(owner.cluster_id, region));
        outcome
    }

    async fn public_endpoint(
        &self,
        owner: &Owner,
        change: &ResourceChange,
    ) -> Result<Option<IpAddr>> {
        let Change { region, key, task: Task::PublicEndpoint { .. }, .. } = Change::of(change)?
        else {
            return Ok(None);
        };
        let found: Vec<FloatingIp> = self.api(&region).await?.find(owner, &[&key]).await?;
        Ok(found.first().map(|floating| floating.floating_ip_address))
    }

    /// As the OpenStack cloud controller writes it, without and with `OS_CCM_REGIONAL`.
    fn provider_id(&self, record: &MachineRecord) -> Option<String> {
        let region = match record.machine.hardware.openstack().provider_id? {
            ProviderId::Plain => "",
            ProviderId::Regional => region_of(&record.machine),
        };
        Some(format!("openstack://{region}/{}", record.footprint.id.as_ref()?))
    }

    async fn create(&self, job: &Job<'_>, login: Option<&Login>) -> Result<()> {
        let work = self.work(job).await?;
        let supplies = self.supplies(&work).await?;
        persist(|| work.create(&supplies, login)).await
    }

    async fn mark(&self, job: &Job<'_>) -> Result<()> {
        let work = self.work(job).await?;
        persist(|| work.put_marks()).await
    }

    async fn unmark(&self, job: &Job<'_>) -> Result<()> {
        let work = self.work(job).await?;
        persist(|| work.remove_marks()).await
    }

    async fn update(&self, job: &Job<'_>) -> Result<()> {
        if job.machine.adopted {
            return Ok(());
        }
        let work = self.work(job).await?;
        let supplies = self.supplies(&work).await?;
        persist(|| work.update(&supplies)).await
    }

    /// A port has its address before its server exists, so `create` has remembered them all.
    async fn discover(&self, _: &Job<'_>) -> Result<()> {
        Ok(())
    }

    /// Machines boot from disk images here, and never have installation media.
    async fn finish_install(&self, _: &Job<'_>) -> Result<()> {
        Ok(())
    }

    async fn mark_used(&self, job: &Job<'_>) -> Result<()> {
        let work = self.work(job).await?;
        persist(|| work.mark_used()).await
    }

    async fn start(&self, job: &Job<'_>) -> Result<()> {
        let work = self.work(job).await?;
        persist(|| work.start()).await
    }

    async fn migrate(&self, job: &Job<'_>, host: &str) -> Result<()> {
        Err(Failure::refused(format!("{} cannot move to {host}: {IMMOBILE}", job.machine.name)))
    }

    async fn check_unlocked(&self, job: &Job<'_>) -> Result<()> {
        self.work(job).await?.check_unlocked().await
    }

    async fn stop(&self, job: &Job<'_>) -> Result<()> {
        let work = self.work(job).await?;
        persist(|| work.stop()).await
    }

    async fn delete(&self, job: &Job<'_>) -> Result<()> {
        let work = self.work(job).await?;
        persist(|| work.delete()).await
    }
}

/// A host is `REGION/ZONE`.
fn region_of(machine: &Machine) -> &str {
    machine.region.as_deref().or(machine.host.split('/').next()).unwrap_or_default()
}

/// Repeats work that looks before it acts, while the cloud is busy or its answers get lost.
async fn persist<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    retry(work, |failure| Patience::Brief.if_transient(failure)).await
}
