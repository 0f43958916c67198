//! A Proxmox site, and its keys in a site file. No message quotes a credential.

use std::sync::Arc;

use poolwright_model::Result;
use poolwright_model::grants::Grants;
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::site::ProviderSite;
use poolwright_model::units::Size;
use poolwright_provider_kit::{Check, Environment, web_url};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use crate::Proxmox;
use crate::api::is_loopback;
use crate::api::tls::parse_fingerprint;

const MOST_ENDPOINTS: usize = 64;

#[derive(Debug, Clone)]
pub struct ProxmoxSite {
    /// `https://HOST:PORT`, with no path. Plain HTTP is for loopback only.
    pub endpoint: Url,
    /// Other hosts of the same cluster, for when that one does not answer.
    pub fallbacks: Vec<Url>,
    pub credentials: ProxmoxCredentials,
    pub trust: Trust,
    /// How many disks are copied onto one storage at a time.
    pub clones_per_storage: usize,
    pub memory: MemoryPolicy,
}

impl ProxmoxSite {
    /// With the default of every other setting.
    pub fn new(endpoint: Url, credentials: ProxmoxCredentials, trust: Trust) -> Self {
        let (fallbacks, memory) = Default::default();
        Self { endpoint, fallbacks, credentials, trust, clones_per_storage: 2, memory }
    }
}

/// How much of a host's memory guests may have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MemoryPolicy {
    pub reserved: Size,
    pub overcommit: f64,
}

impl Default for MemoryPolicy {
    fn default() -> Self {
        Self { reserved: Size::gib(2), overcommit: 1.0 }
    }
}

#[derive(Debug, Clone)]
pub enum ProxmoxCredentials {
    /// `USER@REALM!NAME=SECRET`.
    Token(SecretString),
    Password {
        username: String,
        password: SecretString,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trust {
    /// The operating system's certificate authorities.
    System,
    /// A private CA, in PEM.
    Authority(Vec<u8>),
    /// The SHA-256 of each host's certificate.
    Fingerprint(Vec<[u8; 32]>),
    /// No check, because the user said so.
    Anything,
}

impl ProviderSite for ProxmoxSite {
    fn connect(&self, grants: &Grants, artefacts: Arc<dyn Artefacts>) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(Proxmox::new(self, grants, artefacts)?))
    }
}

