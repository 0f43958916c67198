//! Talos's own library, at each supported version, as validator, generator and patcher.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::fixture::{CONTROL_1, Fixture, WORKER_1, minor};
use crate::simulator::Configuration;

const INSTALLER: &str = "mirror.example/installer";

fn versions() -> impl Iterator<Item = &'static str> {
    include_str!("judge/versions").lines().map(|line| line.split(' ').next().unwrap())
}

/// The configuration as the library of that version understood it, or its objection.
fn ask(version: &str, mut request: Value) -> Result<Vec<Value>, String> {
    let judges = std::env::var("POOLWRIGHT_TALOS_JUDGES").expect("run tests/ci/talos");
    let mut judge = Command::new(format!("{judges}/{version}/judge"));
    let mut judge =
        judge.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    request["Talos"] = json!(version);
    judge.stdin.take().unwrap().write_all(request.to_string().as_bytes()).unwrap();
    let output = judge.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let mut documents =
        Configuration::parse(str::from_utf8(&output.stdout).unwrap()).unwrap().documents;
    documents.sort_by_key(|it| (it["kind"].to_string(), it["name"].to_string()));
    Ok(documents)
}

fn accepted(version: &str, configuration: &Configuration) -> Vec<Value> {
    let request =
        json!({ "Configuration": configuration.text, "Kubernetes": configuration.kubernetes() });
    ask(version, request).unwrap_or_else(|why| panic!("Talos {version} refuses ours: {why}"))
}

fn document(kind: &str, mut keys: Value) -> String {
    (keys["apiVersion"], keys["kind"]) = (json!("v1alpha1"), json!(kind));
    keys.to_string()
}

/// Every way in which our configuration differs from the library's on purpose. Without `lists`, a
/// patch has given those that give way to one.
fn machine_facts(cluster: &Fixture, name: &str, defaults: u32, lists: bool) -> Vec<String> {
    let (net, world) = (&cluster.talos.network, cluster.talos.world());
    let (address, machine) = world.machines.iter().find(|(_, it)| it.name == name).unwrap();
    let mut interface = json!({
        "deviceSelector": { "hardwareAddr": machine.mac, "physical": true },
        "dhcp": false,
        "addresses": [format!("{address}/24")],
        "routes": [{ "network": "0.0.0.0/0", "gateway": format!("{net}.1") }],
    });
    let (subnets, server) = (lists.then(|| [format!("{net}.0/24")]), format!("{net}.1"));
    let mut facts = Vec::new();
    if name == CONTROL_1 {
        interface["vip"] = json!({ "ip": format!("{net}.10") });
        facts.push(json!({ "cluster": { "etcd": { "advertisedSubnets": subnets } } }).to_string());
    }
    let machine = |section: Value| json!({ "machine": section }).to_string();
    facts.push(machine(json!({ "network": { "interfaces": [interface] } })));
    let (labels, node_ip) =
        (&world.nodes[name]["metadata"]["labels"], json!({ "validSubnets": subnets }));
    if defaults >= 14 {
        facts.push(document("KubeNodeConfig", json!({ "labels": labels, "nodeIP": node_ip })));
        facts.push(document(
            "ResolverConfig",
            json!({ "nameservers": lists.then(|| [json!({ "address": server })]) }),
        ));
    } else {
        let network = json!({ "nameservers": lists.then_some([server]) });
        facts.push(machine(
            json!({ "network": network, "kubelet": { "nodeIP": node_ip }, "nodeLabels": labels }),
        ));
    }
    facts.push(match defaults {
        12.. => document("HostnameConfig", json!({ "auto": "off", "hostname": name })),
        _ => machine(json!({ "network": { "hostname": name } })),
    });
    facts
}

/// Checks what `name` runs against what the library makes with these defaults and patches.
fn judge(cluster: &Fixture, name: &str, defaults: &str, lists: bool, patches: Vec<String>) {
    let (version, ours) =
        (cluster.document["flavour"]["version"].as_str().unwrap(), cluster.configuration(name));
    let request = json!({
        "Defaults": defaults,
        "Kubernetes": ours.kubernetes(),
        "Role": if name == CONTROL_1 { "controlplane" } else { "worker" },
        "Endpoint": format!("https://{}.10:6443", cluster.talos.network),
        "Installer": format!("{INSTALLER}:{version}"),
        "Secrets": cluster.project.path("secrets.yaml"),
        "Patches": ([machine_facts(cluster, name, minor(defaults), lists), patches].concat()),
    });
    let theirs = ask(version, request)
        .unwrap_or_else(|why| panic!("Talos {version} refuses its own: {why}"));
    let [ours, theirs] = [accepted(version, &ours), theirs].map(|it| format!("{:#}", json!(it)));
    let difference = similar::TextDiff::from_lines(&theirs, &ours).unified_diff().to_string();
    assert!(
        difference.is_empty(),
        "{name} on {version}, from the library's to ours:\n{difference}"
    );
}

fn fixture(version: &str) -> Fixture {
    let mut cluster = Fixture::new(version, 1, 1);
    cluster.document["flavour"]["settings"]["installer"] = json!(INSTALLER);
    static SECRETS: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let output = Command::new("talosctl").args(["gen", "secrets", "-o", "-"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    });
    cluster.project.write("secrets.yaml", &*SECRETS);
    cluster
}

