//! Mirrors and logins for containerd, in the words of k3s's `registries.yaml`.

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::Problems;
use poolwright_sdk::linux::login::{Login, Logins, check_registry, registry_setting};
use poolwright_sdk::linux::proxy::check_url;
use schemars::JsonSchema;
use serde::Deserialize;

const EVERY_OTHER: &str = "*";

/// Mirrors and logins for image pulls.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Registries {
    /// By the registry that an image names, or `*` for every other.
    mirrors: BTreeMap<String, Mirror>,
    /// By the host that is dialled: a registry or a mirror.
    configs: BTreeMap<String, Config>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Mirror {
    /// URLs, which are tried in order before the registry itself.
    endpoint: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    auth: Login,
}

impl Registries {
    pub(crate) fn logins(&self) -> Logins<'_> {
        Logins(self.configs.iter().map(|(host, config)| (&**host, config.auth.clone())).collect())
    }

    pub(crate) fn check(&self, cluster: &Cluster, problems: &mut Problems) {
        self.logins().check(cluster, problems);
        for (host, Mirror { endpoint }) in &self.mirrors {
            let path = registry_setting("mirrors", host);
            if host != EVERY_OTHER {
                check_registry(&path, host, problems);
            }
            if endpoint.is_empty() {
                problems.add(&path, "this has no endpoint", "list a mirror's URL, or remove it");
            }
            for (n, url) in endpoint.iter().enumerate() {
                let path = format!("{path}/endpoint/{n}");
                check_url(&path, url, problems);
                if endpoint[..n].contains(url) {
                    problems.add(path, "this endpoint is listed twice", "remove one");
                }
            }
        }
    }

    /// For each mirrored registry, its folder in `certs.d` and then its `hosts.toml`.
    pub(crate) fn hosts_files(&self) -> impl Iterator<Item = Text> {
        self.mirrors.iter().flat_map(|(host, mirror)| {
            let folder = if host == EVERY_OTHER { "_default" } else { host };
            argv![folder, mirror.endpoint.iter().map(|url| host_table(url)).collect::<String>()]
        })
    }

    /// The logins as TOML. The script knows what stands for `REGISTRY` in the machine's format.
    pub(crate) fn login_tables(&self) -> Text {
        let logins = self.logins();
        logins.entries().fold(Text::empty(), |tables, (host, username, password)| {
            text![
                tables,
                format!("[REGISTRY.configs.\"{host}\".auth]\nusername = "),
                Tree::from(username).json(),
                "\npassword = ",
                Tree::from(password).json(),
                "\n",
            ]
        })
    }
}

/// As in k3s, a URL with a path names the root of the API, and so holds `/v2` itself.
fn host_table(url: &str) -> String {
    let has_path = url.trim_end_matches('/').matches('/').count() > 2;
    let exact = if has_path { "override_path = true\n" } else { "" };
    format!("[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\n{exact}")
}
