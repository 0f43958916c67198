//! Plugins in OCI registries, in the CNCF's layout for Wasm artefacts. All that is read is kept, so
//! that it serves while the registry is away.

mod cosign;

use std::path::PathBuf;

use poolwright_model::failure::Doing;
use poolwright_model::oci::Reference;
use poolwright_model::site::Policy;
use poolwright_model::text::sha256;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, FailureKind, Result};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::cosign::Signature;
use crate::cache;
use crate::fetcher::{Fetcher, same_checksum};
use crate::registry::{LoginSource, MANIFEST, Registry, digest_of};

const CONFIG: &str = "application/vnd.wasm.config.v0+json";
const LAYER: &str = "application/wasm";

pub struct PluginRegistries {
    fetcher: Fetcher,
    /// None: no signature is needed.
    keys: Option<Vec<Vec<u8>>>,
    largest: usize,
}

impl PluginRegistries {
    pub fn new(cache: PathBuf, policy: &Policy) -> Result<Self> {
        Ok(Self {
            fetcher: Fetcher::new(cache, policy.proxy.as_deref(), &policy.grants)?,
            keys: policy.signatures.as_ref().map(|signatures| signatures.keys.clone()),
            largest: usize::try_from(policy.limits.file.0).unwrap_or(usize::MAX),
        })
    }

    /// The digest of its manifest, in hex.
    pub async fn resolve(&self, reference: &Reference) -> Result<String> {
        if let Some(digest) = &reference.digest {
            return Ok(digest.clone());
        }
        let name = reference.to_string();
        let tag = reference.tag.as_deref().unwrap_or_default();
        match (manifest(&mut self.open(reference)?, tag).await, self.kept(&name)) {
            (Ok(manifest), _) => {
                self.keep(&format!("sha256-{}", sha256(&manifest)), &manifest)?;
                self.keep(&name, &manifest).map(|()| sha256(&manifest))
            }
            (Err(failure), Some(manifest)) if failure.transient => {
                tracing::warn!(
                    "{reference} is taken as it was last seen, since its registry fails: {failure}"
                );
                Ok(sha256(manifest))
            }
            (Err(failure), _) => Err(about(reference, failure)),
        }
    }

    /// The plugin's file, if it is whole and, where that is required, signed.
    pub async fn pull(&self, reference: &Reference) -> Result<Vec<u8>> {
        let digest = self.resolve(reference).await?;
        let mut registry = self.open(reference)?;
        let pull = async {
            self.check_signature(&mut registry, &digest).await?;
            let name = format!("sha256:{digest}");
            let manifest = self.content(&digest, manifest(&mut registry, &name)).await?;
            let manifest: Value =
                serde_json::from_slice(&manifest).doing("reading its manifest")?;
            let layers = Vec::from_iter(items(&manifest["layers"]));
            // `oras push` gives a file a type of its own unless it is told otherwise.
            let layer = layers
                .iter()
                .find(|layer| layers.len() == 1 || text(&layer["mediaType"]).ends_with("wasm"));
            let layer = layer
                .and_then(|layer| digest_of(layer))
                .ok_or_else(|| Failure::download(format!("it has no layer of the type {LAYER}")))?;
            self.content(layer, registry.blob(layer, self.largest)).await
        };
        pull.await.map_err(|failure| about(reference, failure))
    }

    /// Returns the digest of the manifest. `config` has what is known of the plugin, and `title` is
    /// the name under which `oras pull` saves it.
    pub async fn push(
        &self,
        reference: &Reference,
        file: &[u8],
        mut config: Value,
        title: &str,
    ) -> Result<String> {
        let (Some(tag), None) = (&reference.tag, &reference.digest) else {
            return Err(Failure::invalid("a plugin is pushed to a tag, and not to a digest"));
        };
        let descriptor = |media_type: &str, bytes: &[u8]| json!({ "mediaType": media_type, "digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len() });
        let mut layer = descriptor(LAYER, file);
        layer["annotations"] = json!({ "org.opencontainers.image.title": title });
        (config["architecture"], config["layerDigests"]) =
            (json!("wasm"), json!([layer["digest"]]));
        let config = config.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": descriptor(CONFIG, &config),
            "layers": [layer],
        });
        let manifest = manifest.to_string();
        let mut registry = self.open(reference)?;
        let push = async {
            registry.put_blob(file).await?;
            registry.put_blob(&config).await?;
            registry.put_manifest(tag, manifest.as_bytes()).await
        };
        push.await.map(|()| sha256(&manifest)).map_err(|failure| about(reference, failure))
    }

    fn open<'a>(&'a self, at: &'a Reference) -> Result<Registry<'a>> {
        let login = LoginSource::Docker { host: &at.host, found: OnceCell::new() };
        Registry::new(&self.fetcher, (&at.host, &at.path), at.is_loopback(), login)
    }

    /// A kept signature is checked again, since the site's keys may have changed.
    async fn check_signature(&self, registry: &mut Registry<'_>, digest: &str) -> Result<()> {
        let Some(keys) = &self.keys else { return Ok(()) };
        let name = format!("signature-{digest}");
        let kept =
            self.kept(&name).and_then(|kept| serde_json::from_slice::<Signature>(&kept).ok());
        if kept.is_some_and(|kept| kept.vouches_for(digest, keys)) {
            return Ok(());
        }
        let found = cosign::signatures(registry, digest).await;
        let found = found.map_err(|failure| failure.during("reading its signatures"))?;
        let why = match found.iter().find(|signature| signature.vouches_for(digest, keys)) {
            Some(signature) => return self.keep(&name, json!(signature).to_string().as_bytes()),
            None if found.is_empty() => "it has no signature, and the site requires one",
            None => "it is not signed by any of the site's keys",
        };
        Err(Failure::new(why).kind(FailureKind::Untrusted).help(
            "have it signed with `cosign sign --key`, by a key under the site's `signatures.keys`",
        ))
    }

    /// The bytes with this digest, from the cache or else by `fetch`.
    async fn content(
        &self,
        digest: &str,
        fetch: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        let name = format!("sha256-{digest}");
        if let Some(kept) = self.kept(&name).filter(|kept| sha256(kept) == digest) {
            return Ok(kept);
        }
        let bytes = fetch.await?;
        same_checksum(digest, &sha256(&bytes))?;
        self.keep(&name, &bytes).map(|()| bytes)
    }

    fn kept(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.fetcher.cache.join(sha256(name));
        cache::mark_used(&path);
        std::fs::read(path).ok()
    }

    /// Under a name like a download's, so that it is pruned like one.
    fn keep(&self, name: &str, bytes: &[u8]) -> Result<()> {
        cache::keep(&self.fetcher.cache, &sha256(name), bytes)
    }
}

async fn manifest(registry: &mut Registry<'_>, name: &str) -> Result<Vec<u8>> {
    let found = registry.find(&format!("manifests/{name}")).await?;
    found.ok_or_else(|| Failure::not_found("the registry does not have it"))
}

fn about(reference: &Reference, mut failure: Failure) -> Failure {
    if failure.kind == FailureKind::Unauthorized {
        failure =
            failure.help(format!("log in with `docker login {}`, or `oras login`", reference.host));
    }
    failure.during(reference)
}
