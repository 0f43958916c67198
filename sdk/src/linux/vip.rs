//! A virtual address that the control planes hold in turn, through kube-vip as a static pod.

use crate::flavour::*;

use crate::linux::network::is_ipv6;
use crate::linux::script::{AWAIT, FILES, Script};
use crate::linux::{API_PORT, script};

const INSTALL: Script = script!("kube-vip", FILES);
const RELEASE: Script = script!("release-vip", AWAIT, FILES);

pub const DEFAULT_IMAGE: &str = "ghcr.io/kube-vip/kube-vip:v1.2.3";

/// How a flavour runs kube-vip.
#[derive(Debug, Clone, Copy)]
pub struct KubeVip<'a> {
    pub image: &'a str,
    /// The kubelet's folder of static pods.
    pub manifests: &'a str,
    /// The first of these that exists is used.
    pub kubeconfigs: &'a [&'a str],
}

impl KubeVip<'_> {
    /// None unless the endpoint is a VIP.
    pub fn install(&self, cluster: &Cluster, machine: &Machine) -> Option<Step> {
        let vip = address(cluster)?;
        let mut arguments = argv![self.manifests, machine_address(machine)];
        arguments.extend(self.kubeconfigs.iter().map(|&path| Text::from(path)));
        Some(INSTALL.run("Set up kube-vip", arguments).stdin(self.pod(vip, machine).yaml()))
    }

    /// Keeps the pod in step on a control plane that has joined.
    pub fn unit(&self, cluster: &Cluster, machine: &Machine) -> Option<Unit> {
        let install = self.install(cluster, machine)?;
        Some(unit::converge("kube-vip", Moment::AfterJoin, Impact::Restart).step(install))
    }

    /// The file that names the interface. None unless the endpoint is a VIP.
    pub fn manifest(&self, cluster: &Cluster) -> Option<String> {
        address(cluster).map(|_| format!("{}/kube-vip.yaml", self.manifests))
    }

    /// Hands the address to another control plane, while this one's API still answers.
    pub fn release(&self, cluster: &Cluster) -> Option<Step> {
        Some(RELEASE.run("Hand over the VIP", argv![self.manifests, address(cluster)?]))
    }

    fn pod(&self, vip: &str, machine: &Machine) -> Tree {
        let variables = [
            ("address", vip),
            ("vip_subnet", if is_ipv6(vip) { "128" } else { "32" }),
            // The script fills it in, and `interface` keeps it current. Left empty, it would be the
            // default route's, which may be on a public NIC.
            ("vip_interface", "@INTERFACE@"),
            ("vip_nodename", &machine.name),
            ("vip_arp", "true"),
            ("vip_leaderelection", "true"),
            ("cp_enable", "true"),
            ("cp_namespace", "kube-system"),
            ("port", &API_PORT.to_string()),
            ("kubernetes_addr", &format!("https://127.0.0.1:{API_PORT}")),
        ];
        let env: Tree = variables
            .iter()
            .map(|&(name, value)| tree!({ "name": name, "value": value }))
            .collect();
        tree!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": "kube-vip", "namespace": "kube-system" },
            "spec": {
                "hostNetwork": true,
                "priorityClassName": "system-node-critical",
                "containers": [{
                    "name": "kube-vip",
                    "image": self.image,
                    "args": ["manager"],
                    "env": env,
                    "securityContext": { "capabilities": { "add": ["NET_ADMIN", "NET_RAW"], "drop": ["ALL"] } },
                    "volumeMounts": [{ "name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf", "readOnly": true }],
                }],
                "volumes": [{ "name": "kubeconfig", "hostPath": { "path": "/etc/poolwright/kube-vip.conf", "type": "File" } }],
            },
        })
    }
}

/// None unless the endpoint is a VIP.
pub fn address(cluster: &Cluster) -> Option<&str> {
    (cluster.endpoint.kind == EndpointKind::Vip).then_some(&cluster.endpoint.host)
}

/// Why the endpoint is of the wrong kind for an adopted control plane. `held` is the address that a
/// static pod of kube-vip on it serves, or empty.
pub fn misdescribed(cluster: &Cluster, held: &str) -> Option<Problem> {
    let host = &cluster.endpoint.host;
    let (message, key) = match (address(cluster), held == host) {
        (Some(_), false) => (
            format!("no static pod `kube-vip.yaml` of the control planes serves {host}"),
            "address",
        ),
        (None, true) => {
            (format!("kube-vip serves {host}, and new control planes would not"), "vip")
        }
        _ => return None,
    };
    Some(Problem::new("/endpoint", message).help(format!("write `endpoint: {{ {key}: {host} }}`")))
}
