//! An air-gapped cluster that grows, shrinks and is upgraded under a disruption budget.

use std::process::Command;

use crate::lab::{NETWORK, NEWER, OLDER, succeed};
use crate::site::Site;
use crate::watch;

const CONTROL: &str = "two-control-1";
const WORKERS: [&str; 3] = ["two-workers-1", "two-workers-2", "two-workers-3"];
const POD_PROCESS: &str = "sleep 424242";

/// A pod ends at once when it is told to, and is slow to become ready, so that a drain which
/// ignored the budget would leave none.
const WORKLOAD: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: { name: shop }
spec:
  replicas: 2
  selector: { matchLabels: { app: shop } }
  template:
    metadata: { labels: { app: shop } }
    spec:
      initContainers:
      - { name: slow, image: "localhost/busybox:lab", command: [sleep, "1"] }
      containers:
      - name: main
        image: localhost/busybox:lab
        command: [sh, -c, "trap exit TERM; sleep 424242 & wait"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: keep-shop-open }
spec: { minAvailable: 2, selector: { matchLabels: { app: shop } } }
"#;

#[test]
#[ignore = "needs root and the kube lab"]
fn an_air_gapped_cluster_grows_shrinks_and_is_upgraded_within_its_budget() {
    let site = Site::start("day-two");
    site.lab.preinstall(None);
    site.write("workload.yaml", WORKLOAD);
    site.write(
        "cluster.yaml",
        &format!(
            "
name: two
{}
networks: {{ lan: {NETWORK} }}
defaults: {{ storage: local-lvm, image: {{ template: debian-12 }} }}
pools:
  control: {{ role: control-plane, size: 1, addresses: 10.77.0.11-10.77.0.19 }}
  workers: {{ size: 1, drain-timeout: 2m, addresses: 10.77.0.21-10.77.0.29 }}
addons: [{{ name: shop, file: ./workload.yaml, timeout: 2m }}]
",
            release(&site, OLDER)
        ),
    );

    runs_that_are_killed_during_init_and_join_converge(&site);
    let pods = watch::fewest(POD_PROCESS);
    new_workers_join_with_fresh_tokens_and_touch_no_other(&site);
    a_budget_blocks_a_drain_until_it_has_room(&site);
    the_cluster_is_upgraded(&site);
    assert_eq!(pods.end(), 1, "the budget's last pod always ran");
    a_backup_is_restored_onto_the_same_control_plane(&site);
}

/// The cluster file's lines for a version whose binaries the engine uploads.
pub fn release(site: &Site, version: &str) -> String {
    let artefacts = ["kubeadm", "kubelet", "kubectl"].map(|name| {
        let path = site.lab.program(version, name);
        let sum = succeed(Command::new("sha256sum").arg(&path));
        format!("\n  {name}: {{ path: '{}', sha256: '{}' }}", path.display(), &sum[..64])
    });
    format!(
        "flavour: {{ use: kubeadm, version: v{version}, settings: {{ install: binaries, cni: none }} }}\nartefacts:{}",
        artefacts.concat()
    )
}

fn runs_that_are_killed_during_init_and_join_converge(site: &Site) {
    site.stage("run, killed during kubeadm init");
    site.kill_run_when(CONTROL, "test -e /etc/kubernetes/pki/ca.crt && pgrep -f '^kubeadm init'");
    let authority = site.lab.sh(CONTROL, "cat /etc/kubernetes/pki/ca.crt");
    site.stage("run, killed during kubeadm join");
    site.kill_run_when(WORKERS[0], "pgrep -f '^kubeadm join'");
    // This time the command is lost too, so that the next run has to clean up.
    site.lab.power_off(WORKERS[0]);
    site.lab.power_on(WORKERS[0]);
    site.stage("run to the end");
    site.converge();
    site.fetch_kubeconfig();
    site.assert_nodes(&[CONTROL, WORKERS[0]], OLDER);
    assert_eq!(site.lab.sh(CONTROL, "cat /etc/kubernetes/pki/ca.crt"), authority);
}

fn new_workers_join_with_fresh_tokens_and_touch_no_other(site: &Site) {
    site.stage("grow");
    site.expire_join_material();
    let logins = || site.lab.sh(WORKERS[0], "journalctl -u ssh | grep -c 'Accepted.* poolwright'");
    let before = logins();
    site.edit("cluster.yaml", "workers: { size: 1,", "workers: { size: 3,");
    site.converge();
    site.assert_nodes(&[&[CONTROL], &WORKERS[..]].concat(), OLDER);
    assert_eq!(logins(), before);
}

fn a_budget_blocks_a_drain_until_it_has_room(site: &Site) {
    site.stage("shrink, blocked");
    site.edit(
        "cluster.yaml",
        "size: 3, drain-timeout: 2m",
        "size: 2, retired: [1], drain-timeout: 5s",
    );
    let output = site.expect(1, &["run", "cluster.yaml", "--yes"]);
    assert!(output.contains("default/shop-") && output.contains("keep-shop-open"), "{output}");
    assert!(site.lab.machines().contains(&WORKERS[0].to_owned()));

    site.stage("shrink");
    // The budget is an add-on's, so a run would undo a change by hand.
    site.edit("workload.yaml", "minAvailable: 2", "minAvailable: 1");
    site.edit("cluster.yaml", "drain-timeout: 5s", "drain-timeout: 2m");
    site.converge();
    let left = [CONTROL, WORKERS[1], WORKERS[2]];
    site.assert_nodes(&left, OLDER);
    assert_eq!(site.lab.machines(), left);
}

fn the_cluster_is_upgraded(site: &Site) {
    site.stage("upgrade");
    site.edit("cluster.yaml", &release(site, OLDER), &release(site, NEWER));
    site.converge();
    site.stage("upgraded");
    site.fetch_kubeconfig();
    site.assert_nodes(&[CONTROL, WORKERS[1], WORKERS[2]], NEWER);
    assert!(site.kubectl("version").contains(&format!("Server Version: v{NEWER}")));
}

fn a_backup_is_restored_onto_the_same_control_plane(site: &Site) {
    site.stage("restore");
    site.expect(0, &["backup", "two.backup"]);
    site.kubectl("create configmap after-the-backup");
    let boot = || site.lab.sh(CONTROL, "cat /proc/sys/kernel/random/boot_id");
    let before = boot();
    site.expect(0, &["restore", "two.backup", "--yes"]);
    site.expect(0, &["plan", "cluster.yaml", "--detailed-exitcode"]);
    assert_eq!(boot(), before);
    assert_eq!(site.kubectl("get configmaps -o name").trim(), "configmap/kube-root-ca.crt");
    site.run_pod("restored", WORKERS[1]);
}
