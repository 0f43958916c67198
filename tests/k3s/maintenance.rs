//! Certificates, changed settings, a late endpoint, reboots and `engine doctor`.

use serde_json::json;

use crate::cluster::Cluster;
use crate::stand_in::{self, MIRROR};

const ADMIN: &str = "/var/lib/rancher/k3s/server/tls/client-admin";
const KUBELET: &str = "/var/lib/rancher/k3s/agent/client-kubelet";

fn created(lab: &str, servers: u32) -> Cluster {
    let cluster = Cluster::new(lab, servers, json!({ "release-mirror": MIRROR }));
    cluster.apply("create");
    cluster.take_starts();
    cluster
}

#[test]
#[ignore = "needs root and the kube lab"]
fn certificates_are_renewed_on_demand_in_good_time_and_after_they_have_lapsed() {
    let cluster = created("k3s-certificates", 3);
    let servers = ["server-1", "server-2", "server-3"];
    let all = || {
        let files = servers.map(|server| (server, ADMIN)).into_iter().chain([("agent-1", KUBELET)]);
        Vec::from_iter(files.map(|(machine, file)| cluster.sh(machine, &format!("cat {file}.crt"))))
    };
    let (before, kubeconfig) = (all(), cluster.engine(&["kubeconfig"]));
    cluster.site.stage("renew");
    cluster.engine(&["renew", "--yes"]);
    assert!(before.iter().zip(all()).all(|(old, new)| *old != new));
    assert_ne!(cluster.engine(&["kubeconfig"]), kubeconfig);
    let Some(starts) = cluster.take_starts() else { return };
    assert_eq!(starts, ["k-server-1", "k-server-2", "k-server-3", "k-agent-1"]);

    for (stage, days, aged) in [("one is due", 5, &servers[1..2]), ("all have lapsed", 0, &servers)]
    {
        aged.iter().for_each(|server| age(&cluster, server, ADMIN, days));
        cluster.apply(stage);
        for server in aged {
            cluster.sh(server, &format!("openssl x509 -checkend 30000000 -in {ADMIN}.crt"));
        }
    }

    age(&cluster, "agent-1", KUBELET, 5);
    let report = cluster.expect(1, &["doctor", "k-agent-1"]);
    assert!(report.contains("within 30 days") && report.contains("engine renew"), "{report}");
}

fn age(cluster: &Cluster, machine: &str, file: &str, days_left: u32) {
    let url = format!("http://10.77.0.1:8080/stand-in/certificate/{days_left}");
    cluster.sh(machine, &format!("curl -fsS -m 10 {url} | tee {file}.key >{file}.crt"));
}

#[test]
#[ignore = "needs root and the kube lab"]
fn a_name_is_dropped_and_a_bad_flag_stops_at_the_first_server() {
    let settings = json!({ "release-mirror": MIRROR, "extra-sans": ["old.example"] });
    let mut cluster = Cluster::new("k3s-settings", 3, settings);
    cluster.apply("create");

    cluster.document["flavour"]["settings"]["extra-sans"] = json!(["new.example"]);
    cluster.apply("change a name");
    if let Some(world) = cluster.stand_in.world() {
        assert_eq!(Vec::from_iter(&world.objects.signed), ["10.77.0.10", "new.example"]);
    }
    let serving = cluster.api("server-1", "namespaces/kube-system/secrets/k3s-serving");
    let annotations = serving["metadata"]["annotations"].to_string();
    assert!(!annotations.contains("old.example") && !annotations.contains("static"), "{serving}");

    cluster.take_starts();
    let settings = &mut cluster.document["flavour"]["settings"];
    settings["server-config"] = json!({ "kube-apiserver-arg": ["no-such-flag=1"] });
    let output = cluster.try_apply("add a bad flag", 1);
    assert!(output.contains("unknown flag: --no-such-flag"), "{output}");
    // systemd's next try may read the restored settings before the step restarts k3s.
    if let Some(starts) = cluster.take_starts() {
        assert!(starts == ["k-server-1"] || starts == ["k-server-1"; 2], "{starts:?}");
    }
    for server in ["server-1", "server-2", "server-3"] {
        cluster
            .sh(server, "systemctl is-active k3s && ! grep no-such /etc/rancher/k3s/config.yaml");
    }

    cluster.document["flavour"]["settings"]["server-config"] = json!({});
    cluster.apply("take it back");
    cluster.engine(&["doctor"]);
}

