//! The Proxmox VE provider. It needs nothing but the HTTP API.
//!
//! `api` speaks the protocol, `vm` reads and compares configurations, `survey` answers the
//! planner, and `machine` and `shared` make changes. `kind` registers it, with its `site` keys,
//! its `options` and its `init` questions.

mod api;
mod catalogue;
mod devices;
mod found;
mod ha;
mod init;
mod kind;
mod machine;
mod nodes;
mod options;
mod placement;
mod prerequisites;
mod privileges;
mod relocation;
mod route;
mod shared;
mod site;
mod survey;
mod tags;
mod version;
mod vm;
mod vmids;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use poolwright_model::adoption::{Found, Selection};
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Hardware, ImageSource};
use poolwright_model::mark::Owner;
use poolwright_model::provider::{
    Artefacts, Job, Login, Provider, Report, ResourceChange, Scope, Survey,
};
use poolwright_model::state::MachineRecord;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, FailureKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

pub use crate::api::tls::{Presented, format_fingerprint, presented_certificate};
use crate::api::{Api, Outcome, persist};
use crate::catalogue::Catalogue;
pub use crate::kind::ProxmoxKind;
use crate::machine::Worker;
pub use crate::options::{CloneMode, IdRange, ProxmoxHardware, ProxmoxOptions};
use crate::relocation::Relocator;
pub use crate::site::{MemoryPolicy, ProxmoxCredentials, ProxmoxSite, Trust};
use crate::tags::TagRules;
use crate::vmids::ClaimedIds;

pub struct Proxmox {
    api: Api,
    site: String,
    grants: Grants,
    artefacts: Arc<dyn Artefacts>,
    clones_per_storage: usize,
    memory: MemoryPolicy,
    /// Held while resources and rules of high availability change, since machines share the rules.
    ha_turn: tokio::sync::Mutex<()>,
    /// From the last survey, so that creating a machine does not list the site again.
    catalogue: tokio::sync::Mutex<Option<Arc<Catalogue>>>,
    /// From each cluster's last survey, by its ID.
    relocators: Mutex<HashMap<Uuid, Arc<Relocator>>>,
    claimed: Arc<ClaimedIds>,
    rivals: survey::Rivals,
    copies: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Proxmox {
    pub fn new(site: &ProxmoxSite, grants: &Grants, artefacts: Arc<dyn Artefacts>) -> Result<Self> {
        Ok(Self {
            api: Api::new(site)?,
            site: format!("proxmox:{}", site.endpoint.host_str().unwrap_or_default()),
            grants: grants.clone(),
            artefacts,
            clones_per_storage: site.clones_per_storage.clamp(1, Semaphore::MAX_PERMITS),
            memory: site.memory,
            ha_turn: tokio::sync::Mutex::default(),
            catalogue: tokio::sync::Mutex::default(),
            relocators: Mutex::default(),
            claimed: Arc::default(),
            rivals: survey::Rivals::default(),
            copies: Mutex::default(),
        })
    }

    /// The `pveum` commands that let these credentials build a cluster from a template. Empty if
    /// they can already.
    pub async fn commands_for_missing_privileges(&self) -> Result<Vec<String>> {
        let catalogue = Catalogue::gather(self, BTreeSet::new()).await?;
        Ok(privileges::setup_commands(&catalogue.permissions, catalogue.version))
    }

    /// A catalogue that knows the template of `hardware`, if there is one.
    async fn catalogue_for(&self, hardware: &Hardware) -> Outcome<Arc<Catalogue>> {
        let mut cached = self.catalogue.lock().await;
        let mut names = cached.as_ref().map(|c| c.template_names.clone()).unwrap_or_default();
        let unknown = match &hardware.image.source {
            ImageSource::Template(name) => names.insert(name.clone()),
            ImageSource::Disk(_) | ImageSource::Iso(_) => false,
        };
        if let Some(catalogue) = cached.as_ref().filter(|_| !unknown) {
            return Ok(catalogue.clone());
        }
        let catalogue = Catalogue::gather(self, names).await?;
        Ok(cached.insert(Arc::new(catalogue)).clone())
    }

    fn relocator(&self, owner: &Owner) -> Result<Arc<Relocator>> {
        let relocators = self.relocators.lock().unwrap_or_else(PoisonError::into_inner);
        let relocator = relocators.get(&owner.cluster_id).cloned();
        relocator.ok_or_else(|| Failure::site("a migration needs a survey of the site first"))
    }

    /// As the last survey found them.
    async fn tag_rules(&self) -> TagRules {
        let cached = self.catalogue.lock().await;
        cached.as_ref().map(|catalogue| catalogue.tag_rules.clone()).unwrap_or_default()
    }

    /// Waits for a turn to copy a disk onto the storage at `place`.
    async fn turn_to_copy(&self, place: String) -> Option<OwnedSemaphorePermit> {
        let turns = {
            let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
            let turns = || Arc::new(Semaphore::new(self.clones_per_storage));
            copies.entry(place).or_insert_with(turns).clone()
        };
        turns.acquire_owned().await.ok()
    }
}

#[async_trait]
impl Provider for Proxmox {
    fn site(&self) -> String {
        self.site.clone()
    }

    async fn inventory(&self) -> Result<Inventory> {
        Ok(survey::inventory(self).await?)
    }

    async fn survey(&self, scope: &Scope<'_>) -> Result<Box<dyn Survey>> {
        let snapshot = survey::take(self, scope).await?;
        *self.catalogue.lock().await = Some(snapshot.catalogue.clone());
        let mut relocators = self.relocators.lock().unwrap_or_else(PoisonError::into_inner);
        relocators.insert(scope.owner.cluster_id, snapshot.relocator.clone());
        Ok(Box::new(snapshot))
    }

    async fn find(&self, selection: &Selection) -> Result<Vec<Found>> {
        Ok(found::find(self, selection).await?)
    }

    async fn change_resource(
        &self,
        owner: &Owner,
        change: &ResourceChange,
        report: &dyn Report,
    ) -> Result<()> {
        let change = shared::Change::of(change)?;
        persist(report, || change.make(self, owner, report)).await
    }

    async fn create(&self, job: &Job<'_>, login: Option<&Login>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.create(login)).await
    }

    async fn mark(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.mark()).await
    }

    async fn unmark(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.unmark()).await
    }

    async fn update(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.update()).await
    }

    async fn discover(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.discover()).await
    }

    async fn read_guest_file(&self, job: &Job<'_>, path: &str) -> Result<Option<String>> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.read_guest_file(path)).await
    }

    fn provider_id(&self, record: &MachineRecord) -> Option<String> {
        nodes::provider_id(record)
    }

    async fn finish_install(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.eject_installer()).await
    }

    async fn mark_used(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.mark_used()).await
    }

    async fn start(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.start()).await
    }

    async fn migrate(&self, job: &Job<'_>, host: &str) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.relocate(host)).await
    }

    async fn check_unlocked(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        let obstacle = persist(job.log, || worker.foreign_lock()).await?;
        obstacle.map_or(Ok(()), |problem| {
            Err(Failure::transient(problem.message)
                .kind(FailureKind::Locked)
                .help(problem.help.unwrap_or_default()))
        })
    }

    async fn stop(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.stop()).await
    }

    async fn delete(&self, job: &Job<'_>) -> Result<()> {
        let worker = Worker::new(self, job);
        persist(job.log, || worker.delete()).await
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(8006),
        failure_persistence: None,
        ..Default::default()
    }
}
