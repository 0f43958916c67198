//! Turns an HTTP answer into data, or into an error that is safe to show.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use poolwright_model::text::printable;
use poolwright_model::{Failure, FailureKind, Result};
use reqwest::RequestBuilder;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde::de::DeserializeOwned;
use serde_json::Value;

const LARGEST_BODY: usize = 256 << 20;
const LONGEST_MESSAGE: usize = 600;

/// A call that did not succeed.
#[derive(Debug)]
pub struct Refusal {
    /// None: no answer came, so the call may have worked.
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    pub failure: Failure,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.failure
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { status: None, retry_after: None, failure }
    }
}

/// Turns the refusals with one of these statuses into `None`.
pub fn unless<T>(statuses: &[u16], outcome: Result<T, Refusal>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Refusal { status: Some(status), .. }) if statuses.contains(&status) => Ok(None),
        Err(refusal) => Err(refusal.failure),
    }
}

pub async fn receive(request: RequestBuilder, doing: &str) -> Result<(HeaderMap, Value), Refusal> {
    let lost = |error: reqwest::Error| {
        let failure = Failure::caused(doing, &error.without_url());
        if failure.message.contains("certificate") {
            return failure
                .kind(FailureKind::Untrusted)
                .help("for a private CA, set `cacert` in clouds.yaml, or OS_CACERT");
        }
        failure.unanswered()
    };
    let mut response = request.send().await.map_err(lost)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > LARGEST_BODY {
            return Err(Failure::site(format!("{doing}: the answer is larger than 256 MiB")).into());
        }
    }
    let body = serde_json::from_slice(&bytes).unwrap_or(Value::Null);
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    if status.is_success() {
        return Ok((headers, body));
    }

    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let mut message = format!("{doing}: HTTP {status}");
    if let Some(said) = explanation(&body) {
        message = format!("{message}: {said}");
    }
    let mut failure = match status.as_u16() {
        401 => Failure::unauthorized(message),
        // Nova and Neutron answer a full quota with these too.
        403 | 409 if message.contains("Quota exceeded") => Failure::denied(message),
        403 => Failure::unauthorized(message),
        _ => Failure::site(message),
    };
    failure.transient = status.is_server_error() || status.as_u16() == 429;
    failure.detail = header("x-openstack-request-id").map(|id| format!("request {id}"));
    let retry_after = header(RETRY_AFTER.as_str()).and_then(pause_until);
    Err(Refusal { status: Some(status.as_u16()), retry_after, failure })
}

/// `Retry-After` is a number of seconds or a date.
fn pause_until(text: &str) -> Option<Duration> {
    let date = || {
        jiff::fmt::rfc2822::parse(text)
            .ok()?
            .timestamp()
            .duration_since(Timestamp::now())
            .try_into()
            .ok()
    };
    text.parse().map(Duration::from_secs).ok().or_else(date)
}

/// Glance has the message at the top, as does Octavia under another name. The others have it under a key that varies.
fn explanation(body: &Value) -> Option<String> {
    let mut places = std::iter::once(body).chain(body.as_object()?.values());
    let message =
        places.find_map(|place| place["message"].as_str().or(place["faultstring"].as_str()))?;
    if message.contains("user_data") {
        // Nova quotes what it refuses, and user data holds secrets.
        return Some("the user data was refused".to_owned());
    }
    Some(tidy(&message.replace("<br />", " ")))
}

/// The cloud's text, on one line of bounded length.
pub fn tidy(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(&line).chars().take(LONGEST_MESSAGE).collect()
}

/// The services send `null` and leave a field out interchangeably; here both mean the default.
pub fn decode<T: DeserializeOwned>(mut value: Value, what: &str) -> Result<T> {
    drop_nulls(&mut value);
    serde_json::from_value(value).map_err(|error| {
        Failure::site(format!("cannot read {what} from the cloud: {}", tidy(&error.to_string())))
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

/// A field of an answer, or `null` if the answer has another shape.
pub fn take(body: &mut Value, field: &str) -> Value {
    body.get_mut(field).map(Value::take).unwrap_or_default()
}
