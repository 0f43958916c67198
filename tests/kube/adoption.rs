//! A cluster that was made by hand with kubeadm, behind a balancer that stays its owner's.

use std::fs;
use std::time::Duration;

use crate::day_two::release;
use crate::lab::{NEWER, OLDER, eventually};
use crate::site::Site;

const CONTROL: [&str; 3] = ["k8s-master-01", "k8s-master-02", "k8s-master-03"];
const NODES: [&str; 5] = [CONTROL[0], CONTROL[1], CONTROL[2], "k8s-node-01", "k8s-node-02"];

const BALANCER: &str = "
defaults
  mode tcp
  timeout connect 2s
  timeout client 1h
  timeout server 1h
  option redispatch 1
listen api
  bind :6443
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s fall 2 rise 1
  server a 10.77.0.11:6443
  server b 10.77.0.12:6443
  server c 10.77.0.13:6443
";

#[test]
#[ignore = "needs root and the kube lab"]
fn a_cluster_made_by_hand_is_adopted_maintained_and_released() {
    let site = Site::start("adoption");
    build_by_hand(&site);
    differences_are_refused_with_the_value_to_write(&site);
    no_pod_notices_the_adoption(&site);
    it_grows_and_is_upgraded_with_its_flags(&site);
    a_control_plane_is_replaced(&site);
    it_is_got_back_without_its_state_and_then_released(&site);
}

fn build_by_hand(site: &Site) {
    site.stage("kubeadm by hand");
    let lab = &site.lab;
    lab.preinstall(Some(OLDER));
    for (name, host) in
        [("k8s-lb", 10), (NODES[0], 11), (NODES[1], 12), (NODES[2], 13), (NODES[3], 21)]
    {
        site.make_by_hand(name, host);
        lab.sh(name, "echo 1 >/proc/sys/net/ipv4/ip_forward; systemctl enable kubelet");
    }
    lab.sh(
        "k8s-lb",
        &format!("echo '{BALANCER}' >/etc/haproxy/haproxy.cfg; systemctl start haproxy"),
    );
    let configuration = format!(
        "{{ apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v{OLDER},
           controlPlaneEndpoint: \"10.77.0.10:6443\", networking: {{ podSubnet: 10.244.0.0/16, serviceSubnet: 10.100.0.0/16 }},
           apiServer: {{ certSANs: [api.example.org], extraArgs: [{{ name: service-node-port-range, value: 20000-22767 }}] }} }}"
    );
    let key = format!("--certificate-key {}", "ab".repeat(32));
    let init = format!(
        "kubeadm init --config /root/kubeadm.yaml; kubeadm init phase upload-certs --upload-certs {key}"
    );
    lab.sh(
        CONTROL[0],
        &format!("set -e; printf -- '---\\n%s\\n' '{configuration}' >/root/kubeadm.yaml; {init}"),
    );
    let join = lab.sh(CONTROL[0], "kubeadm token create --print-join-command");
    for node in &NODES[1..4] {
        let role =
            if CONTROL.contains(node) { format!("--control-plane {key}") } else { String::new() };
        lab.sh(node, &format!("{} {role}", join.trim()));
    }
    for node in CONTROL {
        lab.sh(node, "sed -i 's/^    - kube-apiserver$/&\\n    - --event-ttl=2h/' /etc/kubernetes/manifests/kube-apiserver.yaml");
        let is_back =
            "pgrep -f '^kube-apiserver --event-ttl' && curl -fsk https://127.0.0.1:6443/readyz";
        eventually("the edited API server", 180, || {
            lab.try_sh(node, is_back).status.success().then_some(())
        });
    }
    site.write("kubeconfig", &lab.sh(CONTROL[0], "cat /etc/kubernetes/admin.conf"));
    let create = "create deployment shop --image=localhost/busybox:lab -- sleep 9999";
    eventually("a workload", 60, || site.try_kubectl(create));
    eventually("every pod", 240, || {
        site.try_kubectl("wait pods -A --all --for=condition=Ready --timeout=5s")
    });
}

