//! A simulated cluster's objects, with as much of server-side apply as ownership and drift need.

use poolwright_model::object::{FIELD_MANAGER, Object, ObjectId};
use poolwright_model::text::sha256;
use poolwright_model::yaml::{items, merge, text};
use poolwright_model::{Failure, Result, stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::world::World;

const DIGEST: &str = "digest-";
/// By kind, the fields that Kubernetes lets no one change.
const IMMUTABLE: [(&str, &str); 5] = [
    ("Job", "/spec/template"),
    ("Deployment", "/spec/selector"),
    ("DaemonSet", "/spec/selector"),
    ("StatefulSet", "/spec/selector"),
    ("StorageClass", "/parameters"),
];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredObject {
    #[serde(flatten, with = "stored")]
    pub id: ObjectId,
    /// Null from the first release, which kept none. A manager's `fieldsV1` is what it applied.
    #[serde(default)]
    pub body: Value,
}

/// The site's file is not encrypted, so it gets only digests of secrets.
pub(super) fn concealed(object: &Object) -> Value {
    let mut body = object.body.clone();
    for pointer in &object.sensitive {
        if let Some(value) = body.pointer_mut(pointer).filter(|it| !text(it).starts_with(DIGEST)) {
            *value = format!("{DIGEST}{}", sha256(text(value))).into();
        }
    }
    body
}

/// A JSON merge patch.
pub(crate) fn patch(body: &mut Value, change: &Value) {
    let Value::Object(change) = change else { return change.clone_into(body) };
    let mut fields =
        if let Value::Object(fields) = body.take() { fields } else { Default::default() };
    for (key, value) in change {
        match value {
            Value::Null => drop(fields.remove(key)),
            value => patch(fields.entry(key).or_insert(Value::Null), value),
        }
    }
    *body = fields.into();
}

/// Removes what is in `given_up` and in none of `held`.
fn prune(body: &mut Value, given_up: &Value, held: &[&Value]) {
    let Some((fields, given_up)) = body.as_object_mut().zip(given_up.as_object()) else { return };
    for (key, old) in given_up {
        let held = Vec::from_iter(held.iter().filter_map(|applied| applied.get(key)));
        let Some(value) = fields.get_mut(key) else { continue };
        prune(value, old, &held);
        if held.is_empty() && value.as_object().is_none_or(|rest| rest.is_empty()) {
            fields.remove(key);
        }
    }
}

/// With no definitions to go by, a kind's name says whether it has a namespace.
fn placed(id: &ObjectId) -> ObjectId {
    let is_global = id.kind.starts_with("Cluster") || id.kind.ends_with("Class");
    ObjectId { namespace: id.namespace.clone().filter(|_| !is_global), ..id.clone() }
}

impl World {
    fn key(&self, cluster: Uuid, id: &ObjectId) -> (Uuid, String) {
        let key = |namespace: &str| (cluster, format!("{}/{namespace}/{}", id.kind, id.name));
        match placed(id).namespace {
            Some(namespace) => key(&namespace),
            // The first release gave most kinds a namespace.
            None => {
                Some(key("default")).filter(|old| self.objects.contains_key(old)).unwrap_or(key(""))
            }
        }
    }

    pub(super) fn object(&self, cluster: Uuid, id: &ObjectId) -> Option<Object> {
        let StoredObject { id, body } = self.objects.get(&self.key(cluster, id))?.clone();
        let managers = json!([{ "manager": FIELD_MANAGER, "operation": "Apply" }]);
        let unknown = || json!({ "metadata": { "managedFields": managers } });
        Some(Object {
            id,
            body: if body.is_null() { unknown() } else { body },
            sensitive: Vec::new(),
        })
    }

    pub(super) fn store(&mut self, cluster: Uuid, id: &ObjectId, body: Value) {
        self.objects.insert(self.key(cluster, id), StoredObject { id: placed(id), body });
    }

    pub(super) fn remove_object(&mut self, cluster: Uuid, id: &ObjectId) {
        self.objects.remove(&self.key(cluster, id));
    }

    /// What the object would become. One whose body is not known is taken to be as it is wanted.
    pub(super) fn applied(&self, cluster: Uuid, object: &Object, manager: &str) -> Result<Value> {
        match self.object(cluster, &object.id) {
            Some(live) if live.body["kind"].is_null() => Ok(live.body),
            live => merged(live, object, manager),
        }
    }

    pub(super) fn apply(&mut self, cluster: Uuid, object: &Object, manager: &str) -> Result<()> {
        let body = merged(self.object(cluster, &object.id), object, manager)?;
        self.store(cluster, &object.id, body);
        Ok(())
    }
}

fn merged(live: Option<Object>, object: &Object, manager: &str) -> Result<Value> {
    let (before, wanted) = (live.map(|live| live.body).unwrap_or_default(), concealed(object));
    let managers = items(&before["metadata"]["managedFields"]).cloned();
    let (own, mut managers): (Vec<_>, Vec<_>) = managers.partition(|it| it["manager"] == manager);
    managers.push(json!({ "manager": manager, "operation": "Apply", "fieldsV1": wanted }));
    let mut body = before.clone();
    for old in own {
        prune(
            &mut body,
            &old["fieldsV1"],
            &Vec::from_iter(managers.iter().map(|it| &it["fieldsV1"])),
        );
    }
    merge(&mut body, wanted);
    merge(&mut body, json!({ "metadata": { "managedFields": managers } }));
    let is_changed =
        |field| before.pointer(field).is_some_and(|old| body.pointer(field) != Some(old));
    match IMMUTABLE.iter().find(|(kind, field)| object.id.kind == *kind && is_changed(field)) {
        Some((_, field)) => Err(Failure::cluster(format!(
            "applying {object:?}: {}: field is immutable",
            field[1..].replace('/', ".")
        ))),
        None => Ok(body),
    }
}
