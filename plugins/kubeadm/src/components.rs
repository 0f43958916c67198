//! The API server, controller manager and scheduler: their flags, and the files that they see.

use std::collections::BTreeMap;
use std::path::Path;

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, setting};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::settings::{Flags, Kubeadm};

/// The API server's flags that name a file which it must read.
const API_SERVER_FILES: &[&str] = &[
    "admission-control-config-file",
    "audit-policy-file",
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-config",
    "authorization-webhook-config-file",
    "egress-selector-config-file",
    "encryption-provider-config",
    "oidc-ca-file",
    "token-auth-file",
    "tracing-config-file",
];

/// The folders that the API server's pod has.
const API_SERVER_FOLDERS: &[&str] = &[
    "/dev",
    "/etc/ca-certificates",
    "/etc/kubernetes/pki",
    "/etc/pki",
    "/etc/ssl/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];

/// Of a file's digest, enough to tell its contents apart.
const DIGEST_DIGITS: usize = 16;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Volume {
    /// A file or a folder. A missing one is made as a folder.
    pub path: String,
    #[serde(default)]
    pub writable: bool,
}

pub(crate) struct Component<'a> {
    /// The start of its settings' names.
    name: &'static str,
    pub flags: &'a Flags,
    pub volumes: &'a [Volume],
    /// Where its files may lie without a volume.
    folders: &'static [&'static str],
    file_flags: &'static [&'static str],
}

/// What the host says of a machine beyond the contract's fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Extra {
    /// The digests of its pool's `before-join` files, by path.
    files: BTreeMap<String, String>,
}

impl Kubeadm {
    pub(crate) fn components(&self) -> [Component<'_>; 3] {
        [
            Component {
                name: "api-server",
                flags: &self.api_server_args,
                volumes: &self.api_server_volumes,
                folders: API_SERVER_FOLDERS,
                file_flags: API_SERVER_FILES,
            },
            Component {
                name: "controller-manager",
                flags: &self.controller_manager_args,
                volumes: &self.controller_manager_volumes,
                folders: &[],
                file_flags: &[],
            },
            Component {
                name: "scheduler",
                flags: &self.scheduler_args,
                volumes: &self.scheduler_volumes,
                folders: &[],
                file_flags: &["config"],
            },
        ]
    }
}

impl Component<'_> {
    pub(crate) fn setting(&self, suffix: &str) -> String {
        setting(&format!("{}-{suffix}", self.name))
    }

    fn sees(&self, path: &str) -> bool {
        let volumes = self.volumes.iter().map(|volume| volume.path.as_str());
        volumes.chain(self.folders.iter().copied()).any(|top| Path::new(path).starts_with(top))
    }

    /// The pool's files that it may read, each with its digest. None if there are none.
    pub(crate) fn files(&self, machine: &Machine) -> Option<String> {
        let Extra { files } = serde_json::from_str(&machine.extra).unwrap_or_default();
        let is_read = |path: &String| self.sees(path) || self.flags.values().any(|v| v == path);
        let stamps: Vec<String> = (files.iter().filter(|(path, _)| is_read(path)))
            .map(|(path, digest)| format!("{path}={digest:.DIGEST_DIGITS$}"))
            .collect();
        (!stamps.is_empty()).then(|| stamps.join(","))
    }

    /// The files that its flags name, and that the pool does not write.
    pub(crate) fn missing_files(&self, machine: &Machine) -> Vec<&str> {
        let Extra { files } = serde_json::from_str(&machine.extra).unwrap_or_default();
        let named = self.file_flags.iter().filter_map(|flag| self.flags.get(*flag));
        named
            .filter(|path| !path.is_empty() && !files.contains_key(*path))
            .map(String::as_str)
            .collect()
    }

    /// The flags that name a file which is not in its pod.
    pub(crate) fn unseen_files(&self) -> Vec<Problem> {
        let unseen = |flag: &&str| {
            let path = self.flags.get(*flag).filter(|path| !path.is_empty() && !self.sees(path))?;
            let message = format!("the component's pod cannot see {path:?}");
            let problem = Problem::new(self.setting(&format!("args/{flag}")), message);
            Some(problem.help(format!("list the file or its folder under `{}-volumes`", self.name)))
        };
        self.file_flags.iter().filter_map(unseen).collect()
    }

    pub(crate) fn check_volumes(&self, problems: &mut Problems) {
        for (n, Volume { path, .. }) in self.volumes.iter().enumerate() {
            let place = self.setting(&format!("volumes/{n}/path"));
            let is_name = |part: &str| !matches!(part, "" | "." | "..");
            let is_plain = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name));
            if !is_plain || path.contains(char::is_control) {
                let help =
                    "write it in full, with no `..` and no final /, such as /etc/kubernetes/audit";
                problems.add(place, format!("{path:?} is not a plain absolute path"), help);
            } else if self.volumes[..n].iter().any(|earlier| earlier.path == *path) {
                problems.add(place, "this path is listed twice", "remove one");
            } else if self.folders.contains(&path.as_str()) {
                problems.add(place, "the component's pod has this folder already", "remove it");
            }
        }
    }
}
