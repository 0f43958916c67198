//! What users may set, and the checks on it.

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, machines_of, pool_setting, setting};
use poolwright_sdk::linux::login::{Login, Logins};
use poolwright_sdk::linux::network::{self, NODES};
use poolwright_sdk::linux::outside::SUPPORT;
use poolwright_sdk::linux::proxy::{Proxy, check_url};
use poolwright_sdk::linux::sources::Sources;
use poolwright_sdk::linux::system::{DEFAULT_DNS_DOMAIN, System};
use poolwright_sdk::linux::vip;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::keys::{self, Scope};
use crate::release::Release;

/// Keys of k3s's `config.yaml`.
pub(crate) type Config = BTreeMap<String, Value>;

/// k3s on Debian and Ubuntu, with embedded etcd, SQLite or an SQL datastore.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct K3s {
    /// Where the cluster keeps its data.
    pub(crate) datastore: Store,
    /// With `datastore: external`: the name under `secrets` of k3s's `datastore-endpoint`.
    pub(crate) datastore_secret: Option<String>,
    /// The binary's SHA-256, or one for each architecture. Without it, nodes check the binary
    /// against the release's own checksum file.
    pub(crate) sha256: Option<Checksum>,
    /// A name under `artefacts`: the engine uploads this binary, and nodes download nothing.
    pub(crate) artefact: Option<String>,
    /// A mirror of `https://github.com/k3s-io/k3s/releases/download`.
    pub(crate) release_mirror: Option<String>,
    /// Bundled components to leave out, such as `traefik`.
    pub(crate) disable: Vec<String>,
    /// Further names and addresses for the API server's certificate.
    pub(crate) extra_sans: Vec<String>,
    pub(crate) dns_domain: String,
    /// The content of k3s's `registries.yaml`. An `auth` has `username` and `password-secret`.
    pub(crate) registries: Option<Registries>,
    /// Instead of `registries`: the name under `secrets` of a whole `registries.yaml`.
    pub(crate) registries_secret: Option<String>,
    /// Further keys of `config.yaml` for servers.
    pub(crate) server_config: Config,
    /// Further keys of `config.yaml` for every node. A pool's own `node-config` is laid over it.
    pub(crate) node_config: Config,
    pub(crate) images: Images,
    pub(crate) proxy: Option<Proxy>,
    /// Further authorities for every machine to trust, in PEM.
    pub(crate) ca_certificates: Vec<String>,
    /// A mirror of the distribution's archive, such as `https://mirror.example.org/debian`.
    pub(crate) apt_mirror: Option<String>,
    /// A mirror of the distribution's security archive.
    pub(crate) apt_security_mirror: Option<String>,
}

