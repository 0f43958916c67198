//! Server-side apply and deletion of objects of any kind.

use std::collections::HashMap;
use std::time::Duration;

use kube::core::params::{DeleteParams, Patch, PatchParams};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request, Resource};
use poolwright_model::wit::steps::KubernetesObject;
use poolwright_model::{Failure, Result, Secret};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Api, Refusal, condition, found, items, text, yaml};

const FIELD_MANAGER: &str = "poolwright";
const PAUSE: Duration = Duration::from_millis(250);
/// A minute of pauses.
const CRD_LOOKS: usize = 240;

pub(super) async fn apply(
    api: &Api,
    manifest: &Secret,
    namespace: Option<&str>,
) -> Result<Vec<KubernetesObject>> {
    // All of it is read first, so that a bad manifest changes nothing.
    let objects = objects(manifest).map_err(|failure| failure.during("reading the manifest"))?;
    let mut kinds = Kinds { api, known: HashMap::new() };
    let mut applied = Vec::new();
    for (mut object, mut body) in objects {
        object.namespace = object.namespace.or(namespace.map(str::to_owned));
        let collection = kinds.locate(&mut object).await?;
        let doing = format!("applying {}", name_of(&object));
        let Some(collection) = collection else {
            let KubernetesObject { api_version, kind, .. } = object;
            // An operator from an earlier manifest may be about to define it.
            return Err(Failure::transient(format!(
                "{doing}: the cluster has no kind {kind} in {api_version}"
            ))
            .help("check `apiVersion` and `kind`, and put a CRD before the objects that use it"));
        };
        body["metadata"]["namespace"] = json!(object.namespace);

        let mut answer = put(api, &collection, &object.name, &body).await;
        let absent = answer.as_ref().is_err_and(|refusal| refusal.is(404));
        if let Some(name) = namespace.filter(|_| absent && object.namespace.as_deref() == namespace)
        {
            let new =
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
            let made = put(api, &Request::new("/api/v1/namespaces"), name, &new).await;
            made.map_err(|refusal| refusal.during(format!("creating namespace {name}")))?;
            answer = put(api, &collection, &object.name, &body).await;
        }
        answer.map_err(|refusal| without_values(refusal, &object).during(&doing))?;
        if object.kind == "CustomResourceDefinition" {
            kinds.await_definition(&collection, &object.name).await?;
        }
        applied.push(object);
    }
    Ok(applied)
}

pub(super) async fn delete(api: &Api, object: &KubernetesObject) -> Result<bool> {
    let mut object = object.clone();
    let mut kinds = Kinds { api, known: HashMap::new() };
    let Some(collection) = kinds.locate(&mut object).await? else { return Ok(true) };
    let gone = async {
        let asked = api.send(collection.delete(&object.name, &DeleteParams::background())).await;
        Ok(found(asked)?.is_none() || api.get(&collection, &object.name).await?.is_none())
    };
    gone.await.map_err(|refusal: Refusal| refusal.during(format!("deleting {}", name_of(&object))))
}

pub(super) async fn missing(
    api: &Api,
    objects: &[KubernetesObject],
) -> Result<Vec<KubernetesObject>> {
    let mut kinds = Kinds { api, known: HashMap::new() };
    let mut missing = Vec::new();
    for object in objects {
        let found = match kinds.locate(&mut object.clone()).await? {
            Some(collection) => api.get(&collection, &object.name).await,
            None => Ok(None),
        };
        if found.map_err(|r| r.during(format!("reading {}", name_of(object))))?.is_none() {
            missing.push(object.clone());
        }
    }
    Ok(missing)
}

async fn put(api: &Api, collection: &Request, name: &str, body: &Value) -> Result<Value, Refusal> {
    let parameters = PatchParams::apply(FIELD_MANAGER).force();
    api.send(collection.patch(name, &parameters, &Patch::Apply(body))).await
}

/// The server quotes the values that it rejects, and a Secret's must not be shown.
fn without_values(refusal: Refusal, object: &KubernetesObject) -> Refusal {
    match refusal {
        Refusal::Status(mut status)
            if object.kind == "Secret" && matches!(status.code, 400 | 422 | 500) =>
        {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let fields: String = causes.map(|cause| format!("; see {}", cause.field)).collect();
            status.message = format!("it was rejected, in words that may quote it{fields}");
            Refusal::Status(status)
        }
        other => other,
    }
}

