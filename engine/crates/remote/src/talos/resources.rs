//! Talos's resources: what `talosctl get` shows.

use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use serde_json::Value;
use tonic::Code;

use super::connection::{Connection, failure};
use super::messages::{Resource, ResourceListRequest, ResourceRequest, ResourceResponse};
use super::readings::Clock;

/// Ample for Talos's controllers to pass a new configuration on to services and manifests.
const HANDOVER_SECONDS: u64 = 5;
const MOST_LISTED: usize = 1000;

/// A namespace and a type.
pub struct Kind(pub &'static str, pub &'static str);

impl Kind {
    pub async fn get(&self, api: &mut Connection, id: &str) -> Result<Option<Resource>> {
        let [namespace, kind, id] = [self.0, self.1, id].map(str::to_owned);
        let request = ResourceRequest { namespace, kind, id };
        match api.unary::<ResourceResponse>("/cosi.resource.State/Get", request).await {
            Ok(reply) => Ok(Some(reply.resource)),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            // This version of Talos has no such type.
            Err(status) if status.message().ends_with("is not supported") => Ok(None),
            Err(status) => Err(failure(status)),
        }
    }

    /// In the order of their IDs.
    pub async fn list(&self, api: &mut Connection) -> Result<Vec<Resource>> {
        let request = ResourceListRequest { namespace: self.0.to_owned(), kind: self.1.to_owned() };
        let stream = api.stream::<ResourceResponse>("/cosi.resource.State/List", request).await;
        let (mut stream, mut all) = (stream.map_err(failure)?, Vec::new());
        while let Some(reply) = stream.message().await.map_err(failure)? {
            if all.len() == MOST_LISTED {
                return Err(Failure::step(format!("Talos lists over {MOST_LISTED} {}", self.1)));
            }
            all.push(reply.resource);
        }
        all.sort_by(|a, b| a.metadata.id.cmp(&b.metadata.id));
        Ok(all)
    }
}

/// Every object that Talos would create in Kubernetes now, as YAML documents. Some are secrets.
pub async fn manifests(api: &mut Connection) -> Result<String> {
    check_handover(api).await?;
    let manifests = Kind("controlplane", "Manifests.kubernetes.talos.dev").list(api).await?;
    if manifests.is_empty() {
        return Err(Failure::transient("Talos has made no manifests yet"));
    }
    let mut text = String::new();
    for manifest in manifests {
        let content = manifest.content();
        let objects = content.as_array().ok_or_else(|| {
            let id = printable(&manifest.metadata.id);
            Failure::step(format!("Talos's manifest {id} cannot be understood"))
        })?;
        text.extend(objects.iter().map(|object| format!("---\n{object}\n")));
    }
    Ok(text)
}

/// The one in force. It holds the cluster's keys.
pub async fn configuration(api: &mut Connection) -> Result<Resource> {
    let found = Kind("config", "MachineConfigs.config.talos.dev").get(api, "v1alpha1").await?;
    found.ok_or_else(|| Failure::transient("Talos has not loaded its configuration"))
}

pub async fn documents(api: &mut Connection) -> Result<Vec<Value>> {
    super::configuration::documents(configuration(api).await?.spec.yaml.as_bytes())
        .ok_or_else(|| Failure::step("the machine's configuration is not valid YAML"))
}

/// Talos acknowledges a configuration before it acts on it. Until then, all that it reports as
/// healthy is healthy with the one before.
pub async fn check_handover(api: &mut Connection) -> Result<()> {
    match configuration(api).await?.changed() {
        Some(at) if Clock::read(api).await?.now.abs_diff(at) < HANDOVER_SECONDS => {
            Err(Failure::transient("Talos is still taking up its new configuration"))
        }
        _ => Ok(()),
    }
}

impl Resource {
    /// Null if it cannot be read.
    pub(super) fn content(&self) -> Value {
        let options = serde_saphyr::options! { strict_booleans: true };
        serde_saphyr::from_str_with_options(&self.spec.yaml, options).unwrap_or_default()
    }

    /// When, by the machine's clock, it last changed. None: not since it was made.
    pub(super) fn changed(&self) -> Option<i64> {
        (self.metadata.version != "1").then_some(self.metadata.updated.seconds)
    }
}
