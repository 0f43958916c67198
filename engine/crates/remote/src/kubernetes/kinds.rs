//! What the server says of its kinds, and where an object of each is found.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Request, Resource};
use poolwright_model::object::ObjectId;
use poolwright_model::{Failure, Result};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::{Api, condition, items, text};

const PAUSE: Duration = Duration::from_millis(250);
/// A minute of pauses.
const CRD_LOOKS: usize = 240;

/// The list of kinds, by API version.
pub(super) type Known = Mutex<HashMap<String, Value>>;

fn kinds(list: &Value) -> impl Iterator<Item = &Value> {
    items(&list["resources"]).filter(|resource| !text(&resource["name"]).contains('/'))
}

impl Api {
    /// The object's collection, and the object with the namespace that it really has.
    pub(super) async fn locate(&self, id: &ObjectId) -> Result<Option<(Request, ObjectId)>> {
        let Some(resource) = self.resource(&id.api_version, &id.kind).await? else {
            return Ok(None);
        };
        let namespace = id.namespace.clone().unwrap_or_else(|| "default".to_owned());
        let namespace = (resource["namespaced"] == true).then_some(namespace);
        let id = ObjectId { namespace, ..id.clone() };
        Ok(Some((collection(&id, text(&resource["name"])), id)))
    }

    async fn resource(&self, api_version: &str, kind: &str) -> Result<Option<Value>> {
        let find = |list: &Value| kinds(list).find(|resource| resource["kind"] == kind).cloned();
        let mut known = self.kinds.lock().await;
        if let Some(resource) = known.get(api_version).and_then(find) {
            return Ok(Some(resource));
        }
        let list = self.kinds_of(api_version).await?;
        let resource = find(&list);
        known.insert(api_version.to_owned(), list);
        Ok(resource)
    }

    async fn kinds_of(&self, api_version: &str) -> Result<Value> {
        let list = match api_version.split_once('/') {
            Some((group, version)) => {
                let group = url::form_urlencoded::byte_serialize(group.as_bytes());
                self.get(&Request::new(format!("/apis/{}", String::from_iter(group))), version)
                    .await
            }
            None => self.get(&Request::new("/api"), api_version).await,
        };
        let list = list.map_err(|r| r.during(format!("listing the kinds of {api_version}")))?;
        Ok(list.unwrap_or_default())
    }

    pub(super) async fn served_kinds(&self) -> Result<Vec<String>> {
        let groups = self.send(Request::new("/apis").list(&Default::default())).await;
        let groups = groups.map_err(|refusal| refusal.during("listing the API's groups"))?;
        let versions = items(&groups["groups"]).flat_map(|group| items(&group["versions"]));
        let versions = versions.map(|version| text(&version["groupVersion"]));
        let served = join_all(Vec::from_iter(versions).into_iter().map(async |version| {
            // A group that a pod serves is silent while that pod is down.
            let list = self.kinds_of(version).await.unwrap_or_default();
            let kinds =
                kinds(&list).map(|resource| format!("{version}/{}", text(&resource["kind"])));
            Vec::from_iter(kinds.chain([version.to_owned()]))
        }));
        Ok(served.await.concat())
    }

    /// Waits until the CRD is established and discovery, which lags behind it, lists its kind.
    pub(super) async fn await_definition(&self, definitions: &Request, name: &str) -> Result<()> {
        let doing = format!("waiting for the CRD {name}");
        for _ in 0..CRD_LOOKS {
            let definition = self.get(definitions, name).await.map_err(|r| r.during(&doing))?;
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

pub(super) fn collection(object: &ObjectId, plural: &str) -> Request {
    let (group, version) = object.api_version.split_once('/').unwrap_or(("", &object.api_version));
    let kind = GroupVersionKind::gvk(group, version, &object.kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, plural);
    Request::new(DynamicObject::url_path(&resource, object.namespace.as_deref()))
}
