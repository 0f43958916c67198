//! Instances that were given up with their host. They are kept apart from the machines' records,
//! since a successor has the same name.

use std::sync::Mutex;

use async_trait::async_trait;
use poolwright_model::provider::{Job, MachineLog, Report};
use poolwright_model::state::{ClusterRecord, Footprint, MachineRecord, Transition};
use poolwright_model::{Failure, Result, Secret};
use uuid::Uuid;

use crate::lock;
use crate::task::Task;

impl Task<'_> {
    pub async fn abandon(&self) -> Result<()> {
        self.edit(|record| record.life.apply(Transition::DeletionBegun)).await?;
        let record = self.record()?;
        let add = |cluster: &mut ClusterRecord| {
            if !cluster.has_abandoned(record.machine.instance) {
                cluster.abandoned.push(record);
            }
        };
        self.run.ledger.edit_cluster(add).await
    }

    pub async fn delete_abandoned(&self, instance: Uuid) -> Result<()> {
        let cluster = &self.run.plan.record;
        let record = cluster.abandoned.iter().find(|record| record.machine.instance == instance);
        let MachineRecord { machine, footprint, .. } =
            record.ok_or_else(|| Failure::state("state has no record of it"))?;
        let log = Log { task: self, instance, footprint: footprint.clone().into() };
        self.run
            .context
            .provider
            .delete(&Job { owner: &cluster.owner, machine, log: &log })
            .await?;
        let others = |record: &MachineRecord| record.machine.instance != instance;
        self.run.ledger.edit_cluster(|cluster| cluster.abandoned.retain(others)).await
    }
}

struct Log<'a> {
    task: &'a Task<'a>,
    instance: Uuid,
    footprint: Mutex<Footprint>,
}

impl Report for Log<'_> {
    fn progress(&self, message: &str) {
        self.task.progress(message);
    }

    fn warn(&self, message: &str) {
        self.task.warn(message);
    }
}

#[async_trait]
impl MachineLog for Log<'_> {
    fn footprint(&self) -> Footprint {
        lock(&self.footprint).clone()
    }

    async fn remember(&self, footprint: Footprint) -> Result<()> {
        let store = |cluster: &mut ClusterRecord| {
            let mut records = cluster.abandoned.iter_mut();
            if let Some(record) = records.find(|record| record.machine.instance == self.instance) {
                record.footprint = footprint.clone();
            }
        };
        self.task.run.ledger.edit_cluster(store).await?;
        *lock(&self.footprint) = footprint;
        Ok(())
    }

    async fn boot_data(&self) -> Result<Option<Secret>> {
        Ok(None)
    }
}
