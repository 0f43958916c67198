//! The scripts at work, with stubs for the system's programs.

use poolwright_sdk::linux::outside::BALANCER;
use poolwright_sdk::linux::testing::{Rehearsal, on_ipv6, unit, with_every_role};
use tempfile::TempDir;

use super::*;

pub const PROGRESS: &str = "/etc/poolwright/kubeadm-progress";
pub const CONTAINERD: &str = "/etc/containerd/config.toml";
const KUBEADM: &str = r#"case $1 in
    version) echo v1.34.3 ;;
    config) echo registry.k8s.io/pause:3.10.1 ;;
    *) test ! -e /run/fail ;;
esac"#;

pub fn machine() -> (TempDir, Rehearsal) {
    let folder = TempDir::new().unwrap();
    let machine = Rehearsal::new(folder.path());
    for program in ["swapoff", "modprobe", "sysctl", "dpkg", "apt-mark", "curl", "ip"] {
        machine.stub(program, "");
    }
    machine.stub("systemctl", "case $* in *MainPID*) echo 0 ;; *LoadState*) echo loaded ;; esac");
    machine
        .stub("containerd", "echo containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20");
    machine.stub("kubeadm", KUBEADM);
    machine.stub("kubelet", "echo Kubernetes v1.34.3");
    machine.stub("kubectl", "echo Client Version: v1.34.3");
    (folder, machine)
}

fn unit_of(role: &str, name: &str) -> Unit {
    unit(&recipe(&sample(json!({ "cni": "none" })), role), name).clone()
}

#[test]
fn swap_modules_and_forwarding_are_written_down_for_the_next_boot() {
    let (_folder, machine) = machine();
    machine.stub("apt-get", "");
    machine.sh("rm bin/containerd").unwrap();
    machine.write("/etc/fstab", "LABEL=root / ext4 defaults 0 1\n/swap.img\tnone\tswap\tsw 0 0\n");
    for _ in 0..2 {
        machine.run(&unit_of(WORKER, "system").steps[1]).unwrap();
    }
    assert_eq!(
        machine.read("/etc/fstab"),
        "LABEL=root / ext4 defaults 0 1\n# /swap.img\tnone\tswap\tsw 0 0\n"
    );
    assert_eq!(machine.read("/etc/modules-load.d/poolwright.conf"), "overlay\nbr_netfilter\n");
    assert!(machine.read("/etc/sysctl.d/90-poolwright.conf").contains("net.ipv4.ip_forward = 1\n"));
    assert!(
        machine
            .read("/calls")
            .contains("--no-install-recommends ca-certificates containerd conntrack iptables\n")
    );
}

#[test]
fn a_failing_package_install_ends_after_three_attempts_and_fails_the_step() {
    let (_folder, machine) = machine();
    machine.stub("apt-get", "exit 100");
    let report = machine.run(&unit_of(WORKER, "system").steps[1]).unwrap_err();
    assert!(report.contains("could not install ca-certificates conntrack"), "{report}");
    assert_eq!(machine.read("/calls").matches(" install ").count(), 3);
}

#[test]
fn packages_are_exact_held_and_signed_by_their_own_key() {
    let (_folder, machine) = machine();
    machine.stub("apt-get", "");
    machine.stub("curl", "echo -----BEGIN PGP PUBLIC KEY BLOCK-----");
    machine.stub(
        "dpkg-query",
        r#"case $3 in kubectl) echo installed 1.34.3-1.1 ;; *) echo installed 1.34.30-1.1 ;; esac"#,
    );
    machine.run(&unit_of(WORKER, "kubernetes").steps[0]).unwrap();
    let calls = machine.read("/calls");
    assert!(calls.contains(" kubeadm=1.34.3-* kubelet=1.34.3-*\n"), "{calls}");
    assert!(calls.ends_with("apt-mark hold kubeadm kubelet kubectl\n"), "{calls}");
    assert_eq!(
        machine.read("/etc/apt/sources.list.d/kubernetes.list"),
        "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] https://pkgs.k8s.io/core:/stable:/v1.34/deb/ /\n"
    );
}

#[test]
fn another_installed_version_is_named_and_refused() {
    let (_folder, machine) = machine();
    machine.stub("kubelet", "echo Kubernetes v1.33.4");
    let report = machine.run(&unit_of(WORKER, "kubernetes").steps[2]).unwrap_err();
    assert_eq!(report, "kubelet is v1.33.4, but the cluster file asks for v1.34.3\n");
}

