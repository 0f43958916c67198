//! Values that look enough like a real machine's to pass through the engine.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

const KEY_FIELD: &str = "client-key-data: ";
/// What stands before the 32 bytes of a key, by RFC 8410.
const ED25519_PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
pub const YEAR: u64 = 365 * 24 * 60 * 60;

/// Shaped like an OpenSSH key, and good for nothing else.
pub fn private_key() -> String {
    let label = "OPENSSH PRIVATE KEY";
    let body = STANDARD.encode(format!("simulated {}", Uuid::new_v4()));
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

pub fn is_private_key(key: &[u8]) -> bool {
    let body = key.split(|byte| *byte == b'\n').nth(1).unwrap_or_default();
    STANDARD.decode(body).is_ok_and(|body| body.starts_with(b"simulated "))
}

/// A well-formed public key that depends only on `seed`.
pub fn public_key(seed: &[u8]) -> String {
    let blob = [&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &Sha256::digest(seed)[..]].concat();
    format!("ssh-ed25519 {}", STANDARD.encode(blob))
}

/// In PEM. It depends only on `seed` and on `expiry`, in seconds since 1970.
pub fn certificate(seed: &str, expiry: Option<u64>) -> Result<String> {
    let making = "cannot make a simulated certificate";
    let key = [ED25519_PKCS8, &Sha256::digest(seed)[..]].concat();
    let key = rcgen::KeyPair::try_from(key).doing(making)?;
    let mut params = rcgen::CertificateParams::new(["simulated.invalid".into()]).doing(making)?;
    if let Some(expiry) = expiry {
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(expiry);
        params.not_before = params.not_after - Duration::from_secs(YEAR);
    }
    Ok(params.self_signed(&key).doing(making)?.pem())
}

/// What the simulated API reads from a kubeconfig's key.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Credentials {
    pub cluster: Uuid,
    /// The world's serial when it was issued.
    pub serial: u64,
    pub expiry: Option<u64>,
}

pub fn kubeconfig(credentials: Credentials, name: &str, server: &str) -> Result<String> {
    let (name, server) = (json!(name), json!(format!("https://{server}")));
    let key = STANDARD.encode(json!(credentials).to_string());
    let authority = STANDARD.encode(certificate(&credentials.cluster.to_string(), None)?);
    let client = STANDARD.encode(certificate(&key, credentials.expiry)?);
    Ok(format!(
        "# A simulated cluster: these credentials open nothing.
apiVersion: v1
kind: Config
current-context: {name}
clusters:
- name: {name}
  cluster:
    server: {server}
    certificate-authority-data: {authority}
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {name}
users:
- name: {name}
  user:
    client-certificate-data: {client}
    {KEY_FIELD}{key}
"
    ))
}

pub fn credentials_of(kubeconfig: &[u8]) -> Result<Credentials> {
    let text = String::from_utf8_lossy(kubeconfig);
    let key = text.lines().find_map(|line| line.trim().strip_prefix(KEY_FIELD));
    let key = key.and_then(|key| STANDARD.decode(key).ok()).unwrap_or_default();
    // An earlier release's key is the cluster's ID alone.
    let earlier =
        Uuid::from_slice(&key).map(|cluster| Credentials { cluster, serial: 0, expiry: None });
    earlier
        .or_else(|_| serde_json::from_slice(&key))
        .map_err(|_| Failure::cluster("the kubeconfig is not that of a simulated cluster"))
}
