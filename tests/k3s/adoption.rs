//! A cluster with its settings in its units, as k3s's installer leaves them.

use serde_json::json;

use crate::cluster::Cluster;
use crate::lab::eventually;
use crate::stand_in::{self, MIRROR, NEXT_VERSION};

const TOKEN: &str = "planted-0e77c1";

/// `variables` are lines, and `flags` are words.
fn install(cluster: &Cluster, machine: &str, variables: &str, flags: &str) {
    let (service, role) =
        if machine.starts_with("server") { ("k3s", "server") } else { ("k3s-agent", "agent") };
    let flags = String::from_iter(flags.split_whitespace().map(|word| format!("\t'{word}' \\\n")));
    let unit = format!("/etc/systemd/system/{service}.service");
    let line = format!(
        "set -e; curl -fsS -o /usr/local/bin/k3s {MIRROR}/{}/k3s; chmod +x /usr/local/bin/k3s; mkdir -p /etc/rancher/k3s
cat >{unit}.env <<'END'\nK3S_TOKEN='{TOKEN}'\n{variables}\nEND
cat >{unit} <<'END'
[Service]\nType=notify\nEnvironmentFile=-/etc/default/%N\nEnvironmentFile=-{unit}.env\nKillMode=process\nRestart=always
ExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/local/bin/k3s \\\n    {role} \\\n{flags}
[Install]\nWantedBy=multi-user.target
END
systemctl enable --now {service}",
        stand_in::version()
    );
    cluster.sh(machine, &line);
}

#[test]
#[ignore = "needs root and the kube lab"]
fn a_cluster_from_the_installer_is_adopted_maintained_and_released() {
    let cluster = Cluster::new("k3s-adoption", 1, json!({}));
    let site = &cluster.site;
    for (name, host) in
        [("k-server-1", 11), ("k-server-2", 12), ("k-server-3", 13), ("k-agent-1", 21)]
    {
        site.make_by_hand(name, host);
    }
    let flags = "--disable traefik --tls-san 10.77.0.11 --cluster-cidr=10.52.0.0/16 --kube-apiserver-arg audit-log-maxage=30";
    let url = "K3S_URL=\"https://10.77.0.11:6443\"";
    install(&cluster, "server-1", "", &format!("--cluster-init {flags}"));
    install(&cluster, "server-2", url, flags);
    install(&cluster, "server-3", url, flags);
    install(&cluster, "agent-1", url, "--node-taint spare=yes:NoSchedule");
    eventually("four nodes", 30, || {
        (cluster.node("server-1", "agent-1")["code"] != 404).then_some(())
    });
    cluster.take_starts();

    site.stage("import and adopt");
    site.import("k3s", &stand_in::version());
    site.adopt(
        1,
        &[
            "write `pod-ranges: [10.52.0.0/16]`",
            r#"write `disable: ["traefik"]`"#,
            r#"{ kube-apiserver-arg: ["audit-log-maxage=30"] }"#,
            "`--node-taint spare=yes:NoSchedule`",
        ],
    );
    site.edit("cluster.yaml", "10.42.0.0", "10.52.0.0");
    let settings = format!(
        "release-mirror: {MIRROR}\n    disable: [traefik]\n    server-config: {{ kube-apiserver-arg: [audit-log-maxage=30] }}"
    );
    site.edit("cluster.yaml", "  settings:\n", &format!("  settings:\n    {settings}\n"));
    site.edit("cluster.yaml", "size: 1", "size: 1\n    taints: ['spare=yes:NoSchedule']");
    site.adopt(0, &["is adopted"]);
    cluster.assert_settled();
    assert_eq!(cluster.take_starts().unwrap_or_default(), [""; 0]);
    assert_eq!(cluster.engine(&["output", "server-token"]).trim(), TOKEN);
    assert!(!site.log().contains(TOKEN));

    site.stage("grow, upgrade, renew and replace");
    let unit =
        || cluster.sh("server-2", "cat /etc/systemd/system/k3s.service; ls /etc/rancher/k3s");
    let before = unit();
    site.edit("cluster.yaml", "size: 1", "size: 2");
    site.edit("cluster.yaml", "[\"10.77.0.21\"]", "10.77.0.21-10.77.0.29");
    cluster.engine(&["run", "--yes"]);
    if !stand_in::is_real() {
        site.edit("cluster.yaml", &stand_in::version(), NEXT_VERSION);
        cluster.engine(&["run", "--yes"]);
        assert_eq!(
            cluster.node("server-1", "agent-1")["status"]["nodeInfo"]["kubeletVersion"],
            NEXT_VERSION
        );
    }
    cluster.engine(&["renew", "--yes"]);
    cluster.expect(1, &["replace", "k-server-1", "--yes"]);
    cluster.engine(&["replace", "k-server-3", "--yes"]);
    cluster.assert_members(&[1, 2, 3]);
    assert!(
        cluster.sh("server-3", "cat /etc/rancher/k3s/config.yaml").contains("audit-log-maxage=30")
    );
    assert_eq!(unit(), before);
    cluster.assert_settled();

    cluster.engine(&["release", "--yes"]);
    assert_eq!(cluster.sh("server-2", "cat ~owner/.ssh/authorized_keys").lines().count(), 1);
}