pub(super) fn name_of(object: &KubernetesObject) -> String {
    match &object.namespace {
        Some(namespace) => format!("{} {namespace}/{}", object.kind, object.name),
        None => format!("{} {}", object.kind, object.name),
    }
}

/// The manifest's objects in order, with lists opened.
fn objects(manifest: &Secret) -> Result<Vec<(KubernetesObject, Value)>> {
    let mut objects = Vec::new();
    for (number, mut document) in (1..).zip(yaml::documents(manifest)?) {
        let is_list = text(&document["kind"]).ends_with("List");
        let bodies = match document.get_mut("items") {
            Some(Value::Array(bodies)) if is_list => std::mem::take(bodies),
            _ => vec![document],
        };
        for body in bodies {
            let field = |pointer: &str| {
                let value = body.pointer(pointer).map(text).filter(|value| !value.is_empty());
                value.map(str::to_owned).ok_or_else(|| {
                    let field = pointer[1..].replace('/', ".");
                    Failure::invalid(format!("document {number} has no `{field}`"))
                })
            };
            let object = KubernetesObject {
                api_version: field("/apiVersion")?,
                kind: field("/kind")?,
                name: field("/metadata/name")?,
                namespace: field("/metadata/namespace").ok(),
            };
            objects.push((object, body));
        }
    }
    Ok(objects)
}

/// What the server says of its kinds, by API version.
struct Kinds<'a> {
    api: &'a Api,
    known: HashMap<String, Value>,
}

impl Kinds<'_> {
    /// The object's collection. Its namespace becomes the one that it really has.
    async fn locate(&mut self, object: &mut KubernetesObject) -> Result<Option<Request>> {
        let Some(resource) = self.resource(&object.api_version, &object.kind).await? else {
            return Ok(None);
        };
        let namespace = object.namespace.take().unwrap_or_else(|| "default".to_owned());
        object.namespace = (resource["namespaced"] == true).then_some(namespace);
        Ok(Some(collection(object, text(&resource["name"]))))
    }

    async fn resource(&mut self, api_version: &str, kind: &str) -> Result<Option<Value>> {
        let find = |list: &Value| {
            let mut resources = items(&list["resources"]);
            resources.find(|r| r["kind"] == kind && !text(&r["name"]).contains('/')).cloned()
        };
        if let Some(resource) = self.known.get(api_version).and_then(find) {
            return Ok(Some(resource));
        }
        let list = match api_version.split_once('/') {
            Some((group, version)) => {
                let group = url::form_urlencoded::byte_serialize(group.as_bytes());
                self.api
                    .get(&Request::new(format!("/apis/{}", String::from_iter(group))), version)
                    .await
            }
            None => self.api.get(&Request::new("/api"), api_version).await,
        };
        let list = list.map_err(|r| r.during(format!("listing the kinds of {api_version}")))?;
        let list = list.unwrap_or_default();
        let resource = find(&list);
        self.known.insert(api_version.to_owned(), list);
        Ok(resource)
    }

    /// Waits until the CRD is established and discovery, which lags behind it, lists its kind.
    async fn await_definition(&mut self, definitions: &Request, name: &str) -> Result<()> {
        let doing = format!("waiting for the CRD {name}");
        for _ in 0..CRD_LOOKS {
            let definition = self.api.get(definitions, name).await.map_err(|r| r.during(&doing))?;
            let definition = definition.unwrap_or_default();
            let names = condition(&definition, "NamesAccepted");
            if names["status"] == "False" {
                return Err(Failure::cluster(format!("{doing}: {}", text(&names["message"]))));
            }
            if condition(&definition, "Established")["status"] == "True" {
                let spec = &definition["spec"];
                let Some(served) = items(&spec["versions"]).find(|v| v["served"] == true) else {
                    return Ok(());
                };
                let version = format!("{}/{}", text(&spec["group"]), text(&served["name"]));
                if self.resource(&version, text(&spec["names"]["kind"])).await?.is_some() {
                    return Ok(());
                }
            }
            sleep(PAUSE).await;
        }
        Err(Failure::transient(format!("{doing}: it was not established in a minute")))
    }
}

pub(super) fn collection(object: &KubernetesObject, plural: &str) -> Request {
    let (group, version) = object.api_version.split_once('/').unwrap_or(("", &object.api_version));
    let kind = GroupVersionKind::gvk(group, version, &object.kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, plural);
    Request::new(DynamicObject::url_path(&resource, object.namespace.as_deref()))
}
