//! Talks to a server.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::failure::Doing;
use poolwright_model::retry::{Patience, retry};
use poolwright_model::text::sha256;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Result, Secret};
use poolwright_runner::{Diagnosis, HostKey, Status};
use poolwright_view::steps::Outlined;
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use url::{Host, Url};

use crate::api::{
    Approval, Diff, Events, KeptBackup, Lifetime, Me, NewSecret, Run, SecretName, Submission, Trust,
};
use crate::console::terminal_code;
use crate::records::new_secret;

/// How long a run is followed through a server's restart or a takeover.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: SecretString,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Whether a secret may be sent there.
pub(crate) fn is_safe(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// `authority` is a private CA, in PEM.
pub(crate) fn http_client(base: &Url, authority: Option<&[u8]>) -> Result<reqwest::Client> {
    const DOING: &str = "setting up the connection to the server";
    crate::choose_tls_backend();
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(20))
        // Sooner than the server, which closes a connection after 30 s.
        .pool_idle_timeout(Duration::from_secs(15))
        .timeout(Duration::from_secs(150));
    if is_loopback(base) {
        builder = builder.no_proxy();
    }
    if let Some(pem) = authority {
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem).doing(DOING)?);
    }
    builder.build().doing(DOING)
}

/// A token that the client has made up, and that counts once somebody confirms it in the console.
pub struct Login {
    pub token: SecretString,
    /// The page that confirms it. It has only the token's hash.
    pub url: Url,
    /// What that page asks for.
    pub code: String,
}

impl Login {
    pub fn new(server: &Url) -> Result<Self> {
        let token = new_secret();
        let hash = sha256(token.expose_secret());
        let url = server.join(&format!("/terminal/{hash}")).doing("reading the server's URL")?;
        Ok(Self { token, url, code: terminal_code(&hash) })
    }
}

impl Client {
    /// `authority` is a private CA, in PEM.
    pub fn new(base: Url, token: SecretString, authority: Option<&[u8]>) -> Result<Self> {
        if !is_safe(&base) {
            return Err(Failure::invalid("the server's URL must start with `https://`")
                .help("plain HTTP would send the token unencrypted, so it is for loopback only"));
        }
        Ok(Self { http: http_client(&base, authority)?, base, token })
    }

    /// A component or an artefact. Returns its digest.
    pub async fn upload(&self, bytes: Vec<u8>) -> Result<String> {
        let digest = sha256(&bytes);
        let kind = if bytes.starts_with(b"\0asm") { "components" } else { "artefacts" };
        send(self.request(Method::PUT, &[kind, &digest]).body(bytes)).await?;
        Ok(digest)
    }

    pub async fn me(&self) -> Result<Me> {
        read(self.request(Method::GET, &["me"])).await
    }

    pub async fn log_out(&self) -> Result<()> {
        send(self.request(Method::DELETE, &["me"])).await.map(drop)
    }

    pub async fn secrets(&self) -> Result<Vec<SecretName>> {
        read(self.request(Method::GET, &["secrets"])).await
    }

    pub async fn put_secret(
        &self,
        name: &str,
        value: &[u8],
        clusters: Option<Vec<String>>,
    ) -> Result<()> {
        let secret = NewSecret { value: BASE64_STANDARD.encode(value), clusters };
        send(self.request(Method::PUT, &["secrets", name]).json(&secret)).await.map(drop)
    }

    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        send(self.request(Method::DELETE, &["secrets", name])).await.map(drop)
    }

    pub async fn backups(&self, cluster: &str) -> Result<Vec<KeptBackup>> {
        read(self.request(Method::GET, &["clusters", cluster, "backups"])).await
    }

    pub async fn runs(&self) -> Result<Vec<Run>> {
        read(self.request(Method::GET, &["runs"])).await
    }

    pub async fn steps(&self, run: &str) -> Result<Vec<Outlined>> {
        read(self.request(Method::GET, &["runs", run, "steps"])).await
    }

    pub async fn diff(&self, run: &str) -> Result<Diff> {
        read(self.request(Method::GET, &["runs", run, "diff"])).await
    }

    pub async fn inventory(&self) -> Result<Inventory> {
        read(self.request(Method::GET, &["inventory"])).await
    }

    pub async fn clusters(&self) -> Result<Vec<String>> {
        read(self.request(Method::GET, &["clusters"])).await
    }

    pub async fn status(&self, cluster: &str) -> Result<Status> {
        read(self.request(Method::GET, &["clusters", cluster])).await
    }

    pub async fn output(&self, cluster: &str, name: &str) -> Result<Secret> {
        secret(self.request(Method::GET, &["clusters", cluster, "outputs", name])).await
    }

    pub async fn short_lived_kubeconfig(&self, cluster: &str, ttl: Duration) -> Result<Secret> {
        let request = self.request(Method::POST, &["clusters", cluster, "kubeconfigs"]);
        secret(request.json(&Lifetime { seconds: ttl.as_secs() })).await
    }

    pub async fn doctor(&self, cluster: &str, machine: Option<&str>) -> Result<Diagnosis> {
        let path: Vec<_> = ["clusters", cluster, "diagnosis"].into_iter().chain(machine).collect();
        read(self.request(Method::GET, &path)).await
    }

    pub async fn host_key(&self, cluster: &str, machine: &str) -> Result<HostKey> {
        read(self.request(Method::GET, &["clusters", cluster, "host-keys", machine])).await
    }

    pub async fn trust(&self, cluster: &str, machine: &str, trust: &Trust) -> Result<HostKey> {
        read(self.request(Method::PUT, &["clusters", cluster, "host-keys", machine]).json(trust))
            .await
    }

    pub async fn submit(&self, submission: &Submission) -> Result<Run> {
        read(self.request(Method::POST, &["runs"]).json(submission)).await
    }

    pub async fn approve(&self, run: &str, approval: &Approval) -> Result<Run> {
        read(self.request(Method::POST, &["runs", run, "approve"]).json(approval)).await
    }

    pub async fn cancel(&self, run: &str) -> Result<Run> {
        patiently(|| self.request(Method::POST, &["runs", run, "cancel"])).await
    }

    pub async fn run(&self, run: &str) -> Result<Run> {
        patiently(|| self.request(Method::GET, &["runs", run])).await
    }

    pub async fn events(&self, run: &str, after: usize) -> Result<Events> {
        patiently(|| self.request(Method::GET, &["runs", run, "events"]).query(&[("after", after)]))
            .await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        self.http.request(method, url).bearer_auth(self.token.expose_secret())
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(reqwest::Error::without_url);
    let response = response.doing("the server does not answer").map_err(Failure::unanswered)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let text = response.text().await.unwrap_or_default();
    let plain = || {
        Failure::new(format!("the server answered {status}"))
            .detail(String::from_iter(text.chars().take(500)))
    };
    let transient = status.is_server_error() || status == reqwest::StatusCode::TOO_MANY_REQUESTS;
    Err(Failure { transient, ..serde_json::from_str(&text).unwrap_or_else(|_| plain()) })
}

async fn read<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    send(request).await?.json().await.doing("reading the server's answer")
}

async fn secret(request: RequestBuilder) -> Result<Secret> {
    Ok(send(request).await?.bytes().await.doing("reading the server's answer")?.to_vec().into())
}

/// For requests that are safe to repeat.
async fn patiently<T: DeserializeOwned>(request: impl Fn() -> RequestBuilder) -> Result<T> {
    let patience = Patience::Until(Instant::now() + PATIENCE);
    retry(|| read(request()), |failure| patience.if_transient(failure)).await
}
