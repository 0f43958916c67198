//! Installing and upgrading kubeadm, kubelet and kubectl.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, kubernetes_minor, setting};
use poolwright_sdk::linux::script;
use poolwright_sdk::linux::script::{APT, FETCH, FILES, INSTALL_SECONDS, Script};

use crate::scripts::{KUBELET, PROGRESS, VERSION};
use crate::settings::{Cni, Flags, Install};
use crate::{Node, containerd};

const REPOSITORY: &str = include_str!("sh/repository.sh");

const PACKAGES: Script = script!("install-packages", FILES, FETCH, APT, PROGRESS, REPOSITORY);
const CHECK_VERSION: Script = script!("check-version", VERSION);
const NODE: Script = script!("node", FILES, FETCH, APT, VERSION, PROGRESS, KUBELET);
const UPGRADE_CLUSTER: Script = script!("upgrade-cluster", VERSION);
const UPGRADE_NODE: Script = script!("upgrade-node", FILES, VERSION);

const PROGRAMS: &[&str] = &["kubeadm", "kubelet", "kubectl"];
const UPGRADE_SECONDS: u32 = 1800;

impl Node<'_> {
    pub(crate) fn install(&self) -> Answer<Unit> {
        Ok(unit::converge("kubernetes", Moment::Prepare, Impact::Restart)
            .steps(self.fetch(PROGRAMS)?)
            .steps(self.set_up_containerd()?)
            .step(self.configure()))
    }

    /// Checks what the upgrade will need, before any node is drained.
    pub(crate) fn before_upgrade(&self) -> Answer<Unit> {
        let supplies = match self.settings.install {
            Install::Packages => vec![
                self.set_sources(),
                self.packages("Download the new packages", "download", PROGRAMS),
            ],
            Install::Binaries => Vec::new(),
            Install::Present => {
                let mut arguments = argv![&self.cluster.version];
                arguments.extend(PROGRAMS.iter().map(|&program| Text::from(program)));
                vec![CHECK_VERSION.run("Check the installed version", arguments)]
            }
        };
        let unit = unit::once("before-upgrade", Moment::BeforeUpgrade);
        Ok(unit.steps(self.check_containerd()?).steps(supplies))
    }

    pub(crate) fn upgrade_cluster(&self) -> Answer<Unit> {
        let apply = UPGRADE_CLUSTER.run("kubeadm upgrade apply", argv![&self.cluster.version]);
        let unit = self.begin_upgrade("upgrade-cluster", Moment::UpgradeCluster)?;
        Ok(unit.step(apply.deadline(UPGRADE_SECONDS)))
    }

    /// The kubelet comes last, since it may never be newer than the API server beside it.
    pub(crate) fn upgrade(&self) -> Answer<Unit> {
        let upgrade = UPGRADE_NODE.run("kubeadm upgrade node", argv![&self.cluster.version]);
        let unit = self.begin_upgrade("upgrade", Moment::Upgrade)?;
        Ok(unit
            .step(upgrade.attempts(2).deadline(UPGRADE_SECONDS))
            .steps(self.fetch(&["kubelet", "kubectl"])?)
            .step(if adopted::is_adopted(self.machine) {
                self.restart_kubelet()
            } else {
                self.configure()
            }))
    }

    /// The new kubeadm, and all that it needs to pull and run the new images.
    fn begin_upgrade(&self, name: &str, moment: Moment) -> Answer<Unit> {
        let unit =
            unit::once(name, moment).step(self.set_sources()).steps(self.fetch(&["kubeadm"])?);
        Ok(if adopted::is_adopted(self.machine) {
            unit
        } else {
            unit.steps(self.set_up_containerd()?)
        })
    }

    fn set_sources(&self) -> Step {
        self.settings.system(self.cluster).set_sources(containerd::SERVICE)
    }

    fn fetch(&self, programs: &[&str]) -> Answer<Vec<Step>> {
        let mut problems = Problems::default();
        let steps = match self.settings.install {
            Install::Present => Vec::new(),
            Install::Binaries => {
                let upload = |program: &&str| {
                    let artefact = problems.artefact(
                        self.cluster,
                        setting("install"),
                        program,
                        &self.machine.arch,
                    );
                    step::upload(artefact, format!("/usr/bin/{program}"), 0o755)
                };
                programs.iter().map(upload).collect()
            }
            Install::Packages => {
                let title = format!("Install {}", programs.join(", "));
                vec![self.packages(&title, "install", programs)]
            }
        };
        problems.finish().map(|()| steps)
    }

    fn packages(&self, title: &str, verb: &str, programs: &[&str]) -> Step {
        let version = &self.cluster.version;
        let host = self.settings.package_mirror.as_deref().unwrap_or("https://pkgs.k8s.io");
        let mut arguments = argv![
            verb,
            host.trim_end_matches('/'),
            kubernetes_minor(version).unwrap_or_default().to_string(),
            self.settings.package_key().unwrap_or_default(),
            version,
        ];
        arguments.extend(programs.iter().map(|&program| Text::from(program)));
        PACKAGES.run(title, arguments).deadline(INSTALL_SECONDS)
    }

    pub(crate) fn kubelet_flags(&self) -> Flags {
        self.settings
            .kubelet_args
            .clone()
            .into_iter()
            .chain(self.pool.kubelet_args.clone())
            .collect()
    }

    fn configure(&self) -> Step {
        let flags = Vec::from_iter(
            self.kubelet_flags().iter().map(|(name, value)| format!("--{name}={value}")),
        );
        let arguments = argv![
            &self.cluster.version,
            flags.join(" "),
            if self.settings.cni == Cni::Flannel { "flannel" } else { "none" },
        ];
        let step = NODE.run("Configure the kubelet", arguments).deadline(INSTALL_SECONDS);
        step.stdin(self.kubelet_configuration().unwrap_or_else(Text::empty))
    }
}
