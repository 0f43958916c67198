//! containerd: which release runs, whether it is new enough, and its configuration.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, kubernetes_minor, setting};
use poolwright_sdk::linux::script;
use poolwright_sdk::linux::script::{FILES, Script};

use crate::scripts::{LOCAL_API, SCRATCH, VERSION};
use crate::{Kubeadm, Node};

const RUNTIME: &str = include_str!("sh/runtime.sh");
const TOML: &str = include_str!("sh/toml.sh");

const CONFIGURE: Script = script!("containerd", FILES, VERSION, RUNTIME, TOML);
const CHECK: Script = script!("check-containerd", SCRATCH, LOCAL_API, RUNTIME);

pub(crate) const SERVICE: &str = "containerd";
const ARCHIVE: &str = "/opt/poolwright/containerd.tar.gz";

/// The oldest containerd that the kubelet starts with. 1.6 serves CRI v1, and 2.0 answers
/// `RuntimeConfig`, without which the kubelet does not go on from 1.38.
fn oldest(cluster: &Cluster) -> &'static str {
    if kubernetes_minor(&cluster.version) >= Some(38) { "2.0" } else { "1.6" }
}

/// A plan cannot see which containerd the image has.
pub(crate) fn warning(settings: &Kubeadm, cluster: &Cluster) -> Option<String> {
    let need = match kubernetes_minor(&cluster.version)? {
        ..=34 => return None,
        35 => "is tested with containerd 1.7 and later",
        36 | 37 => "is tested with containerd 2 only",
        38.. => "needs containerd 2",
    };
    let version = &cluster.version;
    settings.containerd.is_none().then(|| {
        format!(
            "Kubernetes {version} {need}, and Debian 12 has 1.6; unless the image has a newer one, name a release with the setting `containerd`"
        )
    })
}

impl Node<'_> {
    /// Needs the new version's kubeadm, which names the pause image.
    pub(crate) fn set_up_containerd(&self) -> Answer<Vec<Step>> {
        let registries = &self.settings.registries;
        let mut arguments = self.containerd_arguments();
        arguments.push(self.settings.image_repository.as_deref().unwrap_or_default().into());
        arguments.extend(registries.hosts_files());
        let configure = CONFIGURE.run("Configure containerd", arguments);
        self.after_upload(configure.stdin(registries.login_tables()))
    }

    /// On one control plane, for all nodes.
    pub(crate) fn check_containerd(&self) -> Answer<Vec<Step>> {
        self.after_upload(CHECK.run("Check every node's containerd", self.containerd_arguments()))
    }

    fn containerd_arguments(&self) -> Vec<Text> {
        let archive = if self.settings.containerd.is_some() { ARCHIVE } else { "" };
        argv![&self.cluster.version, oldest(self.cluster), archive]
    }

    fn after_upload(&self, step: Step) -> Answer<Vec<Step>> {
        let mut problems = Problems::default();
        let upload = self.settings.containerd.as_ref().map(|release| {
            let (path, arch) = (setting("containerd/artefact"), &self.machine.arch);
            let artefact = problems.artefact(self.cluster, path, &release.artefact, arch);
            step::upload(artefact, ARCHIVE, 0o644)
        });
        problems.finish().map(|()| upload.into_iter().chain([step]).collect())
    }
}
