//! Installs or upgrades an add-on's Helm release.

use std::time::Duration;

use jiff::Timestamp;
use poolwright_model::addon::ReleaseRecord;
use poolwright_model::helm::{self, Release, ReleaseName, ReleaseState, ReleaseStatus};
use poolwright_model::object::{
    CREATED_MARK, Object, ObjectId, ObjectSet, annotating, may_hold_data,
};
use poolwright_model::yaml::merge;
use poolwright_model::{Failure, Result};

use super::apply::limit;
use super::ownership::as_applied_by_helm;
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
        let spared = self.spare(prepared, earlier.as_ref()).await?;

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
        for id in spared {
            let patch = &annotating(helm::POLICY, None::<String>);
            self.ask("the API", API_DEADLINE, |api| async move { api.amend(id, patch).await })
                .await?;
        }
        if earlier.as_ref().is_some_and(|status| status.state != ReleaseState::Deployed) {
            self.drop_leftovers(&release.name, &objects).await?;
        }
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

    /// An upgrade deletes whatever has left the chart: a volume claim too, and an object that
    /// another has since made. Returns those that now carry Helm's word against that.
    async fn spare<'s>(
        &self,
        prepared: &Prepared,
        earlier: Option<&'s ReleaseStatus>,
    ) -> Result<Vec<&'s ObjectId>> {
        let lasting = prepared.objects.iter().filter(|it| !it.is_hook()).map(|it| &it.id);
        let (lasting, keep) = (ObjectSet::from_iter(lasting), &annotating(helm::POLICY, "keep"));
        let released = earlier.into_iter().flat_map(|status| &status.objects);
        let (released, mut spared) =
            (Vec::from_iter(released.filter(|it| !it.is_hook())), Vec::new());
        for Object { id, .. } in released.into_iter().filter(|it| !lasting.contains(&it.id)) {
            let Some(live) = self.read_object(id).await? else { continue };
            let stays = may_hold_data(id)
                || self
                    .run
                    .context
                    .addons
                    .wanting(&live.id)
                    .any(|it| it.addon.name != prepared.addon.name)
                || ReleaseName::of(&live) != prepared.release_name();
            if stays && live.annotation(helm::POLICY) != "keep" {
                self.ask("the API", API_DEADLINE, |api| async move { api.amend(id, keep).await })
                    .await?;
                spared.push(id);
            }
        }
        Ok(spared)
    }

    /// Helm 3 patches from the last revision that succeeded, so the fields that a failed one added
    /// would stay. Once its fields count as applied, the server removes them.
    async fn drop_leftovers(&self, release: &ReleaseName, objects: &[Object]) -> Result<()> {
        for object in objects.iter().filter(|it| !it.is_job() && !may_hold_data(&it.id)) {
            let converted = self.ask("the API", API_DEADLINE, |api| async move {
                let patch = api.read(&object.id).await?.as_ref().and_then(as_applied_by_helm);
                let Some(patch) = patch else { return Ok(false) };
                api.amend(&object.id, &patch).await.map(|()| true)
            });
            if converted.await? {
                self.put_as_helm(release, object).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn put_as_helm(&self, release: &ReleaseName, object: &Object) -> Result<()> {
        let claimed = &[object.with(release.claim())];
        self.ask(
            "the API",
            API_DEADLINE,
            |api| async move { api.apply(claimed, helm::MANAGER).await },
        )
        .await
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
