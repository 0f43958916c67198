//! Speaks to an OCI registry, through the fetcher so that the site's grants and proxy hold.

use http::{Method, StatusCode, header};
use poolwright_model::failure::Doing;
use poolwright_model::text::sha256;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, FailureKind, Result};
use reqwest::Response;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use crate::checksum::is_checksum;
use crate::docker;
use crate::fetcher::{Access, Fetcher, Login, body, same_checksum, successful};
use crate::waiting::Transient;

pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const ACCEPTED: &str =
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json";
const LARGEST_MANIFEST: usize = 4 << 20;

/// It is consulted only when the registry asks for a login, since a credential helper may be slow
/// or prompt its user.
pub(crate) enum LoginSource<'a> {
    Given(Option<&'a Login>),
    Docker { host: &'a str, found: OnceCell<Option<Login>> },
}

impl LoginSource<'_> {
    async fn get(&self) -> Result<Option<&Login>> {
        match self {
            Self::Given(login) => Ok(*login),
            Self::Docker { host, found } => {
                Ok(found.get_or_try_init(|| docker::login(host)).await?.as_ref())
            }
        }
    }
}

/// One repository of a registry.
pub(crate) struct Registry<'a> {
    fetcher: &'a Fetcher,
    base: Url,
    login: LoginSource<'a>,
    access: Access,
}

impl<'a> Registry<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        (host, path): (&str, &str),
        plain_http: bool,
        login: LoginSource<'a>,
    ) -> Result<Self> {
        let scheme = if plain_http { "http" } else { "https" };
        let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{path}/")).doing("reading its URL")?;
        let access = Access { origin: base.origin(), authorization: None, accept: ACCEPTED };
        Ok(Self { fetcher, base, login, access })
    }

    /// The SHA-256 of the tag's layer of this media type.
    pub async fn layer(&mut self, tag: &str, media_type: &str) -> Result<String> {
        let manifest = self.get(&format!("manifests/{tag}"), LARGEST_MANIFEST).await?;
        let manifest: Value = serde_json::from_slice(&manifest).doing("reading its manifest")?;
        let layer = items(&manifest["layers"]).find(|layer| layer["mediaType"] == media_type);
        let digest = layer.and_then(digest_of).map(str::to_owned);
        digest.ok_or_else(|| Failure::download(format!("it has no layer of the type {media_type}")))
    }

    pub async fn blob(&mut self, digest: &str, largest: usize) -> Result<Vec<u8>> {
        let bytes = self.get(&format!("blobs/sha256:{digest}"), largest).await?;
        same_checksum(digest, &sha256(&bytes)).map(|()| bytes)
    }

    /// A manifest or an index. None if the registry has none at this path.
    pub async fn find(&mut self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.request(Method::GET, self.url(path)?, None).await? {
            response if response.status() == StatusCode::NOT_FOUND => Ok(None),
            response => body(successful(response)?, LARGEST_MANIFEST).await.map(Some),
        }
    }

    pub async fn put_blob(&mut self, bytes: &[u8]) -> Result<()> {
        const BYTES: &str = "application/octet-stream";
        let begun =
            self.request(Method::POST, self.url("blobs/uploads/")?, Some((BYTES, &[]))).await;
        let begun = successful(begun?)?;
        let place = begun.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
        let mut url = (place.and_then(|place| self.base.join(place).ok()))
            .ok_or_else(|| Failure::download("the registry names no place for the upload"))?;
        url.query_pairs_mut().append_pair("digest", &format!("sha256:{}", sha256(bytes)));
        successful(self.request(Method::PUT, url, Some((BYTES, bytes))).await?).map(drop)
    }

    pub async fn put_manifest(&mut self, tag: &str, manifest: &[u8]) -> Result<()> {
        let url = self.url(&format!("manifests/{tag}"))?;
        successful(self.request(Method::PUT, url, Some((MANIFEST, manifest))).await?).map(drop)
    }

    fn url(&self, path: &str) -> Result<Url> {
        self.base.join(path).doing("reading its URL")
    }

    async fn get(&mut self, path: &str, largest: usize) -> Result<Vec<u8>> {
        body(successful(self.request(Method::GET, self.url(path)?, None).await?)?, largest).await
    }

    /// `content` is a media type and a body.
    async fn request(
        &mut self,
        method: Method,
        url: Url,
        content: Option<(&str, &[u8])>,
    ) -> Result<Response> {
        let response = self.send(&method, &url, content).await?;
        // Only the registry itself may say where the login goes.
        if response.status() != StatusCode::UNAUTHORIZED
            || response.url().origin() != self.access.origin
        {
            return Ok(response);
        }
        let challenge = response.headers().get(header::WWW_AUTHENTICATE);
        let challenge = challenge.and_then(|value| value.to_str().ok()).unwrap_or_default();
        self.access.authorization = self.answer(challenge).await?;
        let response = self.send(&method, &url, content).await?;
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                successful(response).map_err(|f| f.kind(FailureKind::Unauthorized))
            }
            _ => Ok(response),
        }
    }

    async fn send(
        &self,
        method: &Method,
        url: &Url,
        content: Option<(&str, &[u8])>,
    ) -> Result<Response> {
        let Some((media_type, bytes)) = content else {
            return self.fetcher.ask(url.clone(), Some(&self.access)).await;
        };
        let mut request = self.fetcher.client().await?.request(method.clone(), url.clone());
        if url.origin() != self.access.origin {
            self.fetcher.granted(url)?;
        } else if let Some(authorization) = &self.access.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request
            .header(header::CONTENT_TYPE, media_type)
            .header(header::CONTENT_LENGTH, bytes.len());
        request
            .body(bytes.to_vec())
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .transient("no answer")
    }

    async fn answer(&self, challenge: &str) -> Result<Option<String>> {
        const DOING: &str = "getting the registry's token";
        let basic = self.login.get().await?.map(Login::basic);
        let Some(realm) = parameter(challenge, "realm").filter(|_| challenge.starts_with("Bearer"))
        else {
            return Ok(basic);
        };
        let mut url = Url::parse(realm).doing(DOING)?;
        if url.origin() != self.base.origin() {
            self.fetcher.granted(&url)?;
        }
        if url.scheme() != "https" && self.base.scheme() == "https" {
            return Err(Failure::download(format!("{DOING}: it would be asked for without TLS")));
        }
        let asked = ["service", "scope"].map(|name| Some((name, parameter(challenge, name)?)));
        url.query_pairs_mut().extend_pairs(asked.into_iter().flatten());
        let access = Access { origin: url.origin(), authorization: basic, accept: "*/*" };
        let response = successful(self.fetcher.ask(url, Some(&access)).await?);
        let answer = body(response.map_err(|f| f.during(DOING))?, LARGEST_MANIFEST).await?;
        let answer: Value = serde_json::from_slice(&answer).doing(DOING)?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str());
        Ok(token.map(|token| format!("Bearer {token}")))
    }
}

/// The SHA-256 in a descriptor.
pub(crate) fn digest_of(descriptor: &Value) -> Option<&str> {
    text(&descriptor["digest"]).strip_prefix("sha256:").filter(|digest| is_checksum(digest))
}

fn parameter<'c>(challenge: &'c str, name: &str) -> Option<&'c str> {
    Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0)
}
