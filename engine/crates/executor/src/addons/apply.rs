//! Applies an add-on. Each object is in the record before it is in the cluster.

use std::time::Duration;

use poolwright_model::addon::{Addon, AddonRecord};
use poolwright_model::fleet::Preview;
use poolwright_model::helm;
use poolwright_model::object::{DEFINITION, Object, ObjectId, ObjectSet};
use poolwright_model::{Failure, Result};

use super::fields::{Theirs, ignored};
use super::ownership::manager_of;
use super::{Prepared, has_failed, is_hook_of};
use crate::node::API_DEADLINE;
use crate::task::Task;

pub(super) fn limit(addon: &Addon) -> Duration {
    Duration::from_secs(addon.timeout.into())
}

impl Task<'_> {
    pub async fn apply_addon(&self, addon: &Addon, hash: &str) -> Result<()> {
        let prepared = self.run.context.addons.named(&addon.name)?;
        if !prepared.is_applied_whole() {
            let put = self.put_back(prepared, &prepared.objects).await?;
            return self.await_rollouts(addon, put).await;
        }
        match &prepared.release {
            Some(release) => self.apply_chart(prepared, release).await?,
            None => self.apply_manifest(prepared).await?,
        }
        self.edit_addon(&addon.name, |record| {
            (record.hash, record.installed, record.marked) = (Some(hash.to_owned()), true, true);
        })
        .await
    }

    /// Hooks are taken as Helm would take them, and those of other events are left out.
    async fn apply_manifest(&self, prepared: &Prepared) -> Result<()> {
        let Prepared { addon, objects, .. } = prepared;
        let event = prepared.event(self.addon_record(&addon.name).await.as_ref());
        let hooks = |when| {
            let mut hooks = Vec::from_iter(objects.iter().filter(|it| is_hook_of(it, when, event)));
            hooks
                .sort_by_key(|it| it.annotation("helm.sh/hook-weight").parse::<i64>().unwrap_or(0));
            hooks
        };
        let (before, after) = (hooks("pre"), hooks("post"));
        let is_first =
            |it: &&Object| !before.is_empty() && matches!(&*it.id.kind, "Namespace" | DEFINITION);
        let (first, main): (Vec<_>, Vec<_>) =
            objects.iter().filter(|it| !it.is_hook()).partition(is_first);

        let all = [&first, &before, &main, &after].into_iter().flatten();
        self.begin_addon(addon, all.map(|object| &object.id)).await?;
        self.put_all(addon, &first).await?;
        self.run_hooks(addon, &before).await?;
        self.put_all(addon, &main).await?;
        self.prune_addon(&addon.name).await?;
        self.await_rollouts(addon, main).await?;
        self.run_hooks(addon, &after).await
    }

    /// Records what is about to be applied, and makes the namespace if it is missing.
    pub(super) async fn begin_addon<'o>(
        &self,
        addon: &Addon,
        objects: impl Iterator<Item = &'o ObjectId>,
    ) -> Result<()> {
        let objects = Vec::from_iter(objects.cloned());
        self.edit_addon(&addon.name, |record| {
            record.begin();
            record.objects.retain({
                let new = ObjectSet::from_iter(&objects);
                move |id| !new.contains(id)
            });
            record.objects.extend(objects);
        })
        .await?;
        self.make_namespace(addon).await
    }

    async fn make_namespace(&self, addon: &Addon) -> Result<()> {
        let Some(name) = addon.namespace.as_deref().filter(|name| *name != "default") else {
            return Ok(());
        };
        let namespace = Object::namespace(name);
        match self.read_object(&namespace.id).await? {
            Some(_) => Ok(()),
            None => self.put(addon, &namespace).await,
        }
    }

    pub(super) async fn put_all(&self, addon: &Addon, objects: &[&Object]) -> Result<()> {
        for object in objects {
            if object.is_job() {
                let is_spent = |live: &Object| object.is_hook() || has_failed(live);
                let is_ours = |live: &Object| self.run.ownership.is_ours(live);
                self.make_way_for_job(addon, object, is_ours, is_spent).await?;
            }
            self.put(addon, object).await?;
        }
        Ok(())
    }

    async fn run_hooks(&self, addon: &Addon, hooks: &[&Object]) -> Result<()> {
        for hook in hooks {
            self.put_all(addon, &[hook]).await?;
            self.await_rollouts(addon, hook.is_job().then_some(*hook)).await?;
        }
        Ok(())
    }

    /// A Job cannot be changed or run again, only replaced.
    pub(super) async fn make_way_for_job(
        &self,
        addon: &Addon,
        job: &Object,
        may_delete: impl Fn(&Object) -> bool,
        is_spent: impl Fn(&Object) -> bool,
    ) -> Result<()> {
        let Some(live) = self.read_object(&job.id).await?.filter(may_delete) else { return Ok(()) };
        let manager = &self.run.ownership.manager(&live, &addon.name);
        let preview =
            self.ask("the API", limit(addon), |api| async move { api.preview(job, manager).await });
        if is_spent(&live) || matches!(preview.await?, Preview::Immutable(_)) {
            self.delete_object(&job.id).await?;
        }
        Ok(())
    }

    /// What the engine creates gets the mark, and what it finds does not.
    async fn put(&self, addon: &Addon, object: &Object) -> Result<()> {
        let (ownership, manager) = (&self.run.ownership, &manager_of(&addon.name));
        self.ask("the API", limit(addon), |api| async move {
            let live = api.read(&object.id).await?;
            if let Some(live) = &live {
                if live.body["metadata"]["deletionTimestamp"].is_string() {
                    return Err(Failure::transient(format!("{live:?} is being deleted")));
                }
                if ownership.is_from_first_release(live) {
                    api.amend(&live.id, &ownership.passing_on(live, &addon.name, manager)).await?;
                }
            }
            let is_marked =
                |live: Object| ownership.is_ours(&live) && helm::ReleaseName::of(&live).is_none();
            let marked = live.is_none_or(is_marked).then(|| object.with(ownership.mark()));
            api.apply(&[marked.unwrap_or_else(|| object.clone())], manager).await
        })
        .await
    }

    /// Applies those of `objects` that the plan found to have drifted, and returns them. A
    /// release's are applied as Helm would, without its hooks or a new revision.
    pub(super) async fn put_back<'o>(
        &self,
        prepared: &Prepared,
        objects: &'o [Object],
    ) -> Result<Vec<&'o Object>> {
        let (addon, release) = (&prepared.addon, prepared.release_name());
        let drifted = Vec::from_iter(
            objects.iter().filter(|it| !it.is_hook() && prepared.drifted.contains(&it.id)),
        );
        if !drifted.is_empty() {
            self.make_namespace(addon).await?;
        }
        for object in &drifted {
            let mut object = Object::clone(object);
            if let Some(live) = self.read_object(&object.id).await? {
                let theirs = Theirs::new(&object, &live, &ignored(&addon.ignore_drift, &object));
                theirs.keep(&mut object.body, &live.body, "");
            }
            match &release {
                None => self.put_all(addon, &[&object]).await?,
                Some(release) => self.put_as_helm(release, &object).await?,
            }
        }
        Ok(drifted)
    }

    pub(super) async fn await_rollouts<'o>(
        &self,
        addon: &Addon,
        objects: impl IntoIterator<Item = &'o Object>,
    ) -> Result<()> {
        for Object { id, .. } in Vec::from_iter(objects).into_iter().filter(|_| addon.wait) {
            let what = format!("{} {} to roll out", id.kind, id.name);
            self.ask(&what, limit(addon), |api| async move {
                api.pending_rollout(id).await?.map_or(Ok(()), |why| Err(Failure::transient(why)))
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn read_object(&self, id: &ObjectId) -> Result<Option<Object>> {
        self.ask("the API", API_DEADLINE, |api| async move { api.read(id).await }).await
    }

    pub(super) async fn addon_record(&self, name: &str) -> Option<AddonRecord> {
        self.run.ledger.cluster(|cluster| cluster.addons.get(name).cloned()).await
    }

    pub(super) async fn edit_addon(
        &self,
        name: &str,
        change: impl FnOnce(&mut AddonRecord),
    ) -> Result<()> {
        self.run
            .ledger
            .edit_cluster(|cluster| {
                let position = cluster.spec.addons.iter().position(|addon| addon.name == name);
                let new = AddonRecord { position, marked: true, ..AddonRecord::default() };
                change(cluster.addons.entry(name.to_owned()).or_insert(new));
            })
            .await
    }
}
