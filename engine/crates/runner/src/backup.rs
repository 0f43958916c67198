//! Backups: where a run's snapshot goes, and where a restore's comes from.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use poolwright_model::blueprint::role;
use poolwright_model::intent::{Goal, Intent};
use poolwright_model::mark::{LOCAL_TENANT, Owner};
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource, Snapshots};
use poolwright_model::state::{Journal, State};
use poolwright_model::units::Size;
use poolwright_model::{Failure, Result};
use poolwright_planner::holds_datastore;
use poolwright_state::{Backup, BackupFile, BackupWriter, Store, Written};
use tokio::sync::Mutex;

use crate::{Order, Runner};

/// The backup that an order is about.
#[derive(Clone, Default)]
pub(crate) enum BackupPlace {
    /// An upgrade keeps its backup in the state.
    #[default]
    State,
    Into(BackupFile, Arc<OnceLock<Written>>),
    From(Arc<Backup>),
}

impl Order {
    /// For an order whose goal is a backup.
    #[must_use]
    pub fn writing(mut self, file: BackupFile) -> Self {
        self.backup = BackupPlace::Into(file, Arc::default());
        self
    }

    /// For an order whose goal is to restore this very backup.
    #[must_use]
    pub fn restoring(mut self, backup: Arc<Backup>) -> Self {
        self.backup = BackupPlace::From(backup);
        self
    }

    /// What an order for a backup has written, once that is in place.
    pub fn written(&self) -> Option<&Written> {
        match &self.backup {
            BackupPlace::Into(_, written) => written.get(),
            _ => None,
        }
    }
}

impl Runner {
    /// It goes by the last run's document.
    pub async fn order_backup(&self, cluster: &str, file: BackupFile) -> Result<Order> {
        let intent = Intent { goal: Goal::Backup, ..Intent::default() };
        Ok(self.order(intent, Some(cluster), None).await?.writing(file))
    }
}

/// What a backup of this cluster does not hold.
pub fn left_out(state: &State) -> Vec<String> {
    let blueprint = &state.cluster.blueprint;
    let (mut holders, mut pools) = (Vec::new(), BTreeSet::new());
    for machine in state.machines.values().map(|record| &record.machine) {
        let holds_data = role(blueprint, &machine.role).is_some_and(|role| role.holds_data);
        if holds_data && !holds_datastore(blueprint, &machine.role) {
            holders.push(format!("the files on {}", machine.name));
        } else if !machine.hardware.data_disks.is_empty() {
            pools.insert(format!("the data disks of the pool `{}`", machine.pool));
        }
    }
    let (volumes, site) = ("the contents of persistent volumes", "the site's file and credentials");
    [volumes.to_owned()].into_iter().chain(holders).chain(pools).chain([site.to_owned()]).collect()
}

/// One run's way to its backup.
pub(crate) struct RunSnapshots<'a> {
    pub store: &'a Store,
    pub journal: &'a dyn Journal,
    pub owner: &'a Owner,
    pub place: BackupPlace,
    pub writer: Mutex<Option<Arc<BackupWriter>>>,
}

impl RunSnapshots<'_> {
    /// Drops a backup that was begun and not kept.
    pub async fn discard(&self) {
        if let Some(writer) = self.writer.lock().await.take() {
            writer.discard().await;
        }
    }
}

#[async_trait]
impl Snapshots for RunSnapshots<'_> {
    async fn begin(&self) -> Result<Arc<dyn SnapshotSink>> {
        self.discard().await;
        self.journal.check_lock().await?;
        let writer = match &self.place {
            BackupPlace::State => self.store.begin_backup(self.owner).await?,
            BackupPlace::Into(file, _) => file.begin(self.owner).await?,
            BackupPlace::From(_) => return Err(Failure::new("a restore takes no backup")),
        };
        *self.writer.lock().await = Some(Arc::clone(&writer));
        Ok(writer)
    }

    async fn keep(&self) -> Result<String> {
        let writer = self.writer.lock().await.clone();
        let writer = writer.ok_or_else(|| Failure::new("no backup has been begun"))?;
        let Owner { tenant, cluster, .. } = self.owner;
        let written = writer.finish(&self.store.contents(tenant, cluster).await?).await?;
        self.journal.check_lock().await?;
        writer.keep().await?;
        let size = Size(written.size).rounded();
        Ok(match &self.place {
            BackupPlace::Into(file, result) => {
                result.get_or_init(|| written);
                match tenant == LOCAL_TENANT {
                    true => format!("{size} written to {}", file.path().display()),
                    false => format!("{size} kept on the server"),
                }
            }
            _ if tenant == LOCAL_TENANT => format!(
                "{size} kept in the state; `engine restore --before-upgrade` sets the cluster back to it"
            ),
            _ => format!("{size} kept in the server's state"),
        })
    }

    async fn open(&self) -> Result<Arc<dyn SnapshotSource>> {
        match &self.place {
            BackupPlace::From(backup) => backup.snapshot().await,
            _ => Err(Failure::plugin("a step wants the snapshot, and this run restores none")),
        }
    }
}
