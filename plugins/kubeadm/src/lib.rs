//! The kubeadm flavour for Poolwright.

mod adopted;
mod backup;
mod certificates;
mod components;
mod config;
mod containerd;
mod flannel;
mod inspection;
mod install;
mod membership;
mod preflight;
mod reconfigure;
mod registries;
mod scripts;
mod settings;

use poolwright_sdk::flavour::adopted::{inspection, is_adopted};
use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{debian_like, pool_settings};
use poolwright_sdk::linux::network::{NODES, check_family};
use poolwright_sdk::linux::{diagnose, outside};

use settings::Cni;
pub use settings::Kubeadm;

#[cfg(feature = "export")]
poolwright_sdk::export_flavour!(Kubeadm);

/// A bootstrap token, made for one attempt to join.
const TOKEN: &str = "join-token";
/// Encrypts the cluster's keys on their way to one new control plane.
const CERTIFICATE_KEY: &str = "certificate-key";
/// Read from a control plane, so that a joining machine trusts no other server.
const CA_HASH: &str = "ca-hash";
/// A certificate and key for one kubelet, in case its own has lapsed.
const KUBELET_LOGIN: &str = "kubelet-login";
/// What a restore needs beside the snapshot: the authorities, the key of service accounts, and the
/// encryption configuration.
const CLUSTER_KEYS: &str = "cluster-keys";

impl Flavour for Kubeadm {
    const NAME: &'static str = "kubeadm";

    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        self.check(cluster)?;
        let mut blueprint = self.system(cluster).blueprint(Datastore::Voting, &[], peers)?;
        declare::endpoints(&mut blueprint, &[Served::Vip, Served::Balancer]);
        let passing = [
            declare::token(TOKEN, &[6, 16]).for_roles(NODES),
            declare::random_bytes(CERTIFICATE_KEY, 32).for_roles(&[CONTROL_PLANE]),
            declare::captured(CA_HASH).for_roles(NODES),
            declare::captured(KUBELET_LOGIN).for_roles(NODES),
        ];
        blueprint.secrets.extend(passing.map(|secret| secret.lifetime(Lifetime::Attempt)));
        blueprint.secrets.push(declare::captured(CLUSTER_KEYS).for_roles(&[CONTROL_PLANE]));
        blueprint.secrets.extend(self.registries.logins().secrets());
        blueprint.fixed.extend(self.fixed());
        declare::endpoint_can_be_added(&mut blueprint);
        declare::certifies_public_endpoint(&mut blueprint);
        self.limits(cluster).declare(&mut blueprint);
        blueprint.warnings.extend(containerd::warning(self, cluster));
        if self.cni == Cni::Flannel {
            blueprint.units.insert(0, flannel::unit(self, cluster));
        }
        Ok(blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe> {
        debian_like(machine)?;
        let system = self.system(cluster);
        if let Some(recipe) = outside::recipe_for(&system, machine, peers)? {
            return Ok(recipe);
        }
        check_family(cluster, machine)?;
        let pool = pool_settings(&machine.pool, &machine.settings)?;
        let node = Node { settings: self, pool, cluster, machine };
        let needs = ["containerd:containerd", "conntrack:conntrack", "iptables:iptables"];
        let mut units = system.node_units(machine, containerd::SERVICE, &needs);
        units.extend([node.install()?, node.join(), node.upgrade()?]);
        units.extend([node.renew(), node.reconnect()]);
        units.extend(node.follow_lease());
        let services = ["kubelet", containerd::SERVICE];
        units.extend(services.map(|service| diagnose::service(service, service, machine)));
        if node.is_control_plane() {
            units.extend(node.control_plane_units());
            units.extend([node.before_upgrade()?, node.upgrade_cluster()?, node.reconfigure()]);
            units.extend([node.snapshot(), node.reset(), node.restore(), certificates::list()]);
            units.extend(node.checks());
        }
        // Last, since it needs kube-vip and a certificate with the endpoint's name.
        units.push(node.endpoint());
        units.extend(node.inspection_units());
        inspection(machine).iter().try_for_each(|answers| node.judge(answers))?;
        Ok(recipe(if is_adopted(machine) { node.as_adopted(units) } else { units }))
    }
}

/// A Kubernetes machine, with everything that its steps depend on.
struct Node<'a> {
    settings: &'a Kubeadm,
    pool: settings::Pool,
    cluster: &'a Cluster,
    machine: &'a Machine,
}

impl Node<'_> {
    fn is_control_plane(&self) -> bool {
        self.machine.role == CONTROL_PLANE
    }
}