/// Each by the version of Talos that the machine ran at the time.
fn assert_all_received_are_accepted(cluster: &Fixture) {
    let received = std::mem::take(&mut cluster.talos.world().received);
    assert!(!received.is_empty());
    for (version, configuration) in &received {
        accepted(version, configuration);
    }
}

#[test]
#[ignore = "needs Talos's library"]
fn a_new_cluster_has_the_librarys_configuration_and_keeps_its_defaults_through_an_upgrade() {
    for (version, next) in versions().zip(versions().skip(1).map(Some).chain([None])) {
        let mut cluster = fixture(version);
        for now in [version].into_iter().chain(next) {
            cluster.set_version(now);
            cluster.apply();
            judge(&cluster, CONTROL_1, version, true, Vec::new());
            judge(&cluster, WORKER_1, version, true, Vec::new());
            assert_all_received_are_accepted(&cluster);
        }
    }
}

#[test]
#[ignore = "needs Talos's library"]
fn patches_from_files_give_what_the_librarys_patcher_gives() {
    for version in versions() {
        let mut cluster = fixture(version);
        let mut patches = Vec::new();
        for section in include_str!("patches.txt").split("\n=== ").skip(1) {
            let (head, text) = section.split_once('\n').unwrap();
            let [name, role, first, last] = Vec::from_iter(head.split(' '))[..] else {
                panic!("{head}")
            };
            if (first.parse().unwrap()..=last.parse().unwrap()).contains(&minor(version)) {
                cluster.project.write(name, format!("{text}\n"));
                patches.push((role, json!({ "$file": name }), format!("{text}\n")));
            }
        }
        println!("{version}: {} patches", patches.len());
        let of = |role| patches.iter().filter(move |patch| patch.0 == role);
        for (key, role) in [
            ("patches", "all"),
            ("control-plane-patches", "control-plane"),
            ("worker-patches", "worker"),
        ] {
            cluster.document["flavour"]["settings"][key] =
                of(role).map(|it| it.1.clone()).collect();
        }
        cluster.apply();
        for (name, role) in [(CONTROL_1, "control-plane"), (WORKER_1, "worker")] {
            let texts = of("all").chain(of(role)).map(|it| it.2.clone());
            judge(&cluster, name, version, false, texts.collect());
        }
    }
}

#[test]
#[ignore = "needs Talos's library"]
fn every_setting_and_generated_secrets_are_accepted_by_every_version() {
    for version in versions() {
        let mut cluster = Fixture::new(version, 1, 1);
        cluster.generate_secrets();
        cluster.boot_from_iso();
        let kubernetes = cluster.document["flavour"]["settings"]["kubernetes"].take();
        cluster.document["flavour"]["settings"] = json!({
            "kubernetes": kubernetes,
            "schematic": "ab".repeat(32),
            "secure-boot": true,
            "disk-encryption": "tpm",
            "cni": { "urls": ["https://cni.example/cni.yaml"] },
            "kube-proxy": false,
            "kubeprism": false,
            "schedule-on-control-planes": true,
            "dns-domain": "demo.internal",
            "extra-sans": ["api.example"],
            "inline-manifests": { "extra": "apiVersion: v1\nkind: Namespace\nmetadata: {name: extra}\n" },
        });
        cluster.document["pod-ranges"] = json!(["10.32.0.0/12", "fd40:10:32::/56"]);
        cluster.document["service-ranges"] = json!(["10.200.0.0/22", "fd40:10:200::/112"]);
        cluster.document["networks"]["lan"]["search-domain"] = json!("lan.example");
        let pool = &mut cluster.document["pools"]["workers"];
        pool["taints"] = json!(["gpu=yes:NoSchedule"]);
        pool["data-disks"] = json!([{ "slot": 1, "size": "7GiB" }]);
        cluster.apply();
        assert_all_received_are_accepted(&cluster);

        let understood = |name| json!(accepted(version, &cluster.configuration(name))).to_string();
        let (control_plane, worker) = (understood(CONTROL_1), understood(WORKER_1));
        for word in [
            "\"tpm\":{}",
            "installer-secureboot",
            "cni.example",
            "demo.internal",
            "api.example",
            "Namespace",
        ] {
            assert!(control_plane.contains(word), "{version} lacks {word}");
        }
        assert!(worker.contains("diskSelector") && !worker.contains("/dev/sda"), "{version}");
        assert!(worker.contains("registerWithTaints"), "{version}");
        assert_eq!(worker.contains("lan.example"), minor(version) >= 9, "{version}");
    }
}

#[test]
#[ignore = "needs Talos's library"]
fn the_ranges_of_kubernetes_are_the_librarys() {
    let mut cluster = fixture("v1.12.7");
    cluster.apply();
    let text = cluster.configuration(WORKER_1).text;
    for version in versions() {
        for ahead in [17, 18, 23, 24] {
            let kubernetes = format!("v1.{}.1", minor(version) + ahead);
            let theirs = ask(version, json!({ "Configuration": text, "Kubernetes": kubernetes }));
            let theirs = !theirs.is_err_and(|why| why.contains("version of Kubernetes"));
            cluster.document["flavour"] = json!({ "use": "talos", "version": version, "settings": { "kubernetes": kubernetes } });
            let ours = cluster.spawn("validate cluster.yaml").wait().code == Some(0);
            assert_eq!(ours, theirs, "{version} with {kubernetes}");
        }
    }
}
