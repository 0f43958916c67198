//! Downloads files that are known by checksum, and keeps them.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{StatusCode, header};
use poolwright_model::failure::Doing;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Artefact, Location};
use poolwright_model::provider::Artefacts;
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;
use url::{Origin, Url};

use crate::cache::{self, scratch_file};
use crate::waiting::Transient;
use crate::{checksum, unpack};

const LARGEST: u64 = 128 << 30;
const MOST_REDIRECTS: usize = 10;
const LARGEST_LIST: usize = 4 << 20;

type Done = Arc<OnceCell<()>>;

/// For a repository or a registry.
pub struct Login {
    pub username: String,
    pub password: Secret,
}

impl Login {
    pub(crate) fn basic(&self) -> String {
        let pair = [self.username.as_bytes(), b":", self.password.expose_secret()].concat();
        format!("Basic {}", BASE64_STANDARD.encode(pair))
    }
}

/// A server that has been granted by other means than `grants.urls`, and what it alone is sent.
pub(crate) struct Access {
    pub origin: Origin,
    pub authorization: Option<String>,
    pub accept: &'static str,
}

pub struct Fetcher {
    pub(crate) cache: PathBuf,
    grants: Grants,
    proxy: Option<reqwest::Proxy>,
    /// Made on first use: loading the system's authorities is slow, and most runs fetch nothing.
    client: OnceCell<reqwest::Client>,
    /// The files that have been checked or made, so that concurrent calls share the work.
    ready: Mutex<HashMap<(PathBuf, String), Done>>,
}

impl Fetcher {
    pub fn new(cache: PathBuf, proxy: Option<&str>, grants: &Grants) -> Result<Self> {
        // The error would repeat the URL, which may hold a password.
        let proxy = proxy.map(reqwest::Proxy::all).transpose().map_err(|_| {
            Failure::invalid("the site's `proxy` is not a URL").help("write it as http://HOST:PORT")
        })?;
        let (client, ready) = Default::default();
        cache::prune(&cache);
        Ok(Self { cache, grants: grants.clone(), proxy, client, ready })
    }

    async fn once(
        &self,
        path: &Path,
        artefact: &Artefact,
        work: impl Future<Output = Result<()>>,
    ) -> Result<PathBuf> {
        let cell = {
            let mut ready = self.ready.lock().unwrap_or_else(PoisonError::into_inner);
            let cell = ready.entry((path.to_owned(), artefact.checksum.clone())).or_default();
            // A server outlives what is in its cache.
            if path.starts_with(&self.cache) && !cache::mark_used(path) && cell.initialized() {
                *cell = Done::default();
            }
            cell.clone()
        };
        cell.get_or_try_init(|| work).await?;
        Ok(path.to_owned())
    }

    pub(crate) fn granted(&self, url: &Url) -> Result<()> {
        if self.grants.allows_url(url.as_str()) {
            return Ok(());
        }
        Err(Failure::denied(format!("the site does not grant {}", shown(url)))
            .help("only HTTP and HTTPS URLs under the site's `grants.urls` are fetched, redirects included"))
    }

