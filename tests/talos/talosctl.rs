//! Real `talosctl` as validator, generator and client.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::{CONTROL_1, Fixture, KUBERNETES};
use crate::simulator::{Configuration, Event};
use crate::support::{eventually, repository};

const VERSIONS: [&str; 6] = ["v1.7.7", "v1.8.4", "v1.9.6", "v1.10.7", "v1.11.5", "v1.12.6"];
const WORKER_1: &str = "demo-workers-1";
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

/// Every way in which our configuration differs from talosctl's on purpose.
fn machine_facts(cluster: &Fixture, name: &str, version: &str) -> Vec<Value> {
    let net = &cluster.talos.network;
    let world = cluster.talos.world();
    let (address, machine) = world.machines.iter().find(|(_, it)| it.name == name).unwrap();
    let dhcp = cluster.document["defaults"]["addressing"] == "reserved";
    let mut interface = json!({ "deviceSelector": { "hardwareAddr": machine.mac }, "dhcp": dhcp });
    if !dhcp {
        interface["addresses"] = json!([format!("{address}/24")]);
        interface["routes"] = json!([{ "network": "0.0.0.0/0", "gateway": format!("{net}.1") }]);
    }
    let mut facts = Vec::new();
    if name == CONTROL_1 {
        interface["vip"] = json!({ "ip": format!("{net}.10") });
        facts.push(
            json!({ "cluster": { "etcd": { "advertisedSubnets": [format!("{net}.0/24")] } } }),
        );
    }
    facts.push(json!({ "machine": {
        "network": { "interfaces": [interface], "nameservers": [format!("{net}.1")] },
        "kubelet": { "nodeIP": { "validSubnets": [format!("{net}.0/24")] } },
        "nodeLabels": world.nodes[name]["metadata"]["labels"],
    }}));
    facts.push(if version.starts_with("v1.12.") {
        json!({ "apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "off", "hostname": name })
    } else {
        json!({ "machine": { "network": { "hostname": name } } })
    });
    facts
}

/// Checks what `name` received against talosctl's work, given these further flags and patches.
fn judge(cluster: &Fixture, name: &str, version: &str, flags: &str, patches: &[Value]) {
    let ours = cluster.configuration(name);
    cluster.project.write("ours.yaml", &ours.text);
    talosctl(cluster, "validate --strict --mode metal --config ours.yaml");
    talosctl(cluster, "validate --strict --mode cloud --config ours.yaml");

    let role = if name == CONTROL_1 { "controlplane" } else { "worker" };
    let endpoint = format!("https://{}.10:6443", cluster.talos.network);
    let generate = format!(
        "gen config demo {endpoint} --with-secrets secrets.yaml --talos-version {version} \
         --kubernetes-version {KUBERNETES} --install-image {INSTALLER}:{version} \
         --output-types {role} --output theirs.yaml --force {flags}"
    );
    talosctl(cluster, generate.trim_end());
    let mut line = "machineconfig patch theirs.yaml --output theirs.yaml".to_owned();
    for (n, patch) in machine_facts(cluster, name, version).iter().chain(patches).enumerate() {
        cluster.project.write(&format!("patch-{n}"), patch.to_string());
        line += &format!(" --patch @patch-{n}");
    }
    talosctl(cluster, &line);
    let theirs = Configuration::parse(&cluster.project.read("theirs.yaml")).unwrap();
    let [ours, theirs] = [ours, theirs].map(|it| format!("{:#}", json!(it.documents)));
    let difference = similar::TextDiff::from_lines(&theirs, &ours).unified_diff().to_string();
    assert!(difference.is_empty(), "{name} on {version}, from talosctl's to ours:\n{difference}");
}

fn with_talosctls_secrets(version: &str) -> Fixture {
    let mut cluster = Fixture::new(version, 1, 1);
    cluster.document["flavour"]["settings"]["installer"] = json!(INSTALLER);
    talosctl(&cluster, "gen secrets --force --output-file secrets.yaml");
    cluster
}

#[test]
#[ignore = "needs talosctl"]
fn plain_configurations_are_valid_and_equal_talosctls_for_every_version() {
    for version in VERSIONS {
        let cluster = with_talosctls_secrets(version);
        cluster.apply();
        judge(&cluster, CONTROL_1, version, "", &[]);
        judge(&cluster, WORKER_1, version, "", &[]);
    }
}

#[test]
#[ignore = "needs talosctl"]
fn dhcp_a_schematic_and_the_iso_examples_patches_give_what_talosctl_gives() {
    let example =
        fs::read_to_string(repository("examples/talos-proxmox-iso/cluster.yaml")).unwrap();
    let example: Value = serde_saphyr::from_str(&example).unwrap();
    let (settings, pool) =
        (&example["flavour"]["settings"], &example["pools"]["storage"]["settings"]);
    let (schematic, urls) = ("ab".repeat(32), json!(["https://cni.example/cni.yaml"]));
    for version in [VERSIONS[0], VERSIONS[5]] {
        let mut cluster = with_talosctls_secrets(version);
        cluster.document["flavour"]["settings"] = json!({
            "kubernetes": KUBERNETES,
            "schematic": schematic,
            "cni": { "urls": urls },
            "kubeprism": false,
            "patches": settings["patches"],
            "control-plane-patches": settings["control-plane-patches"],
        });
        cluster.document["defaults"]["addressing"] = json!("reserved");
        cluster.document["pools"]["control"]["first-mac"] = json!("02:00:00:00:00:11");
        cluster.document["pools"]["workers"]["first-mac"] = json!("02:00:00:00:00:21");
        cluster.document["pools"]["workers"]["settings"] = pool.clone();
        cluster.apply();

        let image = format!("factory.talos.dev/nocloud-installer/{schematic}:{version}");
        let chosen = json!({
            "machine": { "install": { "image": image }, "features": { "kubePrism": { "enabled": false } } },
            "cluster": { "network": { "cni": { "name": "custom", "urls": urls } } },
        });
        let patches =
            |own: &Value| [chosen.clone(), settings["patches"][0].clone(), own[0].clone()];
        judge(&cluster, CONTROL_1, version, "", &patches(&settings["control-plane-patches"]));
        judge(&cluster, WORKER_1, version, "", &patches(&pool["patches"]));
    }
}

fn patches_for_all() -> Vec<Value> {
    let rule = |port: u16, subnet: &str| {
        json!({
            "apiVersion": "v1alpha1", "kind": "NetworkRuleConfig", "name": "rule",
            "portSelector": { "ports": [port], "protocol": "tcp" },
            "ingress": [{ "subnet": subnet }],
        })
    };
    let extension = |content: &str, variable: &str| {
        json!({
            "apiVersion": "v1alpha1", "kind": "ExtensionServiceConfig", "name": "service",
            "configFiles": [{ "mountPath": "/etc/a", "content": content }],
            "environment": [variable],
        })
    };
    let second_nic = |vlan: Value| json!({ "machine": { "network": { "interfaces": [{ "interface": "eth1", "vlans": [vlan] }] } } });
    let vlan = |address: &str| json!({ "vlanId": 7, "addresses": [address], "routes": [] });
    let log = |key: &str, value: &str| json!({ "apiVersion": "v1alpha1", "kind": "KmsgLogConfig", "name": "log", key: value });
    vec![
        json!({ "machine": {
            "install": { "disk": "" },
            "certSANs": ["more.example"],
            "sysctls": { "vm.swappiness": "1", "vm.max_map_count": "262144" },
            "features": { "diskQuotaSupport": false },
            "env": { "no_proxy": "a: \"b\"\n--- é" },
        }}),
        json!({ "machine": { "sysctls": { "vm.swappiness": { "$patch": "delete" } } } }),
        second_nic(vlan("198.51.100.1/24")),
        second_nic(vlan("203.0.113.1/24")),
        rule(80, "192.0.2.0/24"),
        rule(443, "198.51.100.0/24"),
        extension("one", "A=1"),
        extension("two", "B=2"),
        log("url", "tcp://192.0.2.1:514"),
        log("$patch", "delete"),
    ]
}

fn patches_for_control_planes() -> Vec<Value> {
    let plugin =
        |name: &str, configuration: Value| json!({ "name": name, "configuration": configuration });
    let server = |section: Value| json!({ "cluster": { "apiServer": section } });
    vec![
        server(json!({
            "admissionControl": [
                plugin("PodSecurity", json!({ "exemptions": { "namespaces": ["storage"] } })),
                plugin("EventRateLimit", json!({ "limits": [] })),
            ],
            "auditPolicy": { "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{ "level": "None" }] },
        })),
        server(json!({ "admissionControl": [{ "name": "EventRateLimit", "$patch": "delete" }] })),
    ]
}

#[test]
#[ignore = "needs talosctl"]
fn settings_and_patches_give_what_talosctl_gives_for_every_version() {
    let manifest = "apiVersion: v1\nkind: Namespace\nmetadata: {name: extra}\n";
    let luks = json!({ "provider": "luks2", "keys": [{ "nodeID": {}, "slot": 0 }] });
    let for_pool = json!({ "machine": { "certSANs": ["pool.example"] } });
    let common = json!({
        "machine": { "systemDiskEncryption": { "state": luks, "ephemeral": luks } },
        "cluster": { "network": {
            "cni": { "name": "none" },
            "podSubnets": ["10.32.0.0/12", "fd40:10:32::/56"],
            "serviceSubnets": ["10.200.0.0/22", "fd40:10:200::/112"],
        }},
    });
    let dual_stack =
        json!({ "machine": { "kubelet": { "nodeIP": { "validSubnets": ["::/0"] } } } });
    let control_plane = json!({ "cluster": {
        "proxy": { "disabled": true },
        "allowSchedulingOnControlPlanes": true,
        "inlineManifests": [{ "name": "extra", "contents": manifest }],
    }});
    let taints = json!([{ "key": "gpu", "value": "yes", "effect": "NoSchedule" }]);
    let worker =
        json!({ "machine": { "kubelet": { "extraConfig": { "registerWithTaints": taints } } } });

    for version in VERSIONS {
        let mut cluster = with_talosctls_secrets(version);
        cluster.document["flavour"]["settings"] = json!({
            "kubernetes": KUBERNETES,
            "installer": INSTALLER,
            "disk-encryption": true,
            "cni": "none",
            "kube-proxy": false,
            "schedule-on-control-planes": true,
            "dns-domain": "demo.internal",
            "extra-sans": ["api.example"],
            "inline-manifests": { "extra": manifest },
            "patches": patches_for_all(),
            "control-plane-patches": patches_for_control_planes(),
        });
        cluster.document["pod-ranges"] = common["cluster"]["network"]["podSubnets"].clone();
        cluster.document["service-ranges"] = common["cluster"]["network"]["serviceSubnets"].clone();
        cluster.document["defaults"]["disk"] = json!({ "size": "20GiB", "bus": "virtio" });
        let pool = &mut cluster.document["pools"]["workers"];
        pool["settings"] = json!({ "patches": [for_pool] });
        (pool["labels"], pool["taints"]) =
            (json!({ "tier": "gpu" }), json!(["gpu=yes:NoSchedule"]));
        cluster.apply();

        let flags =
            "--install-disk /dev/vda --dns-domain demo.internal --additional-sans api.example";
        let patches = |role: &Value, last: Vec<Value>| {
            [vec![common.clone(), dual_stack.clone(), role.clone()], patches_for_all(), last]
                .concat()
        };
        judge(
            &cluster,
            CONTROL_1,
            version,
            flags,
            &patches(&control_plane, patches_for_control_planes()),
        );
        judge(&cluster, WORKER_1, version, flags, &patches(&worker, vec![for_pool.clone()]));
    }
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
    judge(&cluster, CONTROL_1, "v1.12.6", "", &[]);
    judge(&cluster, WORKER_1, "v1.12.6", "", &[]);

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
    assert!(
        talosctl(&cluster, &on(11, "read /proc/sys/kernel/random/boot_id")).starts_with("boot ")
    );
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
