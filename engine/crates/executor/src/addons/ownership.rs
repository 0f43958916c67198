//! Whose a live object is. The engine deletes only what it created.

use std::collections::BTreeMap;

use poolwright_model::addon::AddonRecord;
use poolwright_model::helm::{self, ReleaseName};
use poolwright_model::object::{
    CREATED_MARK, FIELD_MANAGER, Object, ObjectSet, annotating, may_hold_data,
};
use poolwright_model::yaml::{items, merge, text};
use serde_json::{Value, json};
use uuid::Uuid;

use super::recorded_release;

pub(crate) struct Ownership {
    pub cluster: Uuid,
    /// Those that the engine installed.
    releases: Vec<ReleaseName>,
    /// What the first release of the engine applied, under one manager and without a mark.
    unmarked: ObjectSet,
}

/// Each add-on has its own, so that one which patches an object takes no other field away.
pub(super) fn manager_of(addon: &str) -> String {
    format!("{FIELD_MANAGER}-addon-{addon}")
}

fn managers(live: &Object) -> impl Iterator<Item = &Value> {
    items(&live.body["metadata"]["managedFields"])
}

fn has_applied(live: &Object, manager: &str) -> bool {
    managers(live).any(|entry| entry["manager"] == manager && entry["operation"] == "Apply")
}

impl Ownership {
    pub fn new(cluster: Uuid, records: &BTreeMap<String, AddonRecord>) -> Self {
        let installed =
            records.iter().filter(|(_, it)| it.release.as_ref().is_some_and(|r| !r.found));
        let unmarked = records.values().filter(|record| !record.marked);
        Self {
            cluster,
            releases: installed.filter_map(|(name, it)| recorded_release(name, it)).collect(),
            unmarked: unmarked.flat_map(|record| &record.objects).collect(),
        }
    }

    pub(super) fn mark(&self) -> Value {
        annotating(CREATED_MARK, self.cluster.to_string())
    }

    pub(super) fn is_ours(&self, live: &Object) -> bool {
        match ReleaseName::of(live) {
            Some(release) => self.releases.contains(&release),
            None if self.is_from_first_release(live) && was_created_by_apply(live) => true,
            None => live.annotation(CREATED_MARK).parse() == Ok(self.cluster),
        }
    }

    pub(super) fn is_from_first_release(&self, live: &Object) -> bool {
        self.unmarked.contains(&live.id) && has_applied(live, FIELD_MANAGER)
    }

    /// The one that holds what the add-on has applied to it so far.
    pub(super) fn manager(&self, live: &Object, addon: &str) -> String {
        if self.is_from_first_release(live) { FIELD_MANAGER.to_owned() } else { manager_of(addon) }
    }

    /// Why an object that no add-on wants stays in the cluster.
    pub(super) fn why_it_stays(&self, live: &Object) -> Option<&'static str> {
        if !self.is_ours(live) {
            Some("the engine did not create it")
        } else if may_hold_data(&live.id) {
            Some("it may hold data")
        } else {
            (live.annotation(helm::POLICY) == "keep").then_some("its resource policy keeps it")
        }
    }

    /// The patch that gives the manager `to` what the add-on `from` applied, so that the next apply
    /// of `to` removes the fields that it does not want. What is ours gets the mark.
    pub(super) fn passing_on(&self, live: &Object, from: &str, to: &str) -> Value {
        let (own, release) = (manager_of(from), ReleaseName::of(live));
        let is_released = release.as_ref().is_some_and(|release| release.name == from);
        let is_given = |entry: &Value| match text(&entry["manager"]) {
            manager if manager == to || entry["operation"] != "Apply" => false,
            FIELD_MANAGER => self.is_from_first_release(live),
            helm::MANAGER => is_released,
            manager => manager == own,
        };
        let (given, mut entries): (Vec<_>, Vec<_>) = managers(live).cloned().partition(is_given);
        if let Some(mut entry) = given.into_iter().next().filter(|_| !has_applied(live, to)) {
            merge(&mut entry, json!({ "manager": to }));
            entries.push(entry);
        }
        let mut patch = setting_managers(live, &entries);
        if self.is_ours(live) && (is_released || release.is_none()) {
            merge(&mut patch, self.mark());
            merge(&mut patch, ReleaseName::no_claim());
        }
        patch
    }
}

/// The patch after which the fields that Helm 3 has written count as applied. None if it has none.
pub(super) fn as_applied_by_helm(live: &Object) -> Option<Value> {
    let (own, mut entries): (Vec<_>, Vec<_>) =
        managers(live).cloned().partition(|entry| entry["manager"] == helm::MANAGER);
    let mut written = own.into_iter().find(|entry| entry["operation"] == "Update")?;
    merge(&mut written, json!({ "operation": "Apply" }));
    entries.push(written);
    Some(setting_managers(live, &entries))
}

/// It fails if the object has changed since it was read.
fn setting_managers(live: &Object, entries: &[Value]) -> Value {
    let version = &live.body["metadata"]["resourceVersion"];
    json!({ "metadata": { "resourceVersion": version, "managedFields": entries } })
}

/// With no mark to go by: our apply was its creation, or no one else has written to it. A
/// controller's writes to its status do not count.
fn was_created_by_apply(live: &Object) -> bool {
    let created = &live.body["metadata"]["creationTimestamp"];
    let (ours, others): (Vec<_>, Vec<_>) =
        managers(live).partition(|entry| entry["manager"] == FIELD_MANAGER);
    ours.iter().any(|entry| entry["time"].is_string() && entry["time"] == *created)
        || others.iter().all(|entry| entry["subresource"].is_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_first_release_only_patched_is_not_ours() {
        let object = |managers: &[(&str, &str, Option<&str>)]| {
            let entries = managers.iter().map(|(manager, time, subresource)| {
                json!({ "manager": manager, "operation": "Apply", "time": time, "subresource": subresource })
            });
            let metadata = json!({
                "name": "coredns", "creationTimestamp": "then", "managedFields": Vec::from_iter(entries),
            });
            Object::new(
                json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }),
                None,
            )
            .unwrap()
        };
        let record = AddonRecord { objects: vec![object(&[]).id], ..Default::default() };
        let ownership = Ownership::new(Uuid::nil(), &[("a".to_owned(), record)].into());
        for (managers, is_ours) in [
            (&[("kubeadm", "then", None), ("poolwright", "later", None)][..], false),
            (&[("kubeadm", "last", None), ("poolwright", "later", None)], false),
            (&[("kubectl", "then", None)], false),
            (&[("poolwright", "then", None), ("kubectl", "later", None)], true),
            (&[("poolwright", "later", None), ("controller", "last", Some("status"))], true),
        ] {
            assert_eq!(ownership.is_ours(&object(managers)), is_ours, "{managers:?}");
        }
    }
}
