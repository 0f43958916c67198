//! The Talos flavour for Poolwright.

mod configuration;
mod network;
mod patch;
mod preflight;
mod release;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;
mod units;

use poolwright_sdk::flavour::*;

use crate::configuration::Configuration;
use crate::release::Release;
use crate::secrets::Secrets;
pub use crate::settings::Talos;
use crate::settings::{Cni, PoolSettings};

#[cfg(feature = "export")]
poolwright_sdk::export_flavour!(Talos);

const NODES: &[&str] = &[CONTROL_PLANE, WORKER];
/// Nova takes 65,535 bytes of base64, which is 49,149 of text. The rest is room for secrets.
const LARGEST_BOOT_DATA: usize = 44_000;

impl Flavour for Talos {
    const NAME: &'static str = "talos";

    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        let release = Release::read(&cluster.version, &self.kubernetes)?;
        let secrets = Secrets::of(cluster);
        let mut declared = secrets.declare();
        declared.extend(secrets::for_patches(self.check(cluster)?));
        let limits = self.preflight(cluster, &release)?;
        let mut blueprint = Blueprint {
            roles: NODES.iter().map(|role| declare::role(role, &[])).collect(),
            secrets: declared,
            ports: self.ports(),
            versions: vec![
                declare::version(Self::NAME, release.talos),
                declare::version(KUBERNETES, release.kubernetes),
            ],
            fixed: vec![
                ("disk-encryption".to_owned(), self.disk_encryption.to_string()),
                ("dns-domain".to_owned(), self.dns_domain.clone()),
                ("secrets.talos".to_owned(), secrets.to_string()),
            ],
            units: self
                .manages_kube_proxy(cluster)
                .then(|| units::kube_proxy(&release))
                .into_iter()
                .collect(),
            outputs: vec![Output {
                name: "talosconfig".to_owned(),
                content: secrets::talosconfig(cluster, peers),
            }],
            warnings: self.warnings(cluster),
            ..blueprint(secrets::access(), Datastore::Voting)
        };
        limits.declare(&mut blueprint);
        declare::restore_also_loses(
            &mut blueprint,
            "all of /var on the control planes is erased, local volumes included",
        );
        match self.obstacle_to_endpoint(cluster)? {
            Some(help) => declare::endpoint_cannot_be_added(&mut blueprint, help),
            None => declare::endpoint_can_be_added(&mut blueprint),
        }
        Ok(blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, _: &[Peer]) -> Answer<Recipe> {
        let release = Release::read(&cluster.version, &self.kubernetes)?;
        let pool = PoolSettings::read(&machine.pool, &machine.settings)?;
        let installer = self.installer_image(cluster, machine, &pool, &release)?;
        let mut configuration = Configuration::new(self, cluster, machine, &release, &installer)?;
        for patch in self.patches(&machine.role, &machine.pool, &pool) {
            configuration.patch(&patch)?;
        }
        let units = units::for_machine(machine, &configuration, &release, &installer);
        Ok(Recipe { boot_data: boot_data(cluster, machine, &configuration)?, ..recipe(units) })
    }
}

/// A control plane gets none: its configuration holds the cluster's keys, and anything on a
/// machine can read user data.
fn boot_data(
    cluster: &Cluster,
    machine: &Machine,
    configuration: &Configuration,
) -> Answer<Option<Text>> {
    if machine.role == CONTROL_PLANE || cluster.provider == "proxmox" {
        return Ok(None);
    }
    let text = configuration.text();
    let size = text.to_string().len();
    if size > LARGEST_BOOT_DATA && cluster.provider == "openstack" {
        let message = format!(
            "the configuration of {} has {size} bytes, and user data has room for {LARGEST_BOOT_DATA}",
            machine.name
        );
        let help = "move what only control planes need to `control-plane-patches`";
        return Err(vec![Problem::new("/flavour/settings", message).help(help)]);
    }
    Ok(Some(text))
}

impl Talos {
    fn ports(&self) -> Vec<Port> {
        use Audience::{Admin, Cluster};
        let mut ports = vec![
            declare::tcp("talos-api", 50000, Admin, NODES),
            declare::tcp("talos-trustd", 50001, Cluster, &[CONTROL_PLANE]),
            declare::tcp("kubernetes-api", 6443, Admin, &[CONTROL_PLANE]),
            declare::ports("etcd", Protocol::Tcp, 2379..=2380, Cluster, &[CONTROL_PLANE]),
            declare::tcp("kubelet", 10250, Cluster, NODES),
            declare::ports("icmp", Protocol::Icmp, 0..=0, Cluster, NODES),
        ];
        match self.cni {
            Cni::Flannel => ports.push(declare::udp("flannel", 4789, Cluster, NODES)),
            // Only the user knows which ports their network plugin needs.
            Cni::None | Cni::Urls(_) => ports.extend([
                declare::ports("cni-tcp", Protocol::Tcp, 1..=u16::MAX, Cluster, NODES),
                declare::ports("cni-udp", Protocol::Udp, 1..=u16::MAX, Cluster, NODES),
            ]),
        }
        ports
    }

    fn warnings(&self, cluster: &Cluster) -> Vec<String> {
        let machines = |role: &str| -> u32 {
            cluster.pools.iter().filter(|pool| pool.role == role).map(|pool| pool.size).sum()
        };
        let warnings = [
            (machines(CONTROL_PLANE) == 2, "Talos refuses to upgrade itself on two control planes"),
            (
                machines(WORKER) == 0 && !self.schedule_on_control_planes,
                "there are no workers, so workloads need `schedule-on-control-planes: true`",
            ),
        ];
        warnings
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, text)| (*text).to_owned())
            .collect()
    }
}