#[test]
fn containerds_configuration_is_patched_once_and_keeps_the_rest() {
    let configurations = [
        "",
        "disabled_plugins = [\"cri\"]\n",
        "version = 2\n[plugins]\n  [plugins.\"io.containerd.grpc.v1.cri\"]\n    sandbox_image = \"own/pause:1\"\n    \
         [plugins.\"io.containerd.grpc.v1.cri\".cni]\n      bin_dir = \"/usr/lib/cni\"\n",
        "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]\n  runtime_type = 'own'\n\
         [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options] # ours\n  SystemdCgroup = false\n  \
         BinaryName = 'crun'\n[debug]\n  level = 'info'\n",
    ];
    let configure = &unit_of(WORKER, "kubernetes").steps[1];
    let patched = configurations.map(|configuration| {
        let (_folder, machine) = machine();
        machine.write(
            CONTAINERD,
            &configuration
                .replace("/usr/lib/", &format!("{}/", machine.path("/usr/lib").display())),
        );
        for _ in 0..2 {
            machine.run(configure).unwrap();
        }
        assert_eq!(machine.read("/calls").matches("systemctl restart containerd").count(), 1);
        machine.read(CONTAINERD)
    });
    insta::assert_snapshot!(patched.join("---\n"));
}

#[test]
fn only_an_unfinished_init_is_ever_reset() {
    let (_folder, machine) = machine();
    let initialise = unit_of(CONTROL_PLANE, "initialise");
    let (init, undo) = (initialise.steps.last().unwrap(), &initialise.clean_up[0]);
    let count = |call| machine.read("/calls").matches(call).count();

    machine.write("/run/fail", "");
    machine.run(init).unwrap_err();
    std::fs::remove_file(machine.path("/run/fail")).unwrap();
    for step in [undo, init, undo, init] {
        machine.run(step).unwrap();
    }
    assert_eq!((count("kubeadm init"), count("kubeadm reset")), (2, 1));
    machine.run(&unit_of(CONTROL_PLANE, "join").clean_up[0]).unwrap_err();
    assert_eq!(count("kubeadm reset"), 1);
}

#[test]
fn a_restore_that_was_cut_short_never_ends_in_an_empty_cluster() {
    let (_folder, machine) = machine();
    let initialise = unit_of(CONTROL_PLANE, "initialise");
    let (init, undo) = (initialise.steps.last().unwrap(), &initialise.clean_up[0]);
    machine.write(PROGRESS, "restored\n");
    machine.write("/run/fail", "");
    machine.run(init).unwrap_err();
    machine.run(undo).unwrap();
    assert!(machine.run(init).unwrap_err().contains("run `engine restore` again"));
    assert_eq!(machine.read("/calls").lines().count(), 1);
}

#[test]
fn a_node_that_somebody_else_made_is_left_alone() {
    let (_folder, machine) = machine();
    machine.write("/etc/kubernetes/kubelet.conf", "");
    let (initialise, join) = (unit_of(CONTROL_PLANE, "initialise"), unit_of(CONTROL_PLANE, "join"));
    machine.run(&initialise.clean_up[0]).unwrap();
    let reset = &unit_of(CONTROL_PLANE, "reset").steps[0];
    for step in [initialise.steps.last().unwrap(), &join.steps[1], &join.clean_up[0], reset] {
        assert!(machine.run(step).unwrap_err().contains("did not set up"));
    }
    assert_eq!(machine.read("/calls"), "");
}

/// As etcd's gateway prints it: a voter, a member that never started at the first control plane's
/// address, and a learner.
const MEMBERS: &str = r#"case $* in *member/list) printf %s '{"header":{"cluster_id":"9","member_id":"2"},"members":[
{"ID":"18446744073709551615","name":"demo-control-2","peerURLs":["https://[fd00::12]:2380"],"clientURLs":["x"]},
{"ID":"7", "peerURLs":["https://192.168.0.11:2380"]},
{"ID":"8","name":"demo-control-11","peerURLs":["https://192.168.0.21:2380"],"isLearner":true}]}' ;; esac"#;