    #[expect(
        deprecated,
        reason = "ring is the one TLS backend, though it has no post-quantum keys"
    )]
    pub(crate) async fn client(&self) -> Result<&reqwest::Client> {
        let build = || async {
            rustls::crypto::ring::default_provider().install_default().ok();
            let builder = reqwest::Client::builder()
                .user_agent(concat!("poolwright/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(Duration::from_secs(20))
                .read_timeout(Duration::from_secs(60))
                .no_proxy();
            self.proxy.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy).build()
        };
        self.client.get_or_try_init(build).await.doing("setting up downloads")
    }

    async fn get(&self, url: Url) -> Result<reqwest::Response> {
        successful(self.ask(url, None).await?)
    }

    /// Follows redirects, and returns the last answer whatever it is.
    pub(crate) async fn ask(
        &self,
        mut url: Url,
        access: Option<&Access>,
    ) -> Result<reqwest::Response> {
        for _ in 0..=MOST_REDIRECTS {
            let mut request = self.client().await?.get(url.clone());
            match access.filter(|access| access.origin == url.origin()) {
                None => self.granted(&url)?,
                Some(Access { authorization, accept, .. }) => {
                    request = request.header(header::ACCEPT, *accept);
                    if let Some(authorization) = authorization {
                        request = request.header(header::AUTHORIZATION, authorization);
                    }
                }
            }
            let response = request.send().await;
            let response = response.map_err(reqwest::Error::without_url).transient("no answer")?;
            let next = response.headers().get(header::LOCATION);
            match next.and_then(|next| url.join(next.to_str().ok()?).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err(Failure::download(format!("more than {MOST_REDIRECTS} redirects")))
    }

    async fn download(&self, url: Url, wanted: &str, to: &Path) -> Result<()> {
        let hasher = || checksum::hasher_for(wanted);
        if checksum::of_file_by(to, hasher()).await.is_ok_and(|found| found == wanted) {
            return Ok(());
        }
        cache::prune(&self.cache);
        let writing = format!("writing to {}", self.cache.display());
        let (file, name) = scratch_file(&self.cache).doing(&writing)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let mut response = self.get(url).await?;
        let (mut hasher, mut size) = (hasher(), 0);
        while let Some(chunk) =
            response.chunk().await.map_err(reqwest::Error::without_url).transient("it broke off")?
        {
            size += chunk.len() as u64;
            if size.max(response.content_length().unwrap_or(0)) > LARGEST {
                return Err(Failure::download("it is larger than 128 GiB"));
            }
            hasher.update(&chunk);
            file.write_all(&chunk).await.doing(&writing)?;
        }
        file.flush().await.doing(&writing)?;
        same_checksum(wanted, &hex::encode(hasher.finalize()))?;
        name.persist(to).doing(&writing)
    }

    async fn read_list(&self, list: &Location) -> Result<Vec<u8>> {
        match list {
            Location::Path(path) => read_file(path, LARGEST_LIST),
            Location::Url(url) => {
                body(self.get(Url::parse(url).doing("reading its URL")?).await?, LARGEST_LIST).await
            }
        }
    }
}

#[async_trait]
impl Artefacts for Fetcher {
    async fn fetch(&self, artefact: &Artefact) -> Result<PathBuf> {
        let wanted = &artefact.checksum;
        if !checksum::is_checksum(wanted) {
            return Err(Failure::invalid(format!("{wanted:?} is not a SHA-256 in hex")));
        }
        match &artefact.location {
            Location::Path(path) => {
                let check = async {
                    let found = checksum::of_file_by(path, checksum::hasher_for(wanted)).await?;
                    same_checksum(wanted, &found).map_err(|f| f.during(path.display()))
                };
                self.once(path, artefact, check).await
            }
            Location::Url(url) => {
                let url = Url::parse(url).doing("reading an artefact's URL")?;
                // Before the cache, which may hold what was granted to someone else.
                self.granted(&url)?;
                let doing = format!("fetching {}", shown(&url));
                let path = self.cache.join(wanted);
                let fetched = self.once(&path, artefact, self.download(url, wanted, &path)).await;
                fetched.map_err(|failure| failure.during(doing))
            }
        }
    }

    async fn fetch_unpacked(&self, artefact: &Artefact) -> Result<PathBuf> {
        let packed = self.fetch(artefact).await?;
        let doing = format!("unpacking {}", artefact.location.file_name());
        let Some(packing) = unpack::packing_of(&packed).doing(&doing)? else { return Ok(packed) };
        let path = self.cache.join(artefact.checksum.clone() + cache::UNPACKED);
        let (cache, to) = (self.cache.clone(), path.clone());
        let work = move || {
            if !to.exists() {
                let mut file = scratch_file(&cache)?;
                unpack::unpack(&packed, packing, &mut file, LARGEST)?;
                file.persist(to)?;
            }
            io::Result::Ok(())
        };
        let unpacking =
            async { tokio::task::spawn_blocking(work).await.doing(&doing)?.doing(&doing) };
        self.once(&path, artefact, unpacking).await
    }

    async fn published_checksum(&self, list: &Location, file: &str) -> Result<String> {
        let found = (self.read_list(list).await)
            .and_then(|bytes| checksum::listed(&String::from_utf8_lossy(&bytes), file));
        found.map_err(|failure| failure.during(format!("the list `{}`", list.file_name())))
    }
}

pub(crate) fn successful(response: reqwest::Response) -> Result<reqwest::Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    let failure = Failure::download(format!("the server answered {status}"));
    Err(Failure { transient, ..failure })
}

fn too_large(largest: usize) -> Failure {
    Failure::invalid(format!("it is larger than {} MiB", largest >> 20))
}

pub(crate) async fn body(mut response: reqwest::Response, largest: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(reqwest::Error::without_url).transient("it broke off")?
    {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > largest {
            return Err(too_large(largest));
        }
    }
    Ok(bytes)
}

pub(crate) fn read_file(path: &Path, largest: usize) -> Result<Vec<u8>> {
    match path.metadata().doing("opening it")? {
        metadata if !metadata.is_file() => Err(Failure::invalid("it is not a regular file")),
        metadata if metadata.len() > largest as u64 => Err(too_large(largest)),
        _ => std::fs::read(path).doing("reading it"),
    }
}

pub(crate) fn same_checksum(wanted: &str, found: &str) -> Result<()> {
    if wanted.eq_ignore_ascii_case(found) {
        return Ok(());
    }
    Err(Failure::download("its checksum is not the declared one")
        .detail(format!("declared: {wanted}\nfound:    {found}"))
        .help("compare `sha256` with the checksum that the file's publisher gives"))
}

/// Without the login and the query, which may be credentials.
fn shown(url: &Url) -> String {
    let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
    format!("{}://{place}", url.scheme())
}
