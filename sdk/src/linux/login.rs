//! Logins to image registries. Only the names of their passwords are known here.

use crate::flavour::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::linux::check::{Problems, setting};
use crate::linux::network::NODES;

/// A login to a registry.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Login {
    username: String,
    /// A name under `secrets`.
    password_secret: String,
}

/// Logins, each with its key under `registries.configs`.
#[derive(Debug)]
pub struct Logins<'a>(pub Vec<(&'a str, Login)>);

impl Logins<'_> {
    pub fn check(&self, cluster: &Cluster, problems: &mut Problems) {
        for (n, (host, login)) in self.0.iter().enumerate() {
            let path = registry_setting("configs", host);
            check_registry(&path, host, problems);
            if self.0[..n].iter().any(|(other, _)| api_host(other) == api_host(host)) {
                problems.add(&path, "Docker Hub has two logins", "keep the one for `docker.io`");
            }
            if login.username.is_empty() || login.username.contains(char::is_control) {
                let message = format!("{:?} is not a user's name", login.username);
                problems.add(format!("{path}/auth/username"), message, "give it on one line");
            }
            let path = format!("{path}/auth/password-secret");
            problems.supplied_secret(cluster, path, &login.password_secret);
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.0.iter().enumerate().map(|(n, (_, login))| {
            declare::supplied(&secret_name(n), &login.password_secret).for_roles(NODES)
        })
    }

    /// The host that containerd looks each login up by, the user's name and the password.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str, Reference)> {
        self.0.iter().enumerate().map(|(n, (host, login))| {
            let password = secret(secret_name(n)).with(Transform::Trim);
            (api_host(host), login.username.as_str(), password)
        })
    }
}

fn secret_name(index: usize) -> String {
    format!("registry-password-{}", index + 1)
}

fn api_host(registry: &str) -> &str {
    if registry == "docker.io" { "registry-1.docker.io" } else { registry }
}

/// Where a registry stands in the cluster document, under `mirrors` or `configs`.
pub fn registry_setting(section: &str, host: &str) -> String {
    setting(&format!("registries/{section}/{}", host.replace('~', "~0").replace('/', "~1")))
}

/// Refuses what is no `HOST` or `HOST:PORT`.
pub fn check_registry(path: &str, host: &str, problems: &mut Problems) {
    let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c));
    if !plain || !host.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[') {
        let help = "write it as image names do, such as `registry.example.org:5000`";
        problems.add(path, format!("{host:?} is not a registry's host"), help);
    }
}
