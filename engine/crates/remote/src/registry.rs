//! Reads from an OCI registry, through the fetcher so that the site's grants and proxy hold.

use http::{StatusCode, header};
use poolwright_model::failure::Doing;
use poolwright_model::text::sha256;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, Result};
use serde_json::Value;
use url::Url;

use crate::checksum::is_checksum;
use crate::fetcher::{Access, Fetcher, Login, body, same_checksum, successful};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const LARGEST_MANIFEST: usize = 4 << 20;

/// One repository of a registry.
pub(crate) struct Registry<'a> {
    fetcher: &'a Fetcher,
    base: Url,
    login: Option<&'a Login>,
    access: Access,
}

impl<'a> Registry<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        (host, path): (&str, &str),
        plain_http: bool,
        login: Option<&'a Login>,
    ) -> Result<Self> {
        let scheme = if plain_http { "http" } else { "https" };
        let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{path}/")).doing("reading its URL")?;
        let access = Access { origin: base.origin(), authorization: None, accept: MANIFEST };
        Ok(Self { fetcher, base, login, access })
    }

    /// The SHA-256 of the tag's layer of this media type.
    pub async fn layer(&mut self, tag: &str, media_type: &str) -> Result<String> {
        let manifest = self.get(&format!("manifests/{tag}"), LARGEST_MANIFEST).await?;
        let manifest: Value = serde_json::from_slice(&manifest).doing("reading its manifest")?;
        let layer = items(&manifest["layers"]).find(|layer| layer["mediaType"] == media_type);
        let digest = layer.and_then(|layer| text(&layer["digest"]).strip_prefix("sha256:"));
        let digest = digest.filter(|digest| is_checksum(digest)).map(str::to_owned);
        digest.ok_or_else(|| Failure::download(format!("it has no layer of the type {media_type}")))
    }

    pub async fn blob(&mut self, digest: &str, largest: usize) -> Result<Vec<u8>> {
        let bytes = self.get(&format!("blobs/sha256:{digest}"), largest).await?;
        same_checksum(digest, &sha256(&bytes)).map(|()| bytes)
    }

    async fn get(&mut self, path: &str, largest: usize) -> Result<Vec<u8>> {
        let url = self.base.join(path).doing("reading its URL")?;
        let mut response = self.fetcher.ask(url.clone(), Some(&self.access)).await?;
        // Only the registry itself may say where the login goes.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin()
        {
            let challenge = response.headers().get(header::WWW_AUTHENTICATE);
            let challenge = challenge.and_then(|value| value.to_str().ok()).unwrap_or_default();
            self.access.authorization = self.answer(challenge).await?;
            response = self.fetcher.ask(url, Some(&self.access)).await?;
        }
        body(successful(response)?, largest).await
    }

    async fn answer(&self, challenge: &str) -> Result<Option<String>> {
        const DOING: &str = "getting the registry's token";
        let basic = self.login.map(Login::basic);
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

fn parameter<'c>(challenge: &'c str, name: &str) -> Option<&'c str> {
    Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0)
}