#[test]
fn a_half_joined_member_is_removed_before_its_machine_is_reset() {
    let (_folder, machine) = machine();
    machine.stub("curl", MEMBERS);
    machine.write(PROGRESS, "joining\n");
    for half in ["crt", "key"] {
        machine.write(&format!("/etc/kubernetes/pki/etcd/healthcheck-client.{half}"), "PEM");
    }
    machine.run(&unit_of(CONTROL_PLANE, "join").clean_up[0]).unwrap();
    let calls = machine.read("/calls");
    let [_list, remove, reset, ..] = Vec::from_iter(calls.lines())[..] else { panic!("{calls}") };
    assert!(remove.contains(r#"-d {"ID":"7"}"#) && remove.ends_with("member/remove"), "{remove}");
    assert!(reset.starts_with("kubeadm reset"), "{reset}");
    assert_eq!(machine.read(PROGRESS), "none\n");
}

#[test]
fn every_voter_is_observed_and_no_learner() {
    let (_folder, machine) = machine();
    machine.stub("curl", MEMBERS);
    let observe = &unit_of(CONTROL_PLANE, "observe").steps[0];
    assert_eq!(machine.run(observe).unwrap(), "demo-control-2\n192.168.0.11\n");
    machine.stub("curl", "echo '[+]ping ok'; echo '[-]etcd failed'; exit 22");
    assert_eq!(machine.run(observe).unwrap_err(), "the API server is not ready: [-]etcd failed\n");
    machine.run(&unit_of(CONTROL_PLANE, "remove").steps[0]).unwrap_err();
}

#[test]
fn etcd_is_dialled_on_the_loopback_address_of_its_own_family() {
    let (_folder, machine) = machine();
    machine.stub("curl", MEMBERS);
    machine.write("/etc/kubernetes/admin.conf", "");
    for (recipe, url) in [
        (recipe(&sample(json!({})), CONTROL_PLANE), "https://127.0.0.1:2379"),
        (on_ipv6::<Kubeadm>(sample(json!({})), CONTROL_PLANE), "https://[::1]:2379"),
    ] {
        for name in ["observe", "leave", "remove"] {
            machine.write("/calls", "");
            machine.run(unit(&recipe, name).steps.last().unwrap()).unwrap();
            let calls = machine.read("/calls");
            assert!(calls.contains(url), "{name}: {calls}");
            assert_eq!(calls.matches(":2379").count(), calls.matches(url).count(), "{calls}");
        }
    }
}

#[test]
fn kube_vip_gets_the_interfaces_name_of_each_boot() {
    let (_folder, machine) = machine();
    let manifest = "/etc/kubernetes/manifests/kube-vip.yaml";
    let recipe = recipe(&sample(json!({})), CONTROL_PLANE);
    machine.stub("ip", "echo 2: ens18 inet");
    machine.run_unit(unit(&recipe, "interface")).unwrap();
    machine.before_start("kubelet").unwrap();
    assert!(!machine.path(manifest).exists());
    machine.run_unit(unit(&recipe, "kube-vip")).unwrap();
    let first = machine.read(manifest);
    assert_eq!(first.matches("ens18").count(), 1);

    // The address comes only at the second look.
    machine.stub("ip", "[ $5 = 192.168.0.11 -a -e /run/up ] && echo 2: eth0 inet; : >/run/up");
    machine.before_start("kubelet").unwrap();
    assert_eq!(machine.read(manifest), first.replace("ens18", "eth0"));

    machine.stub("ip", "");
    let report = machine.before_start("kubelet").unwrap_err();
    assert_eq!(report, "no interface has the address 192.168.0.11\n");
    assert_eq!(machine.read(manifest), first.replace("ens18", "eth0"));
    assert_eq!(unit(&recipe, "interface").mode, Mode::Converge(Impact::Live));
    assert!(!machine.read("/calls").contains("restart"));
}

#[test]
fn every_machine_first_keeps_its_host_keys_and_restarts_nothing_for_it() {
    let cluster = with_every_role(VERSION, json!({}));
    for pool in &cluster.pools {
        let (_folder, machine) = machine();
        let first = &recipe(&cluster, &pool.role).units[0];
        machine.run_unit(first).unwrap();
        let written = machine.read("/etc/cloud/cloud.cfg.d/99-poolwright-host-keys.cfg");
        assert_eq!(written, "ssh_deletekeys: false\n");
        assert_eq!((first.moment, first.mode), (Moment::Prepare, Mode::Converge(Impact::Live)));
        assert_eq!(machine.read("/calls"), "");
    }
}

#[test]
fn making_join_material_prints_only_the_ca_hash() {
    let (_folder, machine) = machine();
    let hash = format!("sha256:{}", "ab".repeat(32));
    machine.write("/etc/kubernetes/admin.conf", "");
    machine.stub(
        "kubeadm",
        &format!("echo kubeadm join --token planted --discovery-token-ca-cert-hash {hash}"),
    );
    assert_eq!(machine.run(&unit_of(CONTROL_PLANE, "join").steps[0]).unwrap(), hash + "\n");
    assert_eq!(std::fs::read_dir(machine.path("/run")).unwrap().count(), 0);
}

#[test]
fn haproxy_is_reloaded_only_for_a_valid_change_and_not_installed_twice() {
    let (_folder, machine) = machine();
    machine.stub("haproxy", "test ! -e /run/fail");
    let mut cluster = with_every_role(VERSION, json!({}));
    let run = |cluster: &Cluster| {
        let mut units = recipe(cluster, BALANCER).units;
        units.retain(|unit| unit.moment == Moment::Prepare);
        units.iter().try_for_each(|unit| machine.run_unit(unit).map(drop))
    };
    run(&cluster).and(run(&cluster)).unwrap();
    cluster.pools[0].size = 5;
    machine.write("/run/fail", "");
    run(&cluster).unwrap_err();
    assert_eq!(machine.read("/etc/haproxy/haproxy.cfg").matches("  server ").count(), 3);
    assert_eq!(machine.read("/calls").matches("reload-or-restart haproxy").count(), 1);
}
