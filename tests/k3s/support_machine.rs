//! Two servers that share real MariaDB, behind real HAProxy.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::lab::{eventually, succeed};
use crate::stand_in::{MIRROR, NEXT_VERSION};

const AWKWARD: &str =
    "it's \"$(touch /pwned)\" `touch /pwned` \\n ${HOME} %s\n\tzwölf: 十二 # end\n";
const CONFIG: &str = "cat /etc/rancher/k3s/config.yaml";

#[test]
#[ignore = "needs root and the kube lab"]
fn a_cluster_on_mariadb_is_built_changed_and_upgraded() {
    let settings = json!({
        "datastore": "support",
        "release-mirror": MIRROR,
        "disable": ["traefik"],
        "server-config": { "etcd-s3-folder": AWKWARD },
    });
    let mut cluster = Cluster::new("k3s-support", 2, settings);
    cluster.add_database();
    cluster.site.write("secret", AWKWARD);
    succeed(
        Command::new("ssh-keygen")
            .args(["-qN", "", "-t", "ed25519", "-f"])
            .arg(cluster.site.path("key")),
    );
    let key = std::fs::read_to_string(cluster.site.path("key.pub")).unwrap();
    let document = &mut cluster.document;
    document["secrets"] = json!({ "awkward": { "file": "./secret" } });
    document["ssh"] = json!({ "authorized-keys": [key.trim()] });
    let pools = &mut document["pools"];
    pools["front"]["settings"] = json!({ "ingress": { "http": 30080, "https": 30443 } });
    pools["agent"]["taints"] = json!(["first=yes:NoSchedule"]);
    pools["agent"]["files"] = json!([
        { "path": "/opt/it's a $(file)", "content": AWKWARD },
        { "path": "/opt/secret", "mode": "0600", "secret": "awkward" },
    ]);
    let record = ["sh", "-c", "printf %s \"$1\" >/opt/argument", "sh", AWKWARD];
    pools["agent"]["commands"] = json!([{ "run": record, "when": "after-join" }]);

    let output = cluster.apply("create");
    assert!(output.contains("holds the only copy"), "{output}");
    awkward_values_arrive_unchanged(&cluster);
    secrets_stay_where_they_belong(&cluster, &output);
    the_balancer_forwards_ingress_to_the_agent(&cluster);
    cluster.take_starts();

    let has_key = format!("grep -rlF '{}' /home | wc -l", key.split(' ').nth(1).unwrap());
    assert_eq!(cluster.sh("agent-1", &has_key), "1\n");
    let haproxy = "systemctl show -P MainPID haproxy";
    let master = cluster.sh("front-1", haproxy);
    cluster.document["ssh"] = json!({});
    cluster.document["pools"]["agent"]["taints"] = json!(["second=yes:NoSchedule"]);
    cluster.document["pools"]["agent"]["size"] = json!(2);
    cluster.apply("grow, change a taint and revoke a key");
    assert!(cluster.take_starts().is_none_or(|starts| starts == ["k-agent-2"]));
    assert_eq!(cluster.sh("agent-1", &has_key), "0\n");
    assert_eq!(cluster.node("server-1", "agent-1")["spec"]["taints"][0]["key"], "second");
    assert!(cluster.sh("front-1", "cat /etc/haproxy/haproxy.cfg").contains("10.77.0.22:30443"));
    assert_eq!(cluster.sh("front-1", haproxy), master, "HAProxy was restarted");

    cluster.document["flavour"]["settings"]["disable"] = json!(["traefik", "metrics-server"]);
    cluster.apply("change a setting of the servers");
    assert!(cluster.take_starts().is_none_or(|starts| starts == ["k-server-1", "k-server-2"]));

    cluster.site.stage("rebuild an agent under its old name");
    let password = "cat /etc/rancher/node/password";
    let old = cluster.sh("agent-1", password);
    cluster.engine(&["replace", "k-agent-1", "--yes"]);
    assert_ne!(cluster.sh("agent-1", password), old);

    // There is one real binary at most.
    if cluster.take_starts().is_some() {
        cluster.document["flavour"]["version"] = json!(NEXT_VERSION);
        cluster.apply("upgrade");
        let starts = cluster.take_starts().unwrap();
        assert_eq!(starts, ["k-server-1", "k-server-2", "k-agent-1", "k-agent-2"]);
        cluster.last_snapshot("gunzip | grep 'INSERT INTO `kine`'");
    }
}

fn awkward_values_arrive_unchanged(cluster: &Cluster) {
    for file in ["/opt/it*", "/opt/secret", "/opt/argument"] {
        assert_eq!(cluster.sh("agent-1", &format!("cat {file}")), AWKWARD, "{file}");
    }
    let config: Value = serde_saphyr::from_str(&cluster.sh("server-2", CONFIG)).unwrap();
    assert_eq!(config["etcd-s3-folder"], AWKWARD);
    assert_eq!(config["tls-san"], json!(["10.77.0.10"]));
    for machine in ["agent-1", "server-2"] {
        cluster.sh(machine, "test ! -e /pwned");
    }
}

fn secrets_stay_where_they_belong(cluster: &Cluster, output: &str) {
    let config: Value = serde_saphyr::from_str(&cluster.sh("server-1", CONFIG)).unwrap();
    let login = config["datastore-endpoint"].as_str().unwrap();
    let password = login.split([':', '@']).nth(2).unwrap().to_owned();
    let client = "mariadb -u kubernetes -h 10.77.0.30 kubernetes -Ne 'SHOW TABLES'";
    assert_eq!(cluster.sh("server-2", &format!("MYSQL_PWD={password} {client}")), "kine\n");
    assert!(!cluster.site.lab.try_sh("k-server-2", client).status.success());

    let token = |machine, file| {
        let token = cluster.sh(machine, &format!("cat /etc/rancher/k3s/{file}"));
        token.trim().rsplit(':').next().unwrap().to_owned()
    };
    let (server_token, agent_token) = (token("server-1", "token"), token("agent-1", "token"));
    assert_eq!(agent_token, token("server-2", "agent-token"));
    let holders = |machine, secret: &str, folders: &str| {
        let files =
            format!("grep -rlsF {secret} {folders} /var/log /var/lib/poolwright /home /tmp /root");
        cluster.sh(machine, &format!("{files}; journalctl -o cat | grep -F {secret}; true"))
    };
    for secret in [&password, &server_token] {
        assert_eq!(holders("agent-1", secret, "/etc /var/lib/rancher"), "");
    }
    for secret in [&password, &server_token, &agent_token] {
        assert_eq!(holders("server-2", secret, "") + &holders("db-1", secret, "/etc"), "");
        assert!(!output.contains(secret));
    }
}

fn the_balancer_forwards_ingress_to_the_agent(cluster: &Cluster) {
    for (front, back) in [(80, 30080), (443, 30443)] {
        cluster.sh(
            "agent-1",
            &format!("systemd-run -q socat TCP-LISTEN:{back},fork 'SYSTEM:echo {back}'"),
        );
        let ask = format!("timeout 5 socat -u TCP:10.77.0.10:{front} -; true");
        eventually("the ingress", 20, || {
            (cluster.sh("db-1", &ask) == format!("{back}\n")).then_some(())
        });
    }
}
