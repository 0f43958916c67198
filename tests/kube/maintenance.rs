//! Three control planes behind HAProxy, with a workload: reconfigured, examined, upgraded, rebooted,
//! lost and restored.

use std::fs;

use serde_json::Value;

use crate::day_two::release;
use crate::lab::{NETWORK, NEWER, OLDER, eventually, succeed};
use crate::site::Site;

const CONTROL: [&str; 3] = ["care-control-1", "care-control-2", "care-control-3"];
const WORKER: &str = "care-workers-1";
const NODES: [&str; 4] = [CONTROL[0], CONTROL[1], CONTROL[2], WORKER];

const WORKLOAD: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: { name: shop }
spec:
  selector: { matchLabels: { app: shop } }
  template:
    metadata: { labels: { app: shop } }
    spec:
      containers:
      - { name: main, image: "localhost/busybox:lab", command: [sh, -c, "trap exit TERM; sleep 9999 & wait"] }
"#;

/// The settings of the manual's examples, and some more.
const SETTINGS: &str = "
    extra-sans: [api.example.org]
    api-server-args:
      audit-policy-file: /etc/kubernetes/audit/policy.yaml
      audit-log-path: /var/log/kubernetes/audit.log
      oidc-issuer-url: https://login.example.org/realms/staff
      oidc-client-id: kubernetes
      oidc-username-claim: email
      oidc-groups-claim: groups
      oidc-groups-prefix: 'oidc:'
    api-server-volumes:
      - { path: /etc/kubernetes/audit }
      - { path: /var/log/kubernetes, writable: true }
    scheduler-args: { v: '1' }
    kubelet-config: { maxPods: 77 }
";
const POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{ level: Metadata, resources: [{ group: '', resources: [secrets] }] }]
";

#[test]
#[ignore = "needs root and the kube lab"]
fn three_control_planes_are_reconfigured_upgraded_and_rebooted() {
    let site = Site::start("maintenance");
    build(&site, OLDER, |_| {});
    a_short_lived_kubeconfig_works(&site);
    new_settings_take_effect(&site);
    a_bad_flag_stops_at_the_first_control_plane(&site);
    an_upgrade_loses_no_write(&site);
    a_rolling_reboot_loses_no_write(&site);
}

#[test]
#[ignore = "needs root and the kube lab"]
fn three_control_planes_are_examined_and_then_lost_and_restored() {
    let site = Site::start("restore");
    build(&site, NEWER, add_settings);
    assert_settings_hold(&site, "first");
    the_doctor_names_each_trouble(&site);
    all_control_planes_and_the_state_are_lost_and_restored(&site);
}

fn build(site: &Site, version: &str, edit: fn(&Site)) {
    site.stage("run");
    site.lab.preinstall(Some(version));
    site.write(
        "cluster.yaml",
        &format!(
            "
name: care
flavour:
  use: kubeadm
  version: v{version}
  settings:
    install: present
    cni: none
endpoint: {{ balancer: front }}
networks: {{ lan: {NETWORK} }}
defaults: {{ storage: local-lvm, image: {{ template: debian-12 }} }}
pools:
  front: {{ role: balancer, size: 1, addresses: 10.77.0.10-10.77.0.10 }}
  control: {{ role: control-plane, size: 3, addresses: 10.77.0.11-10.77.0.19 }}
  workers: {{ size: 1, addresses: 10.77.0.21-10.77.0.29 }}
"
        ),
    );
    edit(site);
    site.converge();
    site.fetch_kubeconfig();
    site.write("workload.yaml", WORKLOAD);
    site.kubectl(&format!("apply -f {}", site.path("workload.yaml").display()));
}

