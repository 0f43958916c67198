//! Questions that both the planner and the executor ask of a flavour's output.

use crate::Labels;
use crate::cluster::Cluster;
use crate::hardware::{Artefact, Location};
use crate::wit::bootstrap::{Blueprint, Role, Secret, SecretSource};
pub use crate::wit::facts::get as extra;
use crate::wit::steps::{self, Action, KubernetesCall, TalosCall, Text};

/// The declaration behind a reference: the secret itself, or the key pair that it is half of.
pub fn declaration<'a>(blueprint: &'a Blueprint, name: &str) -> Option<&'a Secret> {
    let pair = name.strip_suffix(".crt").or_else(|| name.strip_suffix(".key"));
    let declares = |secret: &&Secret| match secret.source {
        SecretSource::Authority(_) | SecretSource::ClientCertificate(_) => {
            pair == Some(&secret.name)
        }
        _ => secret.name == name,
    };
    blueprint.secrets.iter().find(declares)
}

pub fn role<'a>(blueprint: &'a Blueprint, name: &str) -> Option<&'a Role> {
    blueprint.roles.iter().find(|role| role.name == name)
}

/// The versions that the cluster should run, by component.
pub fn versions(blueprint: &Blueprint) -> Labels {
    blueprint.versions.iter().map(|v| (v.component.clone(), v.version.clone())).collect()
}

/// Every text of an action that may hold references.
pub fn texts(action: &Action) -> Vec<&Text> {
    match action {
        Action::WriteFile(file) => vec![&file.content],
        Action::Run(command) => command.argv.iter().chain(&command.stdin).collect(),
        Action::Talos(TalosCall::ApplyConfiguration(config)) => vec![&config.content],
        Action::Kubernetes(KubernetesCall::Apply(manifest)) => vec![manifest],
        _ => Vec::new(),
    }
}

/// The secret that an action's output becomes.
pub fn captured(action: &Action) -> Option<&str> {
    match action {
        Action::Run(command) => command.capture.as_deref(),
        Action::CaptureFile(capture) => Some(&capture.secret),
        Action::Talos(TalosCall::Kubeconfig(name) | TalosCall::EtcdSnapshot(name)) => Some(name),
        Action::Talos(TalosCall::ReadSecret(read)) => Some(&read.secret),
        _ => None,
    }
}

/// The file that a step uploads. None for the snapshot, or if the document has none of that name.
pub fn artefact(cluster: &Cluster, artefact: &steps::Artefact) -> Option<Artefact> {
    match artefact {
        steps::Artefact::Named(name) => cluster.artefacts.get(name).cloned(),
        steps::Artefact::Url(download) => Some(Artefact {
            location: Location::Url(download.url.clone()),
            checksum: download.sha256.clone(),
        }),
        steps::Artefact::Snapshot => None,
    }
}
