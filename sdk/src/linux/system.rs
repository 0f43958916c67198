//! What every machine needs before its role, in a form that survives a reboot.

use crate::flavour::*;

use crate::linux::check::Problems;
use crate::linux::network::{self, is_ipv6};
use crate::linux::script::{APT, FETCH, FILES, INSTALL_SECONDS, Script};
use crate::linux::sources::Sources;
use crate::linux::{diagnose, outside, routes, script};

const SYSTEM: Script = script!("system", FILES, FETCH, APT);
const SERVICE_PACKAGES: Script = script!("service-packages", FETCH, APT);
const PACKAGES: Script = script!("packages", FETCH, APT);
const UPDATE_PACKAGES: Script = script!("update-packages", FETCH, APT);

/// A year's updates, with a new kernel, on a slow disk.
const UPDATE_SECONDS: u32 = 2700;

pub const DEFAULT_DNS_DOMAIN: &str = "cluster.local";

/// The cluster, and those of its settings that every such flavour has.
#[derive(Debug, Clone, Copy)]
pub struct System<'a> {
    pub cluster: &'a Cluster,
    pub sources: Sources<'a>,
    pub dns_domain: &'a str,
}

impl System<'_> {
    pub fn check(&self, problems: &mut Problems) {
        self.sources.check(self.cluster, problems);
        network::check_host(&crate::linux::check::setting("dns-domain"), self.dns_domain, problems);
        outside::check(self.cluster, problems);
    }

    /// A blueprint with the roles, ports and secrets that do not depend on the flavour. It serves
    /// a balancer, so the recipes must use [`outside::recipe_for`].
    /// `control_plane_watches` names the roles whose machines control planes get as peers.
    pub fn blueprint(
        &self,
        datastore: Datastore,
        control_plane_watches: &[&str],
        peers: &[Peer],
    ) -> Answer<Blueprint> {
        let mut blueprint = blueprint(Access::Ssh, datastore);
        blueprint.roles =
            vec![declare::role(CONTROL_PLANE, control_plane_watches), declare::role(WORKER, &[])];
        blueprint.ports = network::node_ports();
        blueprint.versions = vec![declare::version(KUBERNETES, &self.cluster.version)];
        blueprint.fixed = network::fixed(self.cluster);
        blueprint.fixed.push(("dns-domain".into(), self.dns_domain.into()));
        outside::declare(self.cluster, peers, &mut blueprint)?;
        declare::endpoints(&mut blueprint, &[Served::Balancer]);
        if let Some(proxy) = self.sources.proxy {
            proxy.declare(&mut blueprint);
        }
        Ok(blueprint)
    }

    /// Prepares a node. `runtime` is the service that pulls images, and `needs` lists
    /// `COMMAND:PACKAGE` pairs: a package is installed only if its command is missing.
    pub fn node_units(&self, machine: &Machine, runtime: &str, needs: &[&str]) -> Vec<Unit> {
        let mut sysctls =
            "net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1".to_owned();
        if self.cluster.pod_ranges.iter().any(|range| is_ipv6(range)) {
            sysctls +=
                "\nnet.ipv6.conf.all.forwarding = 1\nnet.bridge.bridge-nf-call-ip6tables = 1";
        }
        let always = ["curl:curl", "update-ca-certificates:ca-certificates", "ip:iproute2"];
        let mut arguments = argv![runtime, sysctls];
        arguments.extend(always.iter().chain(needs).map(|&pair| Text::from(pair)));
        let prepare = unit::converge("system", Moment::Prepare, Impact::Restart)
            .step(self.set_sources(runtime))
            .step(SYSTEM.run("Prepare the system", arguments).deadline(INSTALL_SECONDS));
        let mut units = common_units(machine);
        units.push(prepare);
        if crate::linux::check::machines_of(self.cluster, outside::NFS) > 0 {
            let install = PACKAGES.run("Install the NFS client", argv!["mount.nfs:nfs-common"]);
            let unit = unit::converge("nfs-client", Moment::Prepare, Impact::Live);
            units.push(unit.step(install.deadline(INSTALL_SECONDS)));
        }
        units
    }

    /// Installs the one package of a machine outside Kubernetes, unless it is there.
    pub(crate) fn package_unit(&self, title: &str, need: &str) -> Unit {
        unit::converge("packages", Moment::Prepare, Impact::Live)
            .step(self.set_sources(""))
            .step(SERVICE_PACKAGES.run(title, argv![need]).deadline(INSTALL_SECONDS))
    }

    /// Comes before anything is fetched. An upgrade needs it too, since that runs before the units
    /// that the same edit has changed.
    pub fn set_sources(&self, runtime: &str) -> Step {
        self.sources.step(self.cluster, self.dns_domain, runtime)
    }
}

/// What a machine of any role has.
pub(crate) fn common_units(machine: &Machine) -> Vec<Unit> {
    let update = UPDATE_PACKAGES.run("Update the packages", argv![]).deadline(UPDATE_SECONDS);
    let always = [
        host_keys(),
        unit::once("update-packages", Moment::UpdatePackages).step(update),
        diagnose::managed_files(machine),
    ];
    routes::unit(machine).into_iter().chain(always).collect()
}

/// cloud-init makes new SSH host keys whenever the instance ID changes, and Proxmox derives that ID
/// from the VM's options and from its host's DNS settings.
fn host_keys() -> Unit {
    let path = "/etc/cloud/cloud.cfg.d/99-poolwright-host-keys.cfg";
    let keep = step::write_file(path, 0o644, "ssh_deletekeys: false\n");
    unit::converge("host-keys", Moment::Prepare, Impact::Live)
        .step(keep.titled("Keep the SSH host keys"))
}
