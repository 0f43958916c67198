//! Kubernetes objects. They stay JSON, so that no field is lost.

use std::collections::HashMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
pub use crate::wit::steps::KubernetesObject as ObjectId;
use crate::yaml::{self, merge, text};

/// The field manager of everything but add-ons, which each have their own.
pub const FIELD_MANAGER: &str = "poolwright";
/// On an object or a Helm release that the engine created. Its value is the cluster's ID.
pub const CREATED_MARK: &str = "poolwright/created-for";
pub const DEFINITION: &str = "CustomResourceDefinition";

/// Kubernetes' own kinds that have no namespace. Of any other kind, only the cluster can tell.
const CLUSTER_WIDE: [&str; 17] = [
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    DEFINITION,
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

#[derive(Clone, PartialEq)]
pub struct Object {
    pub id: ObjectId,
    pub body: Value,
    /// Pointers to the strings that are known to hold a secret.
    pub sensitive: Vec<String>,
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name_of(&self.id))
    }
}

impl Object {
    /// A manifest's objects in order, with lists opened. `namespace` is for those that name none.
    pub fn all_in(manifest: &[u8], namespace: Option<&str>) -> Result<Vec<Self>> {
        let mut objects = Vec::new();
        for (number, mut document) in (1..).zip(yaml::documents(manifest)?) {
            let is_list = text(&document["kind"]).ends_with("List");
            let bodies = match document.get_mut("items") {
                Some(Value::Array(bodies)) if is_list => std::mem::take(bodies),
                _ => vec![document],
            };
            for body in bodies {
                let object = Self::new(body, namespace);
                objects.push(object.map_err(|f| f.during(format!("document {number}")))?);
            }
        }
        Ok(objects)
    }

    pub fn new(body: Value, namespace: Option<&str>) -> Result<Self> {
        let field = |pointer: &str| {
            let value = body.pointer(pointer).map(text).filter(|value| !value.is_empty());
            value.map(str::to_owned).ok_or_else(|| {
                Failure::invalid(format!("it has no `{}`", pointer[1..].replace('/', ".")))
            })
        };
        let (api_version, kind) = (field("/apiVersion")?, field("/kind")?);
        let name = match field("/metadata/generateName") {
            // Helm lets a hook leave its name to the server.
            Ok(start) if !annotation(&body, HOOK).is_empty() => {
                field("/metadata/name").or(Ok(start))
            }
            _ => field("/metadata/name"),
        }?;
        let namespace = field("/metadata/namespace")
            .unwrap_or_else(|_| namespace.unwrap_or("default").to_owned());
        let mut id = ObjectId { api_version, kind, namespace: Some(namespace), name };
        id.namespace.take_if(|_| CLUSTER_WIDE.contains(&&*id.kind) && is_built_in(&id.api_version));
        Ok(Self { id, body, sensitive: Vec::new() })
    }

    /// As the server gave it, so it names its namespace if it has one.
    pub fn live(id: &ObjectId, body: Value) -> Self {
        let namespace = body["metadata"]["namespace"].as_str().map(str::to_owned);
        Self { id: ObjectId { namespace, ..id.clone() }, body, sensitive: Vec::new() }
    }

    pub fn namespace(name: &str) -> Self {
        let (api_version, kind) = ("v1".to_owned(), "Namespace".to_owned());
        let body = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } });
        Self::live(&ObjectId { api_version, kind, namespace: None, name: name.to_owned() }, body)
    }

    pub fn annotation(&self, key: &str) -> &str {
        annotation(&self.body, key)
    }

    #[must_use]
    pub fn with(&self, additions: Value) -> Self {
        let mut object = self.clone();
        merge(&mut object.body, additions);
        object
    }

    /// The events at which Helm would create it, such as `pre-delete`. None for most objects.
    pub fn hooks(&self) -> impl Iterator<Item = &str> {
        // Helm 2's `crd-install` only put a definition first.
        let is_event = |event: &&str| !matches!(*event, "" | "crd-install");
        self.annotation(HOOK).split(',').map(str::trim).filter(is_event)
    }

    pub fn is_hook(&self) -> bool {
        self.hooks().next().is_some()
    }

    pub fn is_job(&self) -> bool {
        self.id.kind == "Job" && self.id.api_version == "batch/v1"
    }

    /// The server keeps only a Secret's `data`, and never removes a key that has left `stringData`.
    pub fn encode_string_data(&mut self) {
        let Some(fields) = self.body.as_object_mut().filter(|_| self.id.kind == "Secret") else {
            return;
        };
        // Anything but a string stays, for the server to refuse.
        let plain = fields.get("stringData").and_then(Value::as_object);
        let Some(plain) = plain.filter(|plain| plain.values().all(Value::is_string)) else {
            return;
        };
        let encoded = plain.iter().map(|(key, value)| (key, BASE64_STANDARD.encode(text(value))));
        let data = json!({ "data": Value::from_iter(encoded) });
        fields.remove("stringData");
        merge(&mut self.body, data);
    }

    pub fn finalizers(&self) -> Vec<&str> {
        yaml::items(&self.body["metadata"]["finalizers"]).map(text).collect()
    }
}

