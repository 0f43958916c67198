//! Writes a backup, and makes the records follow a restore.

use std::collections::BTreeMap;
use std::sync::Arc;

use poolwright_model::Result;
use poolwright_model::plan::SetBack;
use poolwright_model::provider::Report;
use poolwright_model::state::ClusterRecord;
use poolwright_model::wit::steps::Unit;
use uuid::Uuid;

use crate::task::Task;

impl Task<'_> {
    pub async fn back_up(&self, units: &BTreeMap<String, Vec<Arc<Unit>>>) -> Result<()> {
        let on = self.healthy_control_plane(None).await?;
        for unit in units.get(&on.machine.name).into_iter().flatten() {
            self.run_unit(on.clone(), unit, None).await?;
        }
        self.progress(&self.run.context.snapshots.keep().await?);
        Ok(())
    }

    pub async fn reset(&self, units: &[Arc<Unit>]) -> Result<()> {
        for unit in units {
            self.run_unit(self.record()?, unit, None).await?;
        }
        self.edit(|record| record.note_reset(Uuid::new_v4())).await
    }

    pub async fn set_back(&self, then: &SetBack) -> Result<()> {
        for (name, node) in &then.nodes {
            self.run.ledger.edit_machine(name, |record| record.node = Some(node.clone())).await?;
        }
        let set_back = |cluster: &mut ClusterRecord| {
            (cluster.units, cluster.addons) = (then.units.clone(), then.addons.clone());
            // An upgrade that is tried again needs a backup of its own.
            cluster.snapshot_for.clear();
        };
        self.run.ledger.edit_cluster(set_back).await
    }
}