/// With no credentials here, `PROXMOX_VE_API_TOKEN` is used, or else `PROXMOX_VE_USERNAME` and
/// `PROXMOX_VE_PASSWORD`. With no word on trust, the system's certificate authorities are.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename = "Proxmox", rename_all = "kebab-case")]
pub struct Keys {
    /// Such as `https://pve1:8006`, or a list of several hosts of one cluster. Plain HTTP is for
    /// loopback only.
    endpoint: OneOrSeveral,
    /// The environment variable that holds the API token, `USER@REALM!NAME=SECRET`.
    token_env: Option<String>,
    /// The file that holds it.
    token_file: Option<String>,
    /// The token itself.
    token: Option<String>,
    /// `USER@REALM`, to log in with a password.
    username: Option<String>,
    /// The environment variable that holds the password.
    password_env: Option<String>,
    /// The SHA-256 fingerprint of the server's certificate, as Proxmox shows it. With several hosts,
    /// a list of theirs.
    fingerprint: Option<OneOrSeveral>,
    /// A PEM file with the private certificate authority.
    ca_file: Option<String>,
    /// Accepts any certificate.
    insecure: Option<bool>,
    /// How many disks are copied onto one storage at a time. Default: 2.
    #[schemars(range(min = 1, max = 64))]
    clones_per_storage: Option<usize>,
    /// The memory that each host keeps for itself. Default: `2GiB`.
    reserved_memory: Option<Size>,
    /// How many times the rest may be given to guests. Default: 1.
    #[schemars(range(min = 1, max = 10))]
    memory_overcommit: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum OneOrSeveral {
    One(String),
    Several(#[schemars(length(min = 1, max = MOST_ENDPOINTS))] Vec<String>),
}

impl Default for OneOrSeveral {
    fn default() -> Self {
        Self::One(String::new())
    }
}

impl OneOrSeveral {
    fn read<T>(
        &self,
        check: &mut dyn Check,
        at: &str,
        parse: fn(&str) -> Result<T, &'static str>,
    ) -> Option<Vec<T>> {
        let read = match self {
            Self::One(text) => vec![check.accept(at, parse(text))],
            Self::Several(texts) => (texts.iter().enumerate())
                .map(|(index, text)| check.accept(&format!("{at}/{index}"), parse(text)))
                .collect(),
        };
        read.into_iter().collect()
    }
}

pub fn read(check: &mut dyn Check, keys: Keys, environment: Environment) -> Option<ProxmoxSite> {
    let endpoints = keys.endpoint.read(check, "/proxmox/endpoint", endpoint);
    let credentials = credentials(check, &keys, environment);
    let trust = match (keys.fingerprint, keys.ca_file, keys.insecure.unwrap_or(false)) {
        (None, None, false) => Trust::System,
        (None, None, true) => Trust::Anything,
        (None, Some(path), false) => {
            Trust::Authority(check.read("/proxmox/ca-file", &path)?.into())
        }
        (Some(written), None, false) => {
            Trust::Fingerprint(written.read(check, "/proxmox/fingerprint", fingerprint)?)
        }
        _ => {
            check.refuse("/proxmox", "give at most one of `fingerprint`, `ca-file` and `insecure`");
            return None;
        }
    };
    let mut endpoints = endpoints?.into_iter();
    let usual = ProxmoxSite::new(endpoints.next()?, credentials?, trust);
    Some(ProxmoxSite {
        fallbacks: endpoints.collect(),
        clones_per_storage: keys.clones_per_storage.unwrap_or(usual.clones_per_storage),
        memory: MemoryPolicy {
            reserved: keys.reserved_memory.unwrap_or(usual.memory.reserved),
            overcommit: keys.memory_overcommit.unwrap_or(usual.memory.overcommit),
        },
        ..usual
    })
}

fn fingerprint(text: &str) -> Result<[u8; 32], &'static str> {
    parse_fingerprint(text).ok_or("expected a SHA-256 fingerprint: 32 pairs of hex digits")
}

fn credentials(
    check: &mut dyn Check,
    keys: &Keys,
    environment: Environment,
) -> Option<ProxmoxCredentials> {
    let username = keys.username.clone().or_else(|| environment("PROXMOX_VE_USERNAME"));
    let by_password = keys.username.is_some() || keys.password_env.is_some();
    let (at, token) = match (&keys.token_env, &keys.token_file, &keys.token, by_password) {
        (Some(name), None, None, false) => {
            ("/proxmox/token-env", check.variable("/proxmox/token-env", name, environment)?)
        }
        (None, Some(path), None, false) => {
            ("/proxmox/token-file", check.read("/proxmox/token-file", path)?)
        }
        (None, None, Some(token), false) => ("/proxmox/token", token.clone()),
        (None, None, None, _) => match environment("PROXMOX_VE_API_TOKEN").filter(|_| !by_password)
        {
            Some(token) => ("/proxmox", token),
            None => return password(check, username, keys.password_env.as_deref(), environment),
        },
        _ => {
            check.refuse(
                "/proxmox",
                "give only one of `token-env`, `token-file`, `token` and `username`",
            );
            return None;
        }
    };
    let token = token.trim();
    let parts =
        token.split_once('!').and_then(|(user, rest)| Some((user, rest.split_once('=')?.1)));
    if !parts.is_some_and(|(user, secret)| user.contains('@') && !secret.is_empty())
        || !token.bytes().all(|byte| byte.is_ascii_graphic())
    {
        check.refuse(at, "the API token must have the form `USER@REALM!NAME=SECRET`");
        return None;
    }
    Some(ProxmoxCredentials::Token(token.into()))
}

fn password(
    check: &mut dyn Check,
    username: Option<String>,
    variable: Option<&str>,
    environment: Environment,
) -> Option<ProxmoxCredentials> {
    let Some(username) = username else {
        let help =
            "set `PROXMOX_VE_API_TOKEN`, or name another variable as `token-env` in a site file";
        check.advise("/proxmox", "there are no credentials for Proxmox", help);
        return None;
    };
    if !username.contains('@') {
        check.refuse("/proxmox/username", "the user name needs its realm, as in `root@pam`");
    }
    let variable = variable.unwrap_or("PROXMOX_VE_PASSWORD");
    let password = check.variable("/proxmox/password-env", variable, environment)?.into();
    Some(ProxmoxCredentials::Password { username, password })
}

/// People paste the address of the web interface or of `/api2/json`, so any path is dropped.
fn endpoint(text: &str) -> Result<Url, &'static str> {
    let mut url = web_url(text).ok_or("expected a URL such as `https://pve1:8006`")?;
    if url.scheme() == "http" && !is_loopback(&url) {
        return Err("plain HTTP would send the credentials unencrypted; use `https://`");
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("the endpoint cannot hold credentials");
    }
    url.set_path("");
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}