const HOOK: &str = "helm.sh/hook";

fn annotation<'a>(body: &'a Value, key: &str) -> &'a str {
    text(&body["metadata"]["annotations"][key])
}

/// A patch that sets an annotation, or with null removes it.
pub fn annotating(key: &str, value: impl Into<Value>) -> Value {
    json!({ "metadata": { "annotations": { key: value.into() } } })
}

pub fn name_of(id: &ObjectId) -> String {
    match &id.namespace {
        Some(namespace) => format!("{} {namespace}/{}", id.kind, id.name),
        None => format!("{} {}", id.kind, id.name),
    }
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether Kubernetes itself, and no operator, looks after this group's objects.
pub fn is_built_in(api_version: &str) -> bool {
    let group = group(api_version);
    let by_definition = ["gateway.networking.k8s.io", "snapshot.storage.k8s.io"].contains(&group);
    !group.contains('.') || (group.ends_with(".k8s.io") && !by_definition)
}

/// Whether deleting it would take data, or other people's objects, with it.
pub fn may_hold_data(id: &ObjectId) -> bool {
    matches!(&*id.kind, "Namespace" | DEFINITION | "PersistentVolumeClaim" | "PersistentVolume")
}

/// An object stays the same when only its API version changes. One that is known to have no
/// namespace is the same in whichever a manifest puts it.
#[derive(Debug, Clone, Default)]
pub struct ObjectSet(HashMap<[String; 3], Vec<Option<String>>>);

impl ObjectSet {
    fn key(id: &ObjectId) -> [String; 3] {
        [group(&id.api_version), &id.kind, &id.name].map(str::to_owned)
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        let fits =
            |own: &Option<_>| own.is_none() || id.namespace.is_none() || *own == id.namespace;
        self.0.get(&Self::key(id)).is_some_and(|namespaces| namespaces.iter().any(fits))
    }

    /// False if it was there.
    pub fn insert(&mut self, id: &ObjectId) -> bool {
        let is_new = !self.contains(id);
        self.0.entry(Self::key(id)).or_default().push(id.namespace.clone());
        is_new
    }
}

impl<'a> FromIterator<&'a ObjectId> for ObjectSet {
    fn from_iter<T: IntoIterator<Item = &'a ObjectId>>(ids: T) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.insert(id);
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = "
kind: List
items:
- { apiVersion: v1, kind: Secret, metadata: { name: a }, stringData: { k: hi }, data: { l: '' } }
- { apiVersion: v1, kind: Secret, metadata: { name: b, namespace: own } }
---
{ apiVersion: v1, kind: Node, metadata: { name: c, namespace: stray } }
";

    #[test]
    fn lists_are_opened_and_each_object_gets_its_namespace() {
        let mut objects = Object::all_in(MANIFEST.as_bytes(), Some("given")).unwrap();
        assert_eq!(format!("{objects:?}"), "[Secret given/a, Secret own/b, Node c]");
        objects[0].encode_string_data();
        assert_eq!(objects[0].body["data"], json!({ "k": "aGk=", "l": "" }));
        assert!(objects[0].body.get("stringData").is_none());

        let nameless = format!("{MANIFEST}---\n{{ apiVersion: v1, kind: Secret }}");
        let failure = Object::all_in(nameless.as_bytes(), None).unwrap_err();
        assert_eq!(failure.message, "document 3: it has no `metadata.name`");
    }

    #[test]
    fn an_object_is_known_by_its_group_and_not_its_version() {
        let id = |version: &str, namespace: Option<&str>| ObjectId {
            api_version: version.into(),
            kind: "Issuer".into(),
            namespace: namespace.map(Into::into),
            name: "a".into(),
        };
        let set = ObjectSet::from_iter([&id("x.io/v1beta1", Some("one"))]);
        assert!(set.contains(&id("x.io/v1", Some("one"))) && set.contains(&id("x.io/v1", None)));
        assert!(!set.contains(&id("x.io/v1", Some("two"))) && !set.contains(&id("y.io/v1", None)));
    }
}
