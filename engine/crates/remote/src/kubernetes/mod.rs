//! The Kubernetes API. Objects stay JSON, so fields that a newer server adds are never lost.

mod apply;
mod credentials;
mod drain;
mod nodes;
mod rollout;
mod signing;
mod transport;
mod yaml;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kube::core::{Request, Status, request};
use poolwright_model::fleet::{Drain, Kubernetes, NodeStatus};
use poolwright_model::provider::Report;
use poolwright_model::state::NodeMetadata;
use poolwright_model::text::printable;
use poolwright_model::wit::steps::KubernetesObject;
use poolwright_model::{Failure, Result, Secret};
use serde_json::Value;

use crate::dialer::Dialer;
pub use credentials::{Credentials, reduce_kubeconfig};
use transport::Transport;

pub(crate) struct Api {
    client: kube::Client,
}

/// Why a request gave no object.
enum Refusal {
    Status(Box<Status>),
    Unanswered(Failure),
}

impl Api {
    pub(crate) fn new(
        dialer: Dialer,
        credentials: &Credentials,
        servers: &[(String, u16)],
    ) -> Result<Self> {
        if servers.is_empty() {
            return Err(Failure::cluster("no address of the Kubernetes API is known"));
        }
        let transport = Arc::new(Transport::new(dialer, credentials.tls()?, servers));
        let service = tower::service_fn(move |request| {
            let transport = transport.clone();
            async move { transport.send(request).await }
        });
        Ok(Self { client: kube::Client::new(service, "default") })
    }

    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<Value, Refusal> {
        let text = self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
        Ok(serde_json::from_str(&text).map_err(kube::Error::SerdeError)?)
    }

    async fn get(&self, collection: &Request, name: &str) -> Result<Option<Value>, Refusal> {
        found(self.send(collection.get(name, &Default::default())).await)
    }
}

fn found<T>(answer: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match answer {
        Err(refusal) if refusal.is(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The items of a JSON list that may be absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|c| c["type"] == kind).unwrap_or(&Value::Null)
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            kube::Error::Service(error) => Self::Unanswered(match error.downcast::<Failure>() {
                Ok(failure) => *failure,
                Err(error) => Failure::unreachable(error.to_string()),
            }),
            error => Self::Unanswered(Failure::caused("the request failed", &error)),
        }
    }
}

impl Refusal {
    fn is(&self, code: u16) -> bool {
        matches!(self, Self::Status(status) if status.code == code)
    }

    fn during(self, doing: impl Display) -> Failure {
        let status = match self {
            Self::Status(status) => status,
            Self::Unanswered(failure) => return failure.during(doing),
        };
        // The authoriser's wording, as opposed to an admission policy's: the server is starting.
        let roles_unread = status.code == 403 && status.message.contains("\" cannot ");
        let transient = matches!(status.code, 409 | 429 | 500..) || roles_unread;
        let message: String = status.message.chars().take(2000).collect();
        let message = format!("{doing}: {} (HTTP {})", printable(&message), status.code);
        match status.code {
            401 => Failure::unauthorized(message),
            _ => Failure { transient, ..Failure::cluster(message) },
        }
    }
}

#[async_trait]
impl Kubernetes for Api {
    async fn node(&self, name: &str) -> Result<Option<NodeStatus>> {
        nodes::status(self, name).await
    }

    async fn nodes(&self) -> Result<BTreeMap<String, NodeStatus>> {
        nodes::list(self).await
    }

    async fn update_node(
        &self,
        name: &str,
        previous: &NodeMetadata,
        wanted: &NodeMetadata,
    ) -> Result<()> {
        nodes::update(self, name, previous, wanted).await
    }

    async fn claim_provider_id(&self, name: &str, id: &str) -> Result<String> {
        nodes::claim_provider_id(self, name, id).await
    }

    async fn set_schedulable(&self, name: &str, schedulable: bool) -> Result<()> {
        nodes::set_schedulable(self, name, schedulable).await
    }

    async fn drain(&self, name: &str, drain: Drain, report: &dyn Report) -> Result<()> {
        drain::drain(self, name, drain, report).await
    }

    async fn apply(
        &self,
        manifest: &Secret,
        namespace: Option<&str>,
    ) -> Result<Vec<KubernetesObject>> {
        apply::apply(self, manifest, namespace).await
    }

    async fn pending_rollout(&self, object: &KubernetesObject) -> Result<Option<String>> {
        rollout::pending(self, object).await
    }

    async fn delete(&self, object: &KubernetesObject) -> Result<bool> {
        apply::delete(self, object).await
    }

    async fn missing(&self, objects: &[KubernetesObject]) -> Result<Vec<KubernetesObject>> {
        apply::missing(self, objects).await
    }

    async fn sign(&self, request: &str, lifetime: Duration) -> Result<String> {
        signing::sign(self, request, lifetime).await
    }
}
