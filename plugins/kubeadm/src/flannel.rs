//! The default pod network: flannel over VXLAN.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::network::is_ipv6;

use crate::Kubeadm;

const NAMESPACE: &str = "kube-flannel";
const NAME: &str = "flannel";
const RBAC: &str = "rbac.authorization.k8s.io";

pub(crate) fn unit(settings: &Kubeadm, cluster: &Cluster) -> Unit {
    let documents = access().into_iter().chain([config_map(cluster), daemon_set(settings)]);
    unit::converge(NAME, Moment::AfterInitialise, Impact::Restart)
        .step(step::apply("Apply flannel", Tree::yaml_documents(documents)))
}

fn object(api_version: &str, kind: &str, namespace: Option<&str>, mut body: Tree) -> Tree {
    let metadata = tree!({ "name": NAME, "namespace": namespace }).without_nulls();
    body.merge(tree!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }));
    body
}

fn access() -> [Tree; 4] {
    let rbac = format!("{RBAC}/v1");
    let rule = |resource: &str, verbs: &[&str]| tree!({ "apiGroups": [""], "resources": [resource], "verbs": verbs.to_vec() });
    let rules = tree!([
        rule("nodes", &["get", "list", "watch"]),
        rule("nodes/status", &["patch"]),
        rule("pods", &["get"]),
    ]);
    let binding = tree!({
        "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": NAME },
        "subjects": [{ "kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE }],
    });
    [
        tree!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": { "name": NAMESPACE, "labels": { "pod-security.kubernetes.io/enforce": "privileged" } },
        }),
        object("v1", "ServiceAccount", Some(NAMESPACE), tree!({})),
        object(&rbac, "ClusterRole", None, tree!({ "rules": rules })),
        object(&rbac, "ClusterRoleBinding", None, binding),
    ]
}

fn config_map(cluster: &Cluster) -> Tree {
    let range = |ipv6: bool| cluster.pod_ranges.iter().find(|range| is_ipv6(range) == ipv6);
    let network = tree!({
        "Backend": { "Type": "vxlan" },
        "EnableIPv4": range(false).is_some(),
        "EnableIPv6": range(true).is_some(),
        "IPv6Network": range(true),
        "Network": range(false),
    });
    let plugins = tree!({
        "cniVersion": "0.3.1",
        "name": NAME,
        "plugins": [
            { "type": "flannel", "delegate": { "hairpinMode": true, "isDefaultGateway": true } },
            { "type": "portmap", "capabilities": { "portMappings": true } },
        ],
    });
    let data =
        tree!({ "net-conf.json": network.without_nulls().json(), "cni-conf.json": plugins.json() });
    object("v1", "ConfigMap", Some(NAMESPACE), tree!({ "data": data }))
}

fn daemon_set(settings: &Kubeadm) -> Tree {
    let mount = |name: &str, path: &str| tree!({ "name": name, "mountPath": path });
    let host = |name: &str, path: &str, kind: &str| tree!({ "name": name, "hostPath": { "path": path, "type": kind } });
    let field = |name: &str, path: &str| tree!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let config = mount("config", "/etc/kube-flannel");
    let pod = tree!({
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        "serviceAccountName": NAME,
        // Whatever a pool's taints, its nodes need a network.
        "tolerations": [{ "operator": "Exists" }],
        "initContainers": [
            {
                "name": "plugin",
                "image": &settings.images.flannel_cni_plugin,
                "command": ["cp", "-f", "/flannel", "/opt/cni/bin/flannel"],
                "volumeMounts": [mount("plugins", "/opt/cni/bin")],
            },
            {
                "name": "network",
                "image": &settings.images.flannel,
                "command": ["/opt/bin/install-conf", "/etc/kube-flannel/cni-conf.json", "/etc/cni/net.d/10-flannel.conflist"],
                "volumeMounts": [mount("networks", "/etc/cni/net.d"), &config],
            },
        ],
        "containers": [{
            "name": NAME,
            "image": &settings.images.flannel,
            // The node's own address, since the default route may be on a public NIC.
            "command": ["/opt/bin/flanneld", "--ip-masq", "--kube-subnet-mgr", "--iface=$(NODE_IP)"],
            "env": [
                field("NODE_IP", "status.hostIP"),
                field("POD_NAME", "metadata.name"),
                field("POD_NAMESPACE", "metadata.namespace"),
            ],
            "resources": { "requests": { "cpu": "100m", "memory": "50Mi" } },
            "securityContext": { "capabilities": { "add": ["NET_ADMIN", "NET_RAW"] } },
            "volumeMounts": [mount("run", "/run/flannel"), mount("lock", "/run/xtables.lock"), config],
        }],
        "volumes": [
            { "name": "config", "configMap": { "name": NAME } },
            host("plugins", "/opt/cni/bin", "DirectoryOrCreate"),
            host("networks", "/etc/cni/net.d", "DirectoryOrCreate"),
            host("run", "/run/flannel", "DirectoryOrCreate"),
            host("lock", "/run/xtables.lock", "FileOrCreate"),
        ],
    });
    let labels = tree!({ "app": NAME });
    let spec = tree!({
        "selector": { "matchLabels": &labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
    });
    object("apps/v1", "DaemonSet", Some(NAMESPACE), tree!({ "spec": spec }))
}
