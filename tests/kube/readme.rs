//! The README's cluster file, on bare machines: real cloud-init, apt, image pulls and flannel.

use crate::lab::{Kind, NEWER, OLDER, eventually};
use crate::site::Site;

pub const CONTROL: [&str; 3] = ["demo-control-1", "demo-control-2", "demo-control-3"];
pub const WORKER: &str = "demo-workers-1";
pub const NODES: [&str; 4] = [CONTROL[0], CONTROL[1], CONTROL[2], WORKER];
pub const VIP: &str = "192.168.0.200";

impl Site {
    /// A site of bare machines and the README's file, with the lab's image and one worker.
    pub fn with_readme_file(name: &str) -> Self {
        let site = Self::start(name);
        site.lab.use_kind(Kind::Bare);
        let file = include_str!("../../README.md").split_once("```yaml\n").unwrap().1;
        site.write("cluster.yaml", file.split_once("```").unwrap().0);
        site.edit("cluster.yaml", "ubuntu-24.04", "debian-12");
        site.edit("cluster.yaml", "workers: { size: 5,", "workers: { size: 1,");
        site
    }
}

#[test]
#[ignore = "needs root and the kube lab"]
fn the_readmes_file_goes_from_bare_machines_to_a_cluster_that_outlives_power_cuts() {
    let site = Site::with_readme_file("readme");
    site.stage("run");
    site.converge();
    site.fetch_kubeconfig();
    assert_eq!(site.kubectl("config view -o jsonpath={..server}"), format!("https://{VIP}:6443"));
    site.assert_nodes(&NODES, NEWER);
    site.assert_fetched_from(&["deb.debian.org", "ghcr.io", "pkgs.k8s.io", "registry.k8s.io"]);
    assert_eq!(site.lab.sh(WORKER, "apt-mark showhold"), "kubeadm\nkubectl\nkubelet\n");

    site.stage("pods on two nodes");
    site.assert_pods_reach_each_other("first", CONTROL[0], WORKER);
    the_address_moves_when_its_holder_loses_power(&site);
    every_machine_survives_a_reboot(&site);
}

#[test]
#[ignore = "needs root and the kube lab"]
fn the_readmes_cluster_is_upgraded_through_packages() {
    let site = Site::with_readme_file("package-upgrade");
    let nodes = [CONTROL[0], WORKER];
    site.edit("cluster.yaml", NEWER, OLDER);
    site.edit("cluster.yaml", "control-plane, size: 3,", "control-plane, size: 1,");
    site.stage("run");
    site.converge();
    site.fetch_kubeconfig();
    site.assert_nodes(&nodes, OLDER);

    site.stage("upgrade");
    site.edit("cluster.yaml", OLDER, NEWER);
    site.converge();
    site.stage("upgraded");
    site.assert_nodes(&nodes, NEWER);
    assert!(site.kubectl("version").contains(&format!("Server Version: v{NEWER}")));
    for node in nodes {
        let packages = "dpkg-query -Wf '${db:Status-Want} ${Version}\n' kubeadm kubelet kubectl";
        assert_eq!(site.lab.sh(node, packages), format!("hold {NEWER}-1.1\n").repeat(3));
    }
    site.assert_pods_reach_each_other("upgraded", CONTROL[0], WORKER);
}

/// The running control planes that have the address, each with its interface.
fn holders(site: &Site) -> Vec<(&'static str, String)> {
    let interface = |machine| {
        let shown = site.lab.try_sh(machine, &format!("ip -brief address show to {VIP}")).stdout;
        Some((machine, String::from_utf8(shown).unwrap().split_once(['@', ' '])?.0.to_owned()))
    };
    CONTROL.into_iter().filter_map(interface).collect()
}

fn the_address_moves_when_its_holder_loses_power(site: &Site) {
    site.stage("power off the holder of the address");
    let [(first, _)] = holders(site)[..] else { panic!("holders: {:?}", holders(site)) };
    site.lab.power_off(first);
    eventually("another holder", 120, || (holders(site).len() == 1).then_some(()));
    eventually("a write", 120, || site.try_kubectl("annotate namespace default --overwrite a=b"));
    site.lab.power_on(first);
}

fn every_machine_survives_a_reboot(site: &Site) {
    site.stage("power off everything; the control planes' NICs come back under another name");
    let keep_the_kernels_name = "cloud-init status --wait; \
        echo 'network: { config: disabled }' >/etc/cloud/cloud.cfg.d/99-test.cfg && \
        sed -i /^Name=/d /etc/systemd/network/*cloud-init*.network";
    for machine in CONTROL {
        site.lab.sh(machine, keep_the_kernels_name);
    }
    for machine in CONTROL {
        site.lab.power_off(machine);
    }
    for machine in CONTROL {
        site.lab.power_on(machine);
    }
    site.restart_with_a_new_instance_id(WORKER);

    NODES.into_iter().for_each(|node| site.await_ready_since_boot(node, 240));
    assert_eq!(Vec::from_iter(holders(site).into_iter().map(|(_, name)| name)), ["ens18"]);
    site.assert_pods_reach_each_other("again", CONTROL[1], WORKER);
}