impl Default for K3s {
    fn default() -> Self {
        Self {
            datastore: Store::Etcd,
            datastore_secret: None,
            sha256: None,
            artefact: None,
            release_mirror: None,
            disable: Vec::new(),
            extra_sans: Vec::new(),
            dns_domain: DEFAULT_DNS_DOMAIN.into(),
            registries: None,
            registries_secret: None,
            server_config: Config::new(),
            node_config: Config::new(),
            images: Images::default(),
            proxy: None,
            ca_certificates: Vec::new(),
            apt_mirror: None,
            apt_security_mirror: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Store {
    /// Embedded etcd, on any number of servers.
    Etcd,
    /// A file on the only server.
    Sqlite,
    /// MariaDB on the machine with the role `support`.
    Support,
    /// A database outside the cluster.
    External,
}

impl Store {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Sqlite => "sqlite",
            Self::Support => "support",
            Self::External => "external",
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Checksum {
    One(String),
    ByArchitecture(BTreeMap<String, String>),
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Registries {
    pub mirrors: BTreeMap<String, Value>,
    pub configs: BTreeMap<String, Value>,
}

impl Registries {
    pub(crate) fn logins(&self) -> Logins<'_> {
        let logins = self.configs.iter().filter_map(|(host, config)| {
            Some((host.as_str(), Login::deserialize(config.get("auth")?).ok()?))
        });
        Logins(logins.collect())
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Images {
    pub kube_vip: String,
}

impl Default for Images {
    fn default() -> Self {
        Self { kube_vip: vip::DEFAULT_IMAGE.into() }
    }
}

/// The settings of a pool of nodes.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Pool {
    pub node_config: Config,
}

impl K3s {
    pub(crate) fn system<'a>(&'a self, cluster: &'a Cluster) -> System<'a> {
        let sources = Sources {
            proxy: self.proxy.as_ref(),
            ca_certificates: &self.ca_certificates,
            apt_mirror: self.apt_mirror.as_deref(),
            apt_security_mirror: self.apt_security_mirror.as_deref(),
        };
        System { cluster, sources, dns_domain: &self.dns_domain }
    }

    pub(crate) fn fixed(&self) -> Vec<(String, String)> {
        let critical: BTreeMap<_, _> = self
            .server_config
            .iter()
            .filter(|(key, _)| keys::CRITICAL.contains(&key.as_str()))
            .collect();
        let service_balancer = self.disable.iter().any(|name| name == "servicelb");
        vec![
            ("datastore".into(), self.datastore.name().into()),
            ("disable: servicelb".into(), service_balancer.to_string()),
            ("server-config".into(), json!(critical).to_string()),
        ]
    }

    pub(crate) fn check(&self, cluster: &Cluster) -> Answer<()> {
        let mut problems = Problems::default();
        if Release::parse(&cluster.version).is_none() {
            let message = format!("{:?} is not an exact k3s release", cluster.version);
            problems.add("/flavour/version", message, "name one in full, such as v1.34.1+k3s1");
        }
        self.system(cluster).check(&mut problems);
        self.preflight(cluster, &mut problems);
        self.check_datastore(cluster, &mut problems);
        self.check_binary(&mut problems);
        self.check_registries(cluster, &mut problems);
        for (n, name) in self.extra_sans.iter().enumerate() {
            network::check_host(&setting(&format!("extra-sans/{n}")), name, &mut problems);
        }
        problems.word(setting("images/kube-vip"), &self.images.kube_vip);
        keys::check(&setting("server-config"), &self.server_config, Scope::Servers, &mut problems);
        keys::check(&setting("node-config"), &self.node_config, Scope::AnyNode, &mut problems);
        for pool in cluster.pools.iter().filter(|pool| NODES.contains(&pool.role.as_str())) {
            if let Some(Pool { node_config }) = problems.pool_settings(pool) {
                let path = pool_setting(&pool.name, "node-config");
                keys::check(&path, &node_config, Scope::AnyNode, &mut problems);
            }
        }
        problems.finish()
    }

    fn check_datastore(&self, cluster: &Cluster, problems: &mut Problems) {
        let path = setting("datastore");
        match self.datastore {
            Store::Sqlite if machines_of(cluster, CONTROL_PLANE) > 1 => {
                problems.add(path, "SQLite serves one server only", "use `etcd` for several");
            }
            Store::Support if machines_of(cluster, SUPPORT) == 0 => {
                let help = "add a pool with `role: support` and `size: 1`";
                problems.add(path, "there is no `support` machine", help);
            }
            Store::External if self.datastore_secret.is_none() => {
                let help = "put it under `secrets` and name it with `datastore-secret`";
                problems.add(path, "an external datastore needs a connection string", help);
            }
            _ => {}
        }
        let path = setting("datastore-secret");
        match &self.datastore_secret {
            Some(name) if self.datastore == Store::External => {
                problems.supplied_secret(cluster, path, name)
            }
            Some(_) => {
                problems.add(path, "the datastore is not external", "set `datastore: external`")
            }
            None => {}
        }
    }

    fn check_binary(&self, problems: &mut Problems) {
        if self.artefact.is_some() && (self.sha256.is_some() || self.release_mirror.is_some()) {
            let help = "remove `sha256` and `release-mirror`: an artefact has its own";
            problems.add(setting("artefact"), "the binary has two sources", help);
        }
        if let Some(url) = &self.release_mirror {
            check_url(&setting("release-mirror"), url, problems);
        }
        let sums: Vec<&String> = match &self.sha256 {
            Some(Checksum::One(sum)) => vec![sum],
            Some(Checksum::ByArchitecture(sums)) => sums.values().collect(),
            None => Vec::new(),
        };
        for sum in sums {
            if sum.len() != 64 || !sum.bytes().all(|b| b.is_ascii_hexdigit()) {
                let help = "give the 64 hexadecimal digits that `sha256sum` prints";
                problems.add(setting("sha256"), format!("{sum:?} is not a SHA-256"), help);
            }
        }
    }

    fn check_registries(&self, cluster: &Cluster, problems: &mut Problems) {
        match (&self.registries, &self.registries_secret) {
            (Some(_), Some(_)) => {
                let help = "keep `registries` or `registries-secret`";
                problems.add(setting("registries"), "the file is given twice", help)
            }
            (Some(registries), None) => {
                let logins = registries.logins();
                logins.check(cluster, problems);
                let given = registries.configs.values().filter_map(|config| config.get("auth"));
                if given.count() > logins.0.len() {
                    let help =
                        "give `auth` only `username` and `password-secret`, a name under `secrets`";
                    let message = "plans would show this login, or it is incomplete";
                    problems.add(setting("registries/configs"), message, help);
                }
            }
            (None, Some(name)) => {
                problems.supplied_secret(cluster, setting("registries-secret"), name)
            }
            (None, None) => {}
        }
    }
}