fn differences_are_refused_with_the_value_to_write(site: &Site) {
    site.stage("import");
    site.import("kubeadm", OLDER);
    let file = fs::read_to_string(site.path("cluster.yaml")).unwrap();
    site.expect(2, &["plan", "--detailed-exitcode"]);
    site.edit(
        "cluster.yaml",
        "size: 3\n    adopt: [311, 312, 313]",
        "size: 2\n    adopt: [311, 312]",
    );
    site.adopt(1, &["etcd has a member `k8s-master-03` that is not listed"]);
    site.write("cluster.yaml", &file);
    site.adopt(1, &["write `service-ranges: [10.100.0.0/16]`"]);
    site.edit("cluster.yaml", "10.96.0.0/12", "10.100.0.0/16");
    site.adopt(
        1,
        &[
            "write `install: binaries`",
            r#"`extra-sans: ["api.example.org"]`"#,
            r#"{ event-ttl: "2h" }"#,
            "20000-22767",
        ],
    );
    let flags = "api-server-args: { event-ttl: 2h, service-node-port-range: 20000-22767 }";
    let kubelet =
        "kubelet-args: { eviction-hard: memory.available<50Mi, image-gc-high-threshold: '100' }";
    let settings = ["install: present", "extra-sans: [api.example.org]", flags, kubelet];
    let settings = format!("  settings:\n    {}\n", settings.join("\n    "));
    site.edit("cluster.yaml", "  settings:\n", &settings);
    for node in &NODES[..4] {
        site.lab.sh(
            node,
            "test ! -e /etc/poolwright && test $(wc -l <~owner/.ssh/authorized_keys) = 1",
        );
    }
}

fn no_pod_notices_the_adoption(site: &Site) {
    site.stage("adopt");
    let processes = || {
        NODES[..4].iter().map(|node| {
            site.lab.sh(node, "pidof kubelet containerd; ctr -n k8s.io tasks ls | sort")
        })
    };
    let before = Vec::from_iter(processes());
    let probe = site.start_probe("adopt");
    site.adopt(0, &["is adopted"]);
    site.expect(0, &["plan", "--detailed-exitcode"]);
    site.expect(0, &["doctor"]);
    // Long enough for a kubelet to act on a manifest that has changed.
    std::thread::sleep(Duration::from_secs(25));
    assert_eq!(site.end_probe(probe), [""; 0]);
    assert_eq!(Vec::from_iter(processes()), before);
    site.fetch_kubeconfig();
}

#[track_caller]
fn assert_flags(site: &Site) {
    for node in CONTROL {
        let line = site.lab.sh(node, "pgrep -a kube-apiserver");
        assert!(
            ["--event-ttl=2h", "--service-node-port-range=20000-22767"]
                .iter()
                .all(|flag| line.contains(flag)),
            "{line}"
        );
    }
}

fn it_grows_and_is_upgraded_with_its_flags(site: &Site) {
    site.stage("grow");
    site.edit("cluster.yaml", "size: 1", "size: 2");
    site.edit("cluster.yaml", "[\"10.77.0.21\"]", "10.77.0.21-10.77.0.29");
    site.edit(
        "cluster.yaml",
        "user: \"owner\"",
        "user: owner, authorized-keys-file: users-key.pub",
    );
    site.converge();
    site.assert_nodes(&NODES, OLDER);

    site.stage("upgrade");
    site.edit("cluster.yaml", OLDER, NEWER);
    site.edit("cluster.yaml", "install: present", "install: binaries");
    let release = release(site, NEWER);
    site.edit(
        "cluster.yaml",
        "\nendpoint:",
        &format!("\n{}\nendpoint:", release.split_once('\n').unwrap().1),
    );
    let probe = site.start_probe("upgrade");
    site.converge();
    assert_eq!(site.end_probe(probe), [""; 0]);
    site.assert_nodes(&NODES, NEWER);
    assert_flags(site);
}

fn a_control_plane_is_replaced(site: &Site) {
    site.stage("replace the first control plane");
    site.expect(0, &["replace", CONTROL[0], "--yes"]);
    site.expect(0, &["plan", "--detailed-exitcode"]);
    site.lab.sh(CONTROL[0], "test ! -e /root/kubeadm.yaml");
    assert_eq!(site.etcd_members(CONTROL[0]), CONTROL);
    assert_flags(site);
}

fn it_is_got_back_without_its_state_and_then_released(site: &Site) {
    site.stage("lose the state and its key");
    for folder in [".poolwright", "config"] {
        fs::remove_dir_all(site.path(folder)).unwrap();
    }
    site.adopt(0, &["is adopted"]);
    site.converge();

    site.stage("release");
    let keys =
        || NODES.map(|node| site.lab.sh(node, "cat ~owner/.ssh/authorized_keys").lines().count());
    let before = keys();
    site.expect(0, &["release", "--yes"]);
    assert_eq!(keys(), before.map(|count| count - 1));
    assert!(site.expect(0, &["status"]).contains("there is no cluster"));
    site.assert_nodes(&NODES, NEWER);
    site.run_pod("after", NODES[3]);
}