fn a_short_lived_kubeconfig_works(site: &Site) {
    site.write("brief", &succeed(&mut site.engine(&["kubeconfig", "--ttl", "10m"])));
    succeed(site.lab.kubectl(&site.path("brief")).args(["get", "nodes"]));
    let certificate = "sed -n 's/^ *client-certificate-data: //p' brief | tr -d '\"' | base64 -d";
    let lasts = |seconds: u32| {
        let line = format!("{certificate} | openssl x509 -noout -checkend {seconds}");
        site.command("sh").args(["-c", &line]).output().unwrap().status.success()
    };
    assert_eq!([lasts(60), lasts(610)], [true, false]);
}

fn add_settings(site: &Site) {
    site.write("policy.yaml", POLICY);
    site.edit("cluster.yaml", "cni: none\n", &format!("cni: none{SETTINGS}"));
    let files = "files: [{ path: /etc/kubernetes/audit/policy.yaml, source: ./policy.yaml }]";
    site.edit("cluster.yaml", "size: 3,", &format!("size: 3, {files},"));
}

fn new_settings_take_effect(site: &Site) {
    site.stage("a SAN, an audit policy, OIDC and more");
    let by_name = "--tls-server-name api.example.org get --raw /readyz";
    assert_eq!(site.try_kubectl(by_name), None);
    add_settings(site);
    let probe = site.start_probe("reconfigure");
    site.converge();
    assert_eq!(site.end_probe(probe), [""; 0]);

    assert_settings_hold(site, "first");
    assert_eq!(site.get(&format!("node/{WORKER}"))["status"]["capacity"]["pods"], "77");
    // From the image's /etc/default/kubelet.
    site.lab.sh(WORKER, "pgrep -f '^/usr/bin/kubelet .* --image-gc-high-threshold=100$'");
    for machine in CONTROL {
        site.lab.sh(machine, "pgrep -f '^kube-scheduler .*--v=1'");
    }
}