#[test]
#[ignore = "needs root and the kube lab"]
fn a_cluster_is_given_an_endpoint_and_then_more_servers() {
    let mut cluster = created("k3s-endpoint", 1);
    cluster.add_balancer();
    cluster.apply("add a balancer");
    let dialled = cluster.sh("agent-1", "grep -rh ^server: /etc/rancher/k3s");
    assert_eq!(dialled, "server: \"https://10.77.0.10:6443\"\n");
    assert!(cluster.take_starts().is_none_or(|starts| starts == ["k-server-1", "k-agent-1"]));
    assert!(cluster.engine(&["kubeconfig"]).contains("https://10.77.0.10:6443"));

    cluster.document["pools"]["server"]["size"] = json!(3);
    cluster.apply("grow");
    cluster.assert_members(&[1, 2, 3]);
}

/// Installs version 1 of four packages, holds one, and makes version 2 of each all that apt offers.
const PUBLISH: &str = r#"set -e; mkdir /srv/packages; cd /srv/packages
for name in plain held kubelet containerd.io; do for version in 1 2; do
    mkdir -p $name/DEBIAN
    printf 'Package: %s\nVersion: %s.0\nArchitecture: all\nMaintainer: lab\nDescription: lab\n' \
        $name $version >$name/DEBIAN/control
    dpkg-deb -b $name $name-$version.deb
    { cat $name/DEBIAN/control; echo "Filename: ./$name-$version.deb"
      echo "Size: $(stat -c %s $name-$version.deb)"
      echo "SHA256: $(sha256sum <$name-$version.deb | cut -c-64)"; echo; } >>Packages
done; done
dpkg -i ./*-1.deb; apt-mark hold held
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/srv/packages ./' >/etc/apt/sources.list"#;

#[test]
#[ignore = "needs root and the kube lab"]
fn doctor_names_what_is_wrong_and_a_reboot_updates_all_but_the_held_packages() {
    let mut cluster = created("k3s-doctor", 1);
    cluster.engine(&["doctor"]);

    cluster.site.stage("doctor");
    cluster.sh("agent-1", "systemctl stop k3s-agent");
    cluster.sh("server-1", "echo 'debug: true' >>/etc/rancher/k3s/config.yaml");
    let report = cluster.expect(1, &["doctor"]);
    for said in ["k3s-agent is stopped", "/etc/rancher/k3s/config.yaml was edited"] {
        assert!(report.contains(said), "{report}");
    }
    for mend in [
        "ssh k-agent-1 --site site.yaml -- sudo systemctl restart k3s-agent",
        "run --reapply k-server-1",
    ] {
        assert!(report.contains(&format!("engine {mend}")), "{report}");
    }
    cluster.engine(&["ssh", "k-agent-1", "--", "sudo", "systemctl", "restart", "k3s-agent"]);
    cluster.engine(&["run", "--reapply", "k-server-1", "--yes"]);
    assert!(cluster.take_starts().is_none_or(|starts| starts == ["k-agent-1", "k-server-1"]));
    cluster.engine(&["doctor"]);

    cluster.site.stage("update and reboot");
    cluster.sh("agent-1", PUBLISH);
    cluster.engine(&["reboot", "agent", "--update-packages", "--yes"]);
    assert_eq!(
        cluster.sh("agent-1", "dpkg-query -W containerd.io held kubelet plain"),
        "containerd.io\t1.0\nheld\t1.0\nkubelet\t1.0\nplain\t2.0\n"
    );
    assert!(cluster.take_starts().is_none_or(|starts| starts == ["k-agent-1"]));
    cluster.assert_settled();

    // The old release's checksum was left in the file.
    let installed = stand_in::binary(&stand_in::version());
    cluster.document["flavour"]["settings"]["sha256"] =
        json!(poolwright_model::text::sha256(installed));
    cluster.document["flavour"]["version"] = json!(stand_in::NEXT_VERSION);
    if !stand_in::is_real() {
        assert!(cluster.try_apply("upgrade to the wrong binary", 1).contains("has the SHA-256"));
        assert_ne!(cluster.node("server-1", "server-1")["spec"]["unschedulable"], true);
        assert_eq!(cluster.take_starts().unwrap(), [""; 0]);
    }
}
