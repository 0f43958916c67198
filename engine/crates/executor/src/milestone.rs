//! Stores the progress that later actions, and later runs, count on.

use poolwright_model::Result;
use poolwright_model::adoption::listed;
use poolwright_model::blueprint::versions;
use poolwright_model::plan::Milestone;
use poolwright_model::state::{ClusterRecord, Founding, Phase, Refounding, Transition};

use crate::task::Task;

impl Task<'_> {
    pub async fn pass(&self, milestone: Milestone) -> Result<()> {
        let ledger = &self.run.ledger;
        let wanted = versions(&self.run.plan.record.blueprint);
        let refounding =
            |serving| Some(Refounding { backup: self.run.plan.restores.clone(), serving });
        match milestone {
            Milestone::Initialising => {
                let machine = self.subject().to_owned();
                ledger.edit_cluster(|c| c.founding = Founding::Initialising { machine }).await?;
                self.edit(|record| record.life.apply(Transition::JoinBegun)).await
            }
            // The machine first: in an initialised cluster, one that has not joined would be reset.
            Milestone::Initialised => {
                Box::pin(self.pass(Milestone::Life(Transition::Joined))).await?;
                let running = self.record()?.versions;
                ledger
                    .edit_cluster(|c| (c.founding, c.versions) = (Founding::Initialised, running))
                    .await
            }
            Milestone::Life(transition) => {
                self.edit(|record| {
                    if transition == Transition::Joined && record.phase() < Phase::Joined {
                        record.versions = wanted;
                    }
                    record.life.apply(transition);
                })
                .await
            }
            Milestone::SnapshotTaken => ledger.edit_cluster(|c| c.snapshot_for = wanted).await,
            Milestone::ClusterUpgraded => ledger.edit_cluster(|c| c.versions = wanted).await,
            Milestone::Upgraded => self.edit(|record| record.versions = wanted).await,
            Milestone::Rebooted => {
                self.edit(|record| record.life.apply(Transition::Rebooted)).await?;
                let note = |cluster: &mut ClusterRecord| {
                    if let Some(begun) = &mut cluster.begun {
                        begun.rebooted.insert(self.subject().to_owned());
                    }
                };
                ledger.edit_cluster(note).await
            }
            Milestone::Renewed => self.edit(|record| record.renewal_owed = false).await,
            Milestone::Abandoned => self.abandon().await,
            Milestone::EndpointSettled => {
                ledger.edit_cluster(|c| c.endpoint_unsettled = false).await
            }
            Milestone::RefoundingBegun => {
                ledger
                    .edit_cluster(|c| (c.refounding, c.versions) = (refounding(false), wanted))
                    .await
            }
            Milestone::Refounded => ledger.edit_cluster(|c| c.refounding = refounding(true)).await,
            Milestone::Adopted => {
                let end = |cluster: &mut ClusterRecord| {
                    cluster.adopted.extend(listed(&cluster.spec).map(|it| it.id.to_owned()));
                    cluster.handover = None;
                };
                ledger.edit_cluster(end).await
            }
            Milestone::RefoundingOver => ledger.edit_cluster(|c| c.refounding = None).await,
        }
    }
}
