//! The manual's extension and small flavour on real machines. `tests/ci/kube` builds them.

use crate::lab::NEWER;
use crate::site::Site;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/plugins");
const NODES: [&str; 2] = ["own-control-1", "own-workers-1"];

fn file(flavour: &str) -> String {
    format!(
        "
name: own
flavour: {{ {flavour}, version: v{NEWER} }}
networks: {{ lan: {{ cidr: 10.77.0.0/24, gateway: 10.77.0.1, bridge: vmbr0 }} }}
defaults: {{ storage: local-lvm, image: {{ template: debian-12 }} }}
pools:
  control: {{ role: control-plane, size: 1, addresses: 10.77.0.11-10.77.0.19 }}
  workers: {{ size: 1, addresses: 10.77.0.21-10.77.0.29 }}
"
    )
}

#[test]
#[ignore = "needs root, the kube lab and jco"]
fn an_extension_in_javascript_adds_a_step_to_a_running_cluster() {
    let site = Site::start("extension");
    let plain = file("use: kubeadm, settings: { install: present, cni: none }");
    site.write("cluster.yaml", &plain);
    site.converge();
    let kubelets =
        || NODES.map(|node| site.lab.sh(node, "systemctl show --property MainPID kubelet"));
    let before = kubelets();

    site.stage("extend");
    let extension =
        format!("{{ use: {EXAMPLES}/motd/plugin.wasm, settings: {{ message: Hands off }} }}");
    site.write("cluster.yaml", &format!("{plain}extensions: [{extension}]"));
    site.converge();
    for node in NODES {
        assert_eq!(site.lab.sh(node, "cat /etc/motd"), format!("{node}: Hands off\n"));
    }
    assert_eq!(kubelets(), before);
    site.fetch_kubeconfig();
    site.assert_nodes(&NODES, NEWER);
}

#[test]
#[ignore = "needs root, the kube lab and Rust's wasm32-unknown-unknown target"]
fn the_small_flavour_builds_a_cluster_although_it_is_killed() {
    let site = Site::start("small-flavour");
    site.write("cluster.yaml", &file(&format!("use: {EXAMPLES}/small-flavour/plugin.wasm")));
    site.kill_run_when(NODES[0], "test -e /etc/kubernetes/pki/ca.crt");
    site.converge();
    site.fetch_kubeconfig();
    site.assert_nodes(&NODES, NEWER);
    site.run_pod("hello", NODES[1]);
}
