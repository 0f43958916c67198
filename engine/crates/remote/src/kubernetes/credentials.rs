//! The three things that are taken from a kubeconfig. A machine wrote it, so nothing else is.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result, Secret, yaml};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use secrecy::ExposeSecret;
use serde_json::Value;

/// In PEM.
pub struct Credentials {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Secret,
}

const READING: &str = "reading the cluster's kubeconfig";

/// A kubeconfig for `server` that has only the inline certificates and key of `kubeconfig`.
pub fn reduce_kubeconfig(kubeconfig: &Secret, cluster: &str, server: &str) -> Result<Secret> {
    Ok(Credentials::extract(kubeconfig)?.kubeconfig(cluster, server))
}

impl Credentials {
    pub(crate) fn read(kubeconfig: &Secret) -> Result<Self> {
        let credentials = Self::extract(kubeconfig)?;
        credentials.tls().map_err(|failure| failure.during(READING))?;
        Ok(credentials)
    }

    pub fn extract(kubeconfig: &Secret) -> Result<Self> {
        let documents = yaml::documents(kubeconfig.expose_secret())
            .map_err(|failure| failure.during(READING))?;
        let config = documents.first().unwrap_or(&Value::Null);
        let context = entry(config, "context", &config["current-context"]);
        let cluster = entry(config, "cluster", &context["cluster"]);
        let user = entry(config, "user", &context["user"]);
        let inline = |entry: &Value, field: &str| {
            let bytes = entry[field].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            bytes.ok_or_else(|| {
                Failure::cluster(format!("{READING}: it has no `{field}` in base64"))
                    .help("only inline certificates are used, never paths, tokens or `exec`")
            })
        };
        Ok(Self {
            authority: inline(cluster, "certificate-authority-data")?,
            certificate: inline(user, "client-certificate-data")?,
            key: inline(user, "client-key-data")?.into(),
        })
    }

    pub fn kubeconfig(&self, cluster: &str, server: &str) -> Secret {
        let [name, admin, server] =
            [cluster.to_owned(), format!("{cluster}-admin"), format!("https://{server}")]
                .map(Value::String);
        let [authority, certificate, key] =
            [&self.authority[..], &self.certificate, self.key.expose_secret()]
                .map(|pem| BASE64_STANDARD.encode(pem));
        let text = format!(
            "\
apiVersion: v1
kind: Config
current-context: {name}
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {admin}
clusters:
- name: {name}
  cluster:
    server: {server}
    certificate-authority-data: {authority}
users:
- name: {admin}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        );
        text.into_bytes().into()
    }

    #[expect(
        deprecated,
        reason = "ring is the one TLS backend, though it has no post-quantum keys"
    )]
    pub(super) fn tls(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(&self.authority, "authority")? {
            roots.add(authority).doing("its authority is not valid")?;
        }
        let key = PrivateKeyDer::from_pem_slice(self.key.expose_secret())
            .map_err(|_| Failure::cluster("its client key is not in PEM"))?;
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .doing("setting up TLS")?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(&self.certificate, "client certificate")?, key)
            .doing("its client key cannot be used")
    }
}

/// The `kind` of that name, or the first if no name is given.
fn entry<'a>(config: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let mut entries = config[format!("{kind}s")].as_array().into_iter().flatten();
    let unnamed = name.as_str().is_none_or(str::is_empty);
    entries.find(|entry| unnamed || entry["name"] == *name).map_or(&Value::Null, |e| &e[kind])
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
    let found = found.filter(|found| !found.is_empty());
    found.ok_or_else(|| Failure::cluster(format!("its {what} is not in PEM")))
}
