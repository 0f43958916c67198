//! Installs or upgrades an add-on's Helm release.

use std::time::Duration;

use jiff::Timestamp;
use poolwright_model::addon::ReleaseRecord;
use poolwright_model::helm::{self, Release, ReleaseName, ReleaseState, ReleaseStatus};
use poolwright_model::object::{CREATED_MARK, Object, ObjectSet, annotating, may_hold_data};
use poolwright_model::yaml::merge;
use poolwright_model::{Failure, Result};

use super::apply::limit;
use super::{Prepared, runs_at};
use crate::node::API_DEADLINE;
use crate::task::Task;

impl Task<'_> {
    pub(super) async fn apply_chart(&self, prepared: &Prepared, release: &Release) -> Result<()> {
        let (addon, cluster) = (&prepared.addon, self.run.ownership.cluster);
        let earlier = self.await_other_helm(prepared, &release.name).await?;
        let lasting = || prepared.objects.iter().filter(|object| !object.is_hook());
        let record = prepared.chart.clone().map(|chart| ReleaseRecord {
            namespace: release.name.namespace.clone(),
            chart,
            revision: None,
            found: earlier.as_ref().is_some_and(|status| status.created_for != Some(cluster)),
        });
        let all = prepared.definitions.iter().chain(lasting());
        self.begin_addon(addon, all.map(|object| &object.id)).await?;
        self.edit_addon(&addon.name, |it| it.release = record).await?;

        // Helm would never upgrade these.
        for definition in &prepared.definitions {
            let live = self.read_object(&definition.id).await?;
            if live.is_none_or(|live| self.run.ownership.is_ours(&live)) {
                self.put_all(addon, &[definition]).await?;
            }
        }
        for object in lasting() {
            self.claim(&release.name, object).await?;
            if object.is_job() {
                let is_its = |live: &Object| ReleaseName::of(live).as_ref() == Some(&release.name);
                self.make_way_for_job(addon, object, is_its, |_| false).await?;
            }
        }
        self.spare_dropped(&addon.name, earlier.as_ref()).await?;

        let api = self.kubernetes().await?;
        if let Err(failure) = api.install(release, &prepared.objects).await {
            let failure = self.run.context.addons.hidden.mask_failure(failure);
            let hooks = prepared.objects.iter().filter(|it| runs_at(it, prepared.event(None)));
            return Err(self.with_causes(failure, Vec::from_iter(hooks)).await);
        }
        let gone = || Failure::cluster("its release was deleted as soon as it was made");
        let ReleaseStatus { revision, mut objects, .. } =
            self.release_status(&release.name).await?.ok_or_else(gone)?;
        objects.retain(|object| !object.is_hook());
        self.put_back(prepared, &objects).await?;

        // A chart may name an object at random, so the release says what it has.
        let made =
            Vec::from_iter(prepared.definitions.iter().chain(&objects).map(|it| it.id.clone()));
        self.delete_unwanted(&addon.name, &ObjectSet::from_iter(&made)).await?;
        self.edit_addon(&addon.name, |record| {
            record.objects = made;
            record.release.iter_mut().for_each(|release| release.revision = Some(revision));
        })
        .await?;
        self.await_rollouts(addon, &objects).await
    }

    pub(super) async fn release_status(&self, name: &ReleaseName) -> Result<Option<ReleaseStatus>> {
        self.ask("the API", API_DEADLINE, |api| async move { api.release(name).await }).await
    }

    /// A release that our own run left pending is free at once. Anyone else's `helm` may still be
    /// at work, for as long as the add-on's timeout.
    async fn await_other_helm(
        &self,
        prepared: &Prepared,
        name: &ReleaseName,
    ) -> Result<Option<ReleaseStatus>> {
        let record = self.addon_record(&name.name).await.and_then(|record| record.release);
        let was_ours = record.is_some_and(|release| release.revision.is_none());
        let limit = limit(&prepared.addon);
        self.ask("another `helm` to end", limit + Duration::from_secs(10), |api| async move {
            let status = api.release(name).await?;
            match status.as_ref().map(|status| status.state) {
                Some(ReleaseState::Pending { since })
                    if !was_ours
                        && Timestamp::now().duration_since(since).unsigned_abs() < limit =>
                {
                    Err(Failure::transient(format!("the release has been pending since {since}")))
                }
                _ => Ok(status),
            }
        })
        .await
    }

    /// Gives the release an object that the engine made for a manifest or for another release.
    async fn claim(&self, release: &ReleaseName, object: &Object) -> Result<()> {
        let ownership = &self.run.ownership;
        self.ask("the API", API_DEADLINE, |api| async move {
            let is_due = |live: &Object| {
                ownership.is_ours(live) && ReleaseName::of(live).as_ref() != Some(release)
            };
            let Some(live) = api.read(&object.id).await?.filter(is_due) else { return Ok(()) };
            let mut patch = ownership.passing_on(&live, &release.name, helm::MANAGER);
            merge(&mut patch, annotating(CREATED_MARK, None::<String>));
            merge(&mut patch, release.claim());
            api.amend(&live.id, &patch).await
        })
        .await
    }

    /// An upgrade would delete all that the chart no longer has, a volume claim too.
    async fn spare_dropped(&self, addon: &str, earlier: Option<&ReleaseStatus>) -> Result<()> {
        let addons = self.run.context.addons;
        let keep = &annotating(helm::POLICY, "keep");
        for Object { id, .. } in earlier.into_iter().flat_map(|status| &status.objects) {
            if !addons.wants(addon, id)
                && (may_hold_data(id) || addons.wanting(id).next().is_some())
            {
                self.ask("the API", API_DEADLINE, |api| async move { api.amend(id, keep).await })
                    .await?;
            }
        }
        Ok(())
    }

    /// Helm says only that a hook failed or timed out.
    pub(super) async fn with_causes(&self, mut failure: Failure, hooks: Vec<&Object>) -> Failure {
        let Ok(api) = self.kubernetes().await else { return failure };
        for hook in hooks {
            let why = api.pending_rollout(&hook.id).await.unwrap_or_else(|it| Some(it.message));
            failure.message.extend(why.filter(|_| hook.is_job()).map(|why| format!("; {why}")));
        }
        failure
    }
}
