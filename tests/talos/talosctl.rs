//! Real `talosctl` as a client of the simulated API.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::fixture::{CONTROL_1, Fixture, WORKER_1};
use crate::simulator::Event;
use crate::support::eventually;

const INSTALLER: &str = "mirror.example/installer";

/// `line` is split at spaces. Both outputs are returned together.
fn try_talosctl(cluster: &Fixture, line: &str) -> Result<String, String> {
    let mut command = Command::new("timeout");
    command.args(["60", "talosctl"]).args(line.split(' '));
    let output = command
        .current_dir(cluster.project.path(""))
        .env("TALOSCONFIG", "talosconfig")
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn talosctl(cluster: &Fixture, line: &str) -> String {
    try_talosctl(cluster, line).unwrap_or_else(|output| panic!("talosctl {line}: {output}"))
}

#[test]
#[ignore = "needs talosctl"]
fn talosctl_accepts_generated_secrets_and_drives_the_simulator_with_our_talosconfig() {
    let mut cluster = Fixture::new("v1.12.6", 3, 5);
    cluster.generate_secrets();
    cluster.document["flavour"]["settings"]["installer"] = json!(INSTALLER);
    cluster.apply();
    cluster.project.write("control.yaml", cluster.configuration(CONTROL_1).text);
    talosctl(
        &cluster,
        "gen secrets --force --from-controlplane-config control.yaml -o secrets.yaml",
    );
    talosctl(&cluster, "validate --strict --mode cloud --config control.yaml");

    cluster.project.write("talosconfig", cluster.engine("talosconfig").stdout);
    let net = &cluster.talos.network;
    // The simulator does not forward calls, so each goes straight to its machine.
    let on = |host: u8, line: &str| format!("-e {net}.{host} -n {net}.{host} {line}");
    let server = |output: String| output.split_once("Server:").unwrap().1.to_owned();
    assert!(server(talosctl(&cluster, &format!("-n {net}.11 version"))).contains("v1.12.6"));
    assert!(server(talosctl(&cluster, &on(25, "version"))).contains("v1.12.6"));
    assert!(talosctl(&cluster, &on(11, "etcd members")).contains("demo-control-3"));
    let etcd = talosctl(&cluster, &on(12, "service etcd"));
    assert!(["Running", "OK", "simulated"].iter().all(|word| etcd.contains(word)), "{etcd}");
    let boot = talosctl(&cluster, &on(11, "read /proc/sys/kernel/random/boot_id"));
    assert!(cluster.talos.world().machines.values().any(|it| it.boot.to_string() == boot.trim()));
    assert!(talosctl(&cluster, &on(11, "kubeconfig -")).contains("client-key-data"));
    // The simulated snapshot is no database, which talosctl notices only after saving it.
    try_talosctl(&cluster, &on(11, "etcd snapshot snapshot")).unwrap_err();
    assert_eq!(
        fs::read(cluster.project.path("snapshot")).unwrap(),
        cluster.talos.world().last_snapshot
    );

    assert!(try_talosctl(&cluster, &on(11, "bootstrap")).unwrap_err().contains("AlreadyExists"));
    let anonymous = format!("apply-config --insecure -n {net}.11 -f control.yaml");
    try_talosctl(&cluster, &anonymous).unwrap_err();
    talosctl(&cluster, &on(11, "apply-config -f control.yaml"));
    talosctl(&cluster, &on(11, "apply-config --mode staged -f control.yaml"));
    assert!(cluster.talos.world().machines.values().any(|machine| machine.staged.is_some()));

    // Our own talosconfig is not the only one that the authority can sign.
    let endpoint = format!("https://{net}.10:6443");
    talosctl(
        &cluster,
        &format!(
            "gen config demo {endpoint} --with-secrets secrets.yaml -t talosconfig -o talosconfig -f"
        ),
    );
    let pods = talosctl(&cluster, &on(11, "containers --kubernetes"));
    let mut words = pods.split_whitespace();
    let pod = words.find(|word| word.contains(":kube-scheduler:")).expect(&pods);
    assert!(pods.contains("CONTAINER_RUNNING") && pods.contains("1001"), "{pods}");
    let mut world = cluster.talos.world();
    let runtime = &mut world.machines.values_mut().next().unwrap().runtime;
    runtime.containers.get_mut("kube-scheduler").unwrap().last_words = Some("one\ntwo\n".into());
    runtime.logs.insert("etcd".into(), "three\nfour\n".into());
    drop(world);
    let log = |line: &str| talosctl(&cluster, &on(11, &format!("logs --tail 1 {line}")));
    assert_eq!(log(&format!("--kubernetes {pod}")), format!("{net}.11: two\n"));
    assert_eq!(log("etcd"), format!("{net}.11: four\n"));
    let mounts = talosctl(&cluster, &on(11, "mounts"));
    assert!(["/dev/sda6", "50.00%", "/var"].iter().all(|word| mounts.contains(word)), "{mounts}");
    talosctl(&cluster, &on(23, "service kubelet restart"));
    assert_eq!(cluster.who(Event::KubeletRestarted), ["demo-workers-3"]);

    cluster.talos.world().events.clear();
    talosctl(&cluster, &on(21, "upgrade --image installer:v1.12.7 --preserve --wait=false"));
    talosctl(&cluster, &on(13, "etcd leave"));
    let id = *cluster.talos.world().members.keys().last().unwrap();
    talosctl(&cluster, &on(11, &format!("etcd remove-member {id:x}")));
    talosctl(&cluster, &on(22, "reset --graceful=false --wait=false"));
    eventually("the upgrade", 30, || cluster.who(Event::Upgraded) == [WORKER_1]);
    assert_eq!(cluster.members(), [CONTROL_1]);
    assert_eq!(cluster.who(Event::PoweredOff), ["demo-workers-2"]);

    let wipe = "reset --graceful=false --reboot --system-labels-to-wipe=EPHEMERAL --wait=false";
    talosctl(&cluster, &on(11, wipe));
    eventually("the wipe", 30, || cluster.who(Event::Wiped) == [CONTROL_1]);
}
