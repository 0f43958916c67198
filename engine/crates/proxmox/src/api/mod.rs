//! Requests to the Proxmox API.

mod error;
mod login;
mod reply;
pub mod task;
pub mod tls;
mod upid;
pub mod wire;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use poolwright_model::Failure;
use poolwright_model::failure::Doing;
use poolwright_model::retry::{Patience, retry};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use url::{Host, Url};

pub use self::error::{Error, Kind, Outcome, persist};
use self::login::Authenticator;
use self::reply::Reply;
use crate::ProxmoxSite;

pub const MOST_REQUESTS_AT_ONCE: usize = 16;
/// Longer than the 30 seconds that one Proxmox host waits for another.
const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(2 * 3600);

/// A call's parameters.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Params(pub BTreeMap<String, String>);

impl Params {
    pub fn none() -> Self {
        Self::default()
    }

    pub fn of(key: &str, value: impl ToString) -> Self {
        Self::none().with(key, value)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |params, value| params.with(key, value))
    }
}

/// Percent-encodes all but unreserved characters, for a path segment or for `sshkeys`.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn node_path(host: &str, rest: &str) -> String {
    format!("/nodes/{}/{rest}", escape(host))
}

/// A local file on its way to a storage.
pub struct Upload<'a> {
    pub content: &'a str,
    pub name: &'a str,
    pub file: &'a Path,
    pub sha256: &'a str,
}

enum Payload<'a> {
    Params(&'a Params),
    Upload(&'a Upload<'a>),
}

pub struct Api {
    http: reqwest::Client,
    /// One for each host that may be asked.
    roots: Vec<String>,
    /// The one that is asked first.
    current: AtomicUsize,
    authenticator: Authenticator,
    turns: Semaphore,
}

impl Api {
    pub fn new(site: &ProxmoxSite) -> Result<Self, Failure> {
        let root = |endpoint: &Url| {
            let origin = endpoint.origin().ascii_serialization();
            if endpoint.scheme() != "https" && !is_loopback(endpoint) {
                let message = format!("{origin} would get the credentials unencrypted");
                return Err(
                    Failure::invalid(message).help("write the endpoint as `https://HOST:8006`")
                );
            }
            Ok(format!("{origin}/api2/json"))
        };
        let endpoints = || [&site.endpoint].into_iter().chain(&site.fallbacks);
        let uses_tls = endpoints().any(|endpoint| endpoint.scheme() == "https");
        Ok(Self {
            roots: endpoints().map(root).collect::<Result<_, _>>()?,
            current: AtomicUsize::new(0),
            http: tls::client(&site.trust, uses_tls)?,
            authenticator: Authenticator::new(&site.credentials)?,
            turns: Semaphore::new(MOST_REQUESTS_AT_ONCE),
        })
    }

    /// The user, or `USER!TOKEN`.
    pub fn principal(&self) -> &str {
        self.authenticator.principal()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, params: Params) -> Outcome<T> {
        self.read(path, params).await?.data()
    }

    /// Reading changes nothing, so it is repeated if no answer comes.
    async fn read(&self, path: &str, params: Params) -> Outcome<Reply> {
        let patience =
            |error: &Error| if error.kind.is_silence() { Patience::Slight } else { Patience::None };
        retry(|| self.call(Method::GET, path, Payload::Params(&params)), patience).await
    }

    /// Sends a change, once. Returns its task, if it started one.
    pub async fn send(&self, method: Method, path: &str, params: Params) -> Outcome<task::Started> {
        self.call(method, path, Payload::Params(&params)).await?.data().map(task::started)
    }

    pub async fn upload(&self, path: &str, upload: &Upload<'_>) -> Outcome<task::Started> {
        self.call(Method::POST, path, Payload::Upload(upload)).await?.data().map(task::started)
    }

    /// Goes on to the next host after one that fails. A call that may have had its effect is not
    /// sent again.
    async fn call(&self, method: Method, path: &str, payload: Payload<'_>) -> Outcome<Reply> {
        let _turn = self.turns.acquire().await;
        let (mut index, mut others) = (self.current.load(Ordering::Relaxed), self.roots.len() - 1);
        loop {
            let error = match self.call_at(&self.roots[index], &method, path, &payload).await {
                Err(error) => error,
                answer => return answer,
            };
            let (is_out, next) = (reply::is_out_of_service(&error), (index + 1) % self.roots.len());
            if is_out || error.kind == Kind::Lost {
                self.current
                    .compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed)
                    .ok();
            }
            if !is_out || others == 0 {
                return Err(error);
            }
            (index, others) = (next, others - 1);
        }
    }

    async fn call_at(
        &self,
        root: &str,
        method: &Method,
        path: &str,
        payload: &Payload<'_>,
    ) -> Outcome<Reply> {
        let what = format!("{method} {path}");
        tracing::debug!("Proxmox: {what}");
        let mut refused = None;
        loop {
            let pass = self.authenticator.pass(&self.http, root, refused.as_ref()).await?;
            let request = self
                .request(method, format!("{root}{path}"), payload)
                .await?
                .headers((*pass).clone());
            let response = request.send().await.map_err(|e| reply::unanswered(&what, &e))?;
            let expired = response.status() == StatusCode::UNAUTHORIZED
                && self.authenticator.can_log_in_again();
            if !expired || refused.is_some() {
                return reply::read(&what, response).await;
            }
            refused = Some(pass);
        }
    }

    async fn request(
        &self,
        method: &Method,
        url: String,
        payload: &Payload<'_>,
    ) -> Outcome<RequestBuilder> {
        let request = self.http.request(method.clone(), url);
        Ok(match payload {
            Payload::Params(params) if matches!(*method, Method::GET | Method::DELETE) => {
                request.query(&params.0).timeout(REQUEST_DEADLINE)
            }
            Payload::Params(params) => request.form(&params.0).timeout(REQUEST_DEADLINE),
            Payload::Upload(upload) => {
                request.multipart(upload.form().await?).timeout(UPLOAD_DEADLINE)
            }
        })
    }
}

impl Upload<'_> {
    /// Proxmox needs the parts in this order, and the total length beforehand.
    async fn form(&self) -> Result<Form, Failure> {
        let reading = format!("cannot read {}", self.file.display());
        let file = tokio::fs::File::open(self.file).await.doing(&reading)?;
        let length = file.metadata().await.doing(&reading)?.len();
        let stream = tokio_util::io::ReaderStream::with_capacity(file, 256 << 10);
        let part = Part::stream_with_length(reqwest::Body::wrap_stream(stream), length)
            .file_name(self.name.to_owned())
            .mime_str("application/octet-stream")
            .doing(&reading)?;
        Ok(Form::new()
            .text("content", self.content.to_owned())
            .text("checksum-algorithm", "sha256")
            .text("checksum", self.sha256.to_owned())
            .part("filename", part))
    }
}

pub fn is_loopback(endpoint: &Url) -> bool {
    match endpoint.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
