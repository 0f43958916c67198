//! Deletes what no add-on wants any more, if the engine created it; or hands it over.

use std::cmp::Reverse;

use poolwright_model::addon::AddonRecord;
use poolwright_model::helm::{self, ReleaseName};
use poolwright_model::object::{
    CREATED_MARK, Object, ObjectId, ObjectSet, annotating, is_built_in, may_hold_data,
};
use poolwright_model::provider::Report;
use poolwright_model::{Failure, Result};

use super::ownership::manager_of;
use super::{recorded_release, runs_at};
use crate::node::API_DEADLINE;
use crate::task::Task;

/// Custom resources go first, while their operator runs; then the rest, from last to first.
fn in_order_of_removal(objects: &[ObjectId]) -> Vec<&ObjectId> {
    let mut numbered = Vec::from_iter(objects.iter().enumerate());
    numbered.sort_by_key(|(index, id)| (is_built_in(&id.api_version), Reverse(*index)));
    numbered.into_iter().map(|(_, id)| id).collect()
}

impl Task<'_> {
    pub async fn prune_addon(&self, name: &str) -> Result<()> {
        let wanted = self.run.context.addons.objects_of(name);
        self.edit_addon(name, AddonRecord::begin).await?;
        self.delete_unwanted(name, &wanted).await?;
        self.edit_addon(name, |record| record.objects.retain(|id| wanted.contains(id))).await
    }

    pub async fn remove_addon(&self, name: &str) -> Result<()> {
        let Some(record) = self.addon_record(name).await else { return Ok(()) };
        let is_ours = match recorded_release(name, &record) {
            Some(release) => self.uninstall(&release, &record.objects).await?,
            None => true,
        };
        if is_ours {
            self.delete_unwanted(name, &ObjectSet::default()).await?;
        }
        self.forget_addon(name).await
    }

    pub async fn hand_over_addon(&self, name: &str) -> Result<()> {
        let Some(record) = self.addon_record(name).await else { return Ok(()) };
        let unmark = &annotating(CREATED_MARK, None::<String>);
        for id in &record.objects {
            if self.read_object(id).await?.is_some_and(|it| !it.annotation(CREATED_MARK).is_empty())
            {
                self.ask("the API", API_DEADLINE, |api| async move { api.amend(id, unmark).await })
                    .await?;
            }
        }
        if let Some(release) = &recorded_release(name, &record) {
            self.ask("the API", API_DEADLINE, |api| async move { api.disown(release).await })
                .await?;
        }
        self.forget_addon(name).await
    }

    async fn forget_addon(&self, name: &str) -> Result<()> {
        self.run.ledger.edit_cluster(|record| drop(record.addons.remove(name))).await
    }

    /// False if the release is someone else's, and stays.
    async fn uninstall(&self, release: &ReleaseName, recorded: &[ObjectId]) -> Result<bool> {
        let Some(status) = self.release_status(release).await? else { return Ok(true) };
        if status.created_for != Some(self.run.ownership.cluster) {
            self.warn("its release stays, as the engine did not install it");
            return Ok(false);
        }
        let addons = self.run.context.addons;
        let ids = Vec::from_iter(status.objects.iter().map(|it| &it.id).chain(recorded));
        let mut keep = ObjectSet::default();
        for id in ids {
            let live = self.read_object(id).await?;
            let is_wanted =
                addons.wanting(live.as_ref().map_or(id, |live| &live.id)).next().is_some();
            let stays = |live: &Object| self.run.ownership.why_it_stays(live).is_some();
            if is_wanted || may_hold_data(id) || live.as_ref().is_some_and(stays) {
                keep.insert(id);
            } else if live
                .is_some_and(|it| !is_built_in(&id.api_version) && !it.finalizers().is_empty())
            {
                // Helm would delete its operator at the same moment.
                self.await_deletion(id).await?;
            }
        }
        let Err(failure) = self.kubernetes().await?.uninstall(release, &keep, API_DEADLINE).await
        else {
            return Ok(true);
        };
        let failure = addons.hidden.mask_failure(failure);
        let ReleaseName { name, namespace } = release;
        let help = failure.help.clone().unwrap_or_else(|| {
            format!("run again, or get past its hooks with `helm uninstall {name} -n {namespace} --no-hooks`")
        });
        let hooks = Vec::from_iter(status.objects.iter().filter(|it| runs_at(it, "delete")));
        Err(self.with_causes(failure.help(help), hooks).await)
    }

    /// The add-on's recorded objects, except those that it is to `keep`.
    pub(super) async fn delete_unwanted(&self, addon: &str, keep: &ObjectSet) -> Result<()> {
        let (addons, ownership) = (self.run.context.addons, &self.run.ownership);
        let recorded = self.addon_record(addon).await.unwrap_or_default().objects;
        for id in in_order_of_removal(&recorded).into_iter().filter(|id| !keep.contains(id)) {
            let Some(live) = self.read_object(id).await?.filter(|live| !keep.contains(&live.id))
            else {
                continue;
            };
            match (addons.wanting(&live.id).next(), ownership.why_it_stays(&live)) {
                (Some(heir), _) => {
                    let own = || manager_of(&heir.addon.name);
                    let to = &heir.chart.as_ref().map_or_else(own, |_| helm::MANAGER.to_owned());
                    self.ask("the API", API_DEADLINE, |api| async move {
                        let Some(live) = api.read(id).await? else { return Ok(()) };
                        api.amend(id, &ownership.passing_on(&live, addon, to)).await
                    })
                    .await?;
                }
                (None, Some(why)) => self.warn(&format!("{live:?} is left, as {why}")),
                (None, None) => self.await_deletion(id).await?,
            }
        }
        Ok(())
    }

    async fn await_deletion(&self, id: &ObjectId) -> Result<()> {
        let what = format!("{} {} to go", id.kind, id.name);
        self.ask(&what, API_DEADLINE, |api| async move {
            if api.delete(id).await? {
                return Ok(());
            }
            let Some(live) = api.read(id).await? else { return Ok(()) };
            Err(match live.finalizers().join(", ") {
                names if names.is_empty() => Failure::transient("it is still there"),
                names => Failure::transient(format!("the finalizer {names} holds it")).help(
                    "the operator that set it must be running; or remove it with `kubectl edit`",
                ),
            })
        })
        .await
    }
}
