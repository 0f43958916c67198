//! Installing, reconfiguring and upgrading k3s.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, setting};
use poolwright_sdk::linux::script::{AWAIT, FETCH, FILES, INSTALL_SECONDS, Script};
use poolwright_sdk::linux::{interface, script};

use crate::Node;
use crate::config::REGISTRIES_FILE;
use crate::settings::Checksum;

pub(crate) const SERVICE: &str = include_str!("sh/service.sh");
pub(crate) const VERSION: &str = include_str!("sh/version.sh");

const DOWNLOAD: Script = script!("download", FETCH, VERSION);
const CONFIGURE: Script = script!("configure", AWAIT, FILES, SERVICE, VERSION);

/// Longer than the scripts wait for the service, so that their own report is the one shown.
pub(crate) const START_SECONDS: u32 = 720;
/// `configure` writes it, unless the user names the interface.
const INTERFACE_FILE: &str = "/etc/rancher/k3s/config.yaml.d/10-poolwright-interface.yaml";
pub(crate) const BINARY: &str = "/usr/local/bin/k3s";
const RELEASES: &str = "https://github.com/k3s-io/k3s/releases/download";

impl Node<'_> {
    /// A new version is one more change that the same steps converge on.
    pub(crate) fn install(&self) -> Answer<[Unit; 2]> {
        let config = self.config();
        let own_interface = config.get(&["flannel-iface"]).is_some();
        let arguments = argv![
            self.service(),
            if self.is_server() { "server" } else { "agent" },
            &self.cluster.version,
            if own_interface { Text::empty() } else { machine_address(self.machine) },
            self.cluster.endpoint.to_string(),
        ];
        let configure = CONFIGURE.run("Configure k3s", arguments).stdin(config.yaml());
        let converge = unit::converge("k3s", Moment::Prepare, Impact::Restart)
            .step(self.fetch(BINARY)?)
            .steps(self.registries().map(|text| step::write_file(REGISTRIES_FILE, 0o600, text)))
            .step(configure.deadline(START_SECONDS));
        let upgrade = unit::once("upgrade", Moment::Upgrade)
            .step(self.set_sources())
            .steps(converge.steps.clone());
        Ok([converge, upgrade])
    }

    pub(crate) fn interface(&self) -> Option<Unit> {
        let vip = self.kube_vip().manifest(self.cluster).filter(|_| self.is_server());
        interface::unit(
            self.machine,
            self.service(),
            [INTERFACE_FILE.into()].into_iter().chain(vip),
        )
    }

    pub(crate) fn set_sources(&self) -> Step {
        self.settings.system(self.cluster).set_sources(self.service())
    }

    /// Puts the binary at `path`.
    pub(crate) fn fetch(&self, path: &str) -> Answer<Step> {
        let (settings, version, arch) = (self.settings, &self.cluster.version, &self.machine.arch);
        let mut problems = Problems::default();
        if let Some(name) = &settings.artefact {
            let artefact = problems.artefact(self.cluster, setting("artefact"), name, arch);
            return problems.finish().map(|()| step::upload(artefact, path, 0o755));
        }
        let pinned = match &settings.sha256 {
            None => None,
            Some(Checksum::One(sum)) => Some(sum),
            Some(Checksum::ByArchitecture(sums)) => sums.get(arch).or_else(|| {
                let message = format!("there is no checksum for {arch}");
                problems.add(setting("sha256"), message, "give one for each architecture in use");
                None
            }),
        };
        let releases = settings.release_mirror.as_deref().unwrap_or(RELEASES).trim_end_matches('/');
        let mut arguments = argv![
            path,
            version,
            format!("{releases}/{}", version.replace('+', "%2B")),
            if arch == "amd64" { "k3s".to_owned() } else { format!("k3s-{arch}") },
            format!("sha256sum-{arch}.txt"),
        ];
        arguments.extend(pinned.map(|sum| sum.to_lowercase().into()));
        problems
            .finish()
            .map(|()| DOWNLOAD.run("Download k3s", arguments).deadline(INSTALL_SECONDS))
    }
}