/// Each API server answers to the new name, and records the making of a Secret.
fn assert_settings_hold(site: &Site, secret: &str) {
    for (n, machine) in (11..).zip(CONTROL) {
        let server = format!("--server https://10.77.0.{n}:6443 --tls-server-name api.example.org");
        site.kubectl(&format!("{server} create secret generic {secret}-{n}"));
        let line = format!(r#"grep -F '"name":"{secret}-{n}"' /var/log/kubernetes/audit.log"#);
        eventually(&line, 10, || site.lab.try_sh(machine, &line).status.success().then_some(()));
    }
}

fn a_bad_flag_stops_at_the_first_control_plane(site: &Site) {
    site.stage("a bad flag");
    let processes = || CONTROL.map(|machine| site.lab.sh(machine, "pgrep -x kube-apiserver"));
    let before = processes();
    let bad = "api-server-args:\n      no-such-flag: 'true'";
    site.edit("cluster.yaml", "api-server-args:", bad);
    let probe = site.start_probe("bad-flag");
    let output = site.expect(1, &["run", "cluster.yaml", "--yes"]);
    assert!(output.contains("unknown flag: --no-such-flag"), "{output}");
    assert_eq!(before.iter().zip(processes()).filter(|(old, new)| *old == new).count(), 2);

    site.stage("take it back");
    site.edit("cluster.yaml", bad, "api-server-args:");
    site.converge();
    assert_eq!(site.end_probe(probe), [""; 0]);
    site.expect(0, &["doctor"]);
}

fn an_upgrade_loses_no_write(site: &Site) {
    site.stage("upgrade");
    site.edit("cluster.yaml", OLDER, NEWER);
    site.edit("cluster.yaml", "install: present", "install: binaries");
    let release = release(site, NEWER);
    let artefacts = release.split_once('\n').unwrap().1;
    site.edit("cluster.yaml", "\nendpoint:", &format!("\n{artefacts}\nendpoint:"));
    let probe = site.start_probe("upgrade");
    site.converge();
    assert_eq!(site.end_probe(probe), [""; 0]);
    site.assert_nodes(&NODES, NEWER);
    assert_settings_hold(site, "upgraded");
}

fn a_rolling_reboot_loses_no_write(site: &Site) {
    site.stage("reboot");
    let boots = || NODES.map(|node| site.lab.sh(node, "cat /proc/sys/kernel/random/boot_id"));
    let before = boots();
    let probe = site.start_probe("reboot");
    site.expect(0, &["reboot", "control", "workers", "--yes"]);
    assert_eq!(site.end_probe(probe), [""; 0]);
    assert!(before.iter().zip(boots()).all(|(old, new)| *old != new));
    site.assert_nodes(&NODES, NEWER);
}

fn the_doctor_names_each_trouble(site: &Site) {
    site.stage("doctor");
    site.lab.sh(WORKER, "systemctl stop kubelet");
    site.lab.power_off(CONTROL[2]);
    site.lab.sh(CONTROL[0], "mount -t tmpfs -o size=8M full /srv; ! cat /dev/zero >/srv/filler");
    site.expect(1, &["doctor"]);
    let report = site.engine(&["doctor", "--json"]).output().unwrap().stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    let trouble = |topic: &str, subject: &str| {
        let mut troubles = report["troubles"].as_array().unwrap().iter();
        let found = troubles.find(|found| found["topic"] == topic && found["subject"] == subject);
        found.unwrap_or_else(|| panic!("nothing on {topic} of {subject}: {report:#}"))
    };
    assert_eq!(trouble("services", WORKER)["problem"], "kubelet is stopped");
    trouble("access", CONTROL[2]);
    assert!(trouble("disks", CONTROL[0]).to_string().contains("/srv"));

    let mend = trouble("services", WORKER)["mend"].as_str().unwrap();
    succeed(site.command(env!("CARGO_BIN_EXE_engine")).args(mend.split(' ').skip(1)));
    site.lab.power_on(CONTROL[2]);
    site.lab.sh(CONTROL[0], "umount /srv");
    let is_well = || site.engine(&["doctor"]).output().unwrap().status.success().then_some(());
    eventually("the doctor to find nothing", 180, is_well);
}

fn all_control_planes_and_the_state_are_lost_and_restored(site: &Site) {
    site.stage("backup");
    site.kubectl("rollout status deployment/shop --timeout=120s");
    let identities = || {
        let objects = format!("deployment/shop secret/first-11 node/{WORKER}");
        site.kubectl(&format!("get {objects} -o jsonpath={{.items[*].metadata.uid}}"))
    };
    let workload = || site.lab.sh(WORKER, "pgrep -f '^sleep 9999'");
    let before = (identities(), workload());
    site.expect(0, &["backup", "care.backup"]);
    site.kubectl("create configmap after-the-backup");

    site.stage("delete the control planes, the state and its key");
    for machine in CONTROL {
        site.by_hand(machine, &[("POST", "/status/stop"), ("DELETE", "")]);
    }
    for folder in [".poolwright", "config"] {
        fs::remove_dir_all(site.path(folder)).unwrap();
    }

    site.stage("restore, killed while the first API server starts");
    let restore = ["restore", "care.backup", "--yes"];
    site.kill_when(&restore, CONTROL[0], "pgrep -x kube-apiserver");
    site.stage("restore again");
    site.expect(0, &restore);
    site.stage("restored");
    site.expect(0, &["plan", "cluster.yaml", "--detailed-exitcode"]);

    // kubectl still has the kubeconfig of the cluster's first day.
    assert_eq!((identities(), workload()), before);
    assert_eq!(site.kubectl("get configmap/after-the-backup --ignore-not-found"), "");
    site.assert_nodes(&NODES, NEWER);
    assert_eq!(site.etcd_members(CONTROL[0]), CONTROL);
    assert_settings_hold(site, "restored");
    site.run_pod("restored", WORKER);
    for workload in ["daemonset/kube-proxy", "deployment/coredns"] {
        let rollout = format!("-n kube-system rollout status {workload} --watch=false");
        eventually(workload, 120, || site.kubectl(&rollout).contains("successfully").then_some(()));
    }
}
