//! The Kubernetes API. Objects stay JSON, so fields that a newer server adds are never lost.

mod apply;
mod credentials;
mod drain;
mod gateway;
mod kinds;
mod nodes;
mod releases;
mod rollout;
mod signing;
mod transport;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kube::core::{Request, Status, request};
use poolwright_model::failure::Doing;
use poolwright_model::fleet::{Drain, Kubernetes, NodeStatus, Preview};
use poolwright_model::object::{Object, ObjectId};
use poolwright_model::provider::Report;
use poolwright_model::state::NodeMetadata;
use poolwright_model::text::printable;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, Result};
use serde_json::Value;

use crate::dialer::Dialer;
pub use credentials::{Credentials, reduce_kubeconfig};
pub(crate) use gateway::Gateway;
use transport::Transport;

pub(crate) struct Api {
    client: kube::Client,
    transport: Arc<Transport>,
    kinds: kinds::Known,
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
        let shared = transport.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (transport, (head, body)) = (shared.clone(), request.into_parts());
            async move {
                transport.send(&head, body.collect_bytes().await.doing("building a request")?).await
            }
        });
        Ok(Self {
            client: kube::Client::new(service, "default"),
            transport,
            kinds: Default::default(),
        })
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

/// A server quotes a value that it rejects, which may be a pod's whole template, ahead of why.
pub(crate) fn without_long_values(message: &str) -> String {
    const QUOTE: &str = "Invalid value: ";
    let shortened = |(index, part): (usize, &str)| {
        let end = ["}: ", "\": ", "]: "].iter().filter_map(|end| part.rfind(end)).max();
        match end.filter(|end| index > 0 && *end > 200) {
            Some(end) => format!("…{}", &part[end + 1..]),
            None => part.to_owned(),
        }
    };
    let message = Vec::from_iter(message.split(QUOTE).enumerate().map(shortened)).join(QUOTE);
    // At a blank, so that no half of a secret escapes being masked.
    match message.char_indices().nth(4000) {
        Some((end, _)) => format!("{} …", message[..end].rsplit_once(' ').unwrap_or_default().0),
        None => message,
    }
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
        let message = without_long_values(&status.message);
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

    async fn read(&self, object: &ObjectId) -> Result<Option<Object>> {
        apply::read(self, object).await
    }

    async fn apply(&self, objects: &[Object], manager: &str) -> Result<()> {
        for object in objects {
            apply::apply(self, object, manager).await?;
        }
        Ok(())
    }

    async fn preview(&self, object: &Object, manager: &str) -> Result<Preview> {
        apply::preview(self, object, manager).await
    }

    async fn amend(&self, object: &ObjectId, patch: &Value) -> Result<()> {
        apply::amend(self, object, patch).await
    }

    async fn pending_rollout(&self, object: &ObjectId) -> Result<Option<String>> {
        rollout::pending(self, object).await
    }

    async fn delete(&self, object: &ObjectId) -> Result<bool> {
        apply::delete(self, object).await
    }

    async fn api_versions(&self) -> Result<Vec<String>> {
        self.served_kinds().await
    }

    async fn sign(&self, request: &str, lifetime: Duration) -> Result<String> {
        signing::sign(self, request, lifetime).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_makes_way_for_the_reason() {
        let template = format!(r#"{{"a":"b: c","image":"{}"}}"#, "x".repeat(5000));
        let message = format!(
            "Job \"a\" is invalid: [spec.template: Invalid value: {template}: field is immutable, \
             spec.completions: Invalid value: \"2\": field is immutable]"
        );
        assert_eq!(
            without_long_values(&message),
            "Job \"a\" is invalid: [spec.template: Invalid value: …: field is immutable, \
             spec.completions: Invalid value: \"2\": field is immutable]"
        );
    }
}
