//! An HTTP proxy for packages, downloads and image pulls.

use crate::flavour::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::linux::check::{Problems, setting};

const SECRET: &str = "proxy-url";

/// An HTTP proxy for packages, downloads and image pulls.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Proxy {
    /// Such as `http://proxy.example:3128`.
    url: Option<String>,
    /// Instead of `url`, when it holds a password: a name under `secrets`.
    url_secret: Option<String>,
    /// Further hosts, domains and CIDRs to reach directly. The cluster's own are always exempt.
    #[serde(default)]
    no_proxy: Vec<String>,
}

impl Proxy {
    pub fn check(&self, cluster: &Cluster, problems: &mut Problems) {
        match (&self.url, &self.url_secret) {
            (Some(url), None) if url.contains('@') => problems.add(
                setting("proxy/url"),
                "the proxy's URL holds a login, which plans would show",
                "put the URL under `secrets` and name it with `url-secret`",
            ),
            (Some(url), None) => check_url(&setting("proxy/url"), url, problems),
            (None, Some(name)) => {
                problems.supplied_secret(cluster, setting("proxy/url-secret"), name)
            }
            _ => {
                problems.add(setting("proxy"), "a proxy needs one URL", "set `url` or `url-secret`")
            }
        }
        for (n, entry) in self.no_proxy.iter().enumerate() {
            problems.word(setting(&format!("proxy/no-proxy/{n}")), entry);
        }
    }

    pub(crate) fn declare(&self, blueprint: &mut Blueprint) {
        let roles: Vec<&str> = blueprint.roles.iter().map(|role| role.name.as_str()).collect();
        let supplied = self.url_secret.as_ref().map(|name| declare::supplied(SECRET, name));
        blueprint.secrets.extend(supplied.map(|secret| secret.for_roles(&roles)));
    }

    /// The lines of an environment file. It names networks and not machines, so that a new machine
    /// changes no other.
    pub(crate) fn variables(&self, cluster: &Cluster, dns_domain: &str) -> Text {
        let url = self.url.as_ref().map_or(secret(SECRET).with(Transform::Trim).into(), Text::from);
        let local =
            ["localhost", "127.0.0.1", "::1", ".svc", &format!(".{dns_domain}")].map(String::from);
        let endpoint = std::slice::from_ref(&cluster.endpoint.host);
        let ranges = [&cluster.networks[..], &cluster.pod_ranges, &cluster.service_ranges].concat();
        let direct = Text::from([&local[..], endpoint, &ranges, &self.no_proxy].concat().join(","));
        let variables = [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &direct)];
        variables.into_iter().fold(Text::empty(), |lines, (name, value)| {
            let line = |name: String| text![name, "=", value.clone(), "\n"];
            lines.then(line(name.to_owned())).then(line(name.to_uppercase()))
        })
    }
}

/// Refuses what is no plain HTTP or HTTPS URL.
pub fn check_url(path: &str, url: &str, problems: &mut Problems) {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
    match rest {
        Some(rest) if rest.contains('@') => {
            problems.add(path, "the URL holds a login, which plans would show", "leave it out");
        }
        Some(rest) if !rest.is_empty() => problems.word(path, url),
        _ => {
            problems.add(path, format!("{url:?} is not a URL"), "start it with http:// or https://")
        }
    }
}
