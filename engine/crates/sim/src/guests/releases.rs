//! Helm releases in a simulated cluster. They have the objects that the plan rendered, and run no
//! hooks. A release's record is an object, so a snapshot holds it.

use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::helm::{
    self, Helm, Release, ReleaseName, ReleaseState, ReleaseStatus, Rendering,
};
use poolwright_model::object::{Object, ObjectId, ObjectSet};
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, Result};
use serde_json::json;
use uuid::Uuid;

use super::kubernetes::Api;
use super::objects::concealed;
use crate::world::World;

fn record_of(release: &ReleaseName) -> ObjectId {
    ObjectId {
        api_version: "v1".into(),
        kind: "Secret".into(),
        namespace: Some(release.namespace.clone()),
        name: format!("sh.helm.release.v1.{}", release.name),
    }
}

impl World {
    fn release(&self, cluster: Uuid, name: &ReleaseName) -> Option<ReleaseStatus> {
        let record = self.object(cluster, &record_of(name))?.body;
        let objects = items(&record["objects"]).cloned();
        Some(ReleaseStatus {
            revision: record["revision"].as_u64()?.try_into().ok()?,
            state: ReleaseState::Deployed,
            created_for: text(&record["created-for"]).parse().ok(),
            was_deployed: true,
            objects: objects.flat_map(|body| Object::new(body, Some(&name.namespace))).collect(),
        })
    }

    fn remove_unless(
        &mut self,
        cluster: Uuid,
        objects: &[Object],
        stays: impl Fn(&Object) -> bool,
    ) {
        for object in objects.iter().filter(|object| !object.is_hook()) {
            let is_kept = |live: Object| live.annotation(helm::POLICY) == "keep" || stays(&live);
            if !self.object(cluster, &object.id).is_some_and(is_kept) {
                self.remove_object(cluster, &object.id);
            }
        }
    }
}

#[async_trait]
impl Helm for Api {
    async fn release(&self, name: &ReleaseName) -> Result<Option<ReleaseStatus>> {
        self.call(|world| Ok(world.release(self.cluster(), name)))
    }

    async fn render(&self, _: &Release, _: bool) -> Result<Rendering> {
        Err(Failure::cluster("`helm` cannot ask a simulated cluster"))
    }

    async fn install(&self, release: &Release, planned: &[Object]) -> Result<()> {
        let (cluster, name) = (self.cluster(), &release.name);
        self.call(|world| {
            let objects = || planned.iter().filter(|object| !object.is_hook());
            let mut live = objects().filter_map(|object| world.object(cluster, &object.id));
            if let Some(other) = live.find(|live| ReleaseName::of(live).as_ref() != Some(name)) {
                let message = format!("{other:?} exists and cannot be imported into the release");
                return Err(Failure::cluster(message));
            }
            objects()
                .try_for_each(|it| world.apply(cluster, &it.with(name.claim()), helm::MANAGER))?;
            let (earlier, wanted) = (world.release(cluster, name), objects().map(|it| &it.id));
            let wanted = ObjectSet::from_iter(wanted);
            if let Some(earlier) = &earlier {
                world.remove_unless(cluster, &earlier.objects, |live| wanted.contains(&live.id));
            }
            let record = json!({
                "revision": earlier.as_ref().map_or(1, |earlier| earlier.revision + 1),
                "created-for": earlier.map_or(Some(release.cluster), |earlier| earlier.created_for),
                "objects": Vec::from_iter(planned.iter().map(concealed)),
            });
            world.store(cluster, &record_of(name), record);
            Ok(())
        })
    }

    async fn uninstall(&self, name: &ReleaseName, keep: &ObjectSet, _: Duration) -> Result<()> {
        self.call(|world| {
            if let Some(release) = world.release(self.cluster(), name) {
                world.remove_unless(self.cluster(), &release.objects, |live| {
                    keep.contains(&live.id)
                });
                world.remove_object(self.cluster(), &record_of(name));
            }
            Ok(())
        })
    }

    async fn disown(&self, name: &ReleaseName) -> Result<()> {
        self.call(|world| {
            if let Some(record) = world.object(self.cluster(), &record_of(name)) {
                let record = record.with(json!({ "created-for": null }));
                world.store(self.cluster(), &record.id, record.body);
            }
            Ok(())
        })
    }
}
