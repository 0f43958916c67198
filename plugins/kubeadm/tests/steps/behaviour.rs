//! What the steps promise, read from the steps themselves.

use poolwright_sdk::linux::outside::BALANCER;
use poolwright_sdk::linux::testing::{
    AWKWARD, changed, compact, on_ipv6, peers, refusals, secrets, stdin, steps, unit,
    with_every_role,
};
use poolwright_sdk::{call, testing};

use super::*;

fn blueprint_of(cluster: &Cluster) -> Blueprint {
    call::for_cluster::<Kubeadm>(cluster, &peers(cluster)).unwrap()
}

fn documents(step: &Step) -> Vec<Value> {
    serde_saphyr::from_multiple(&stdin(step).to_string()).unwrap()
}

#[test]
fn every_join_gets_new_material_and_pins_the_ca() {
    let cluster = sample(json!({}));
    let declared = blueprint_of(&cluster).secrets;
    let lasting = declared.iter().filter(|secret| secret.lifetime != Lifetime::Attempt);
    assert_eq!(Vec::from_iter(lasting.map(|secret| &secret.name)), ["cluster-keys"]);
    for role in [CONTROL_PLANE, WORKER] {
        let recipe = recipe(&cluster, role);
        let [invite, join] = &unit(&recipe, "join").steps[..] else { panic!("two steps") };
        assert_eq!(invite.target, Target::ControlPlane);
        assert_eq!(documents(invite)[0]["bootstrapTokens"][0]["ttl"], "30m");
        assert!(join.deadline < 30 * 60);
        assert_eq!(
            documents(join)[0]["discovery"]["bootstrapToken"],
            json!({
                "apiServerEndpoint": "192.168.0.10:6443",
                "caCertHashes": ["«secret ca-hash»"],
                "token": "«secret join-token»",
            })
        );
    }
}

#[test]
fn a_worker_receives_only_its_own_logins_and_the_ca_hash_and_none_in_argv() {
    let recipe = recipe(&sample(json!({})), WORKER);
    let mut received = Vec::new();
    for step in steps(&recipe) {
        if let Action::Run(command) = &step.action {
            assert_eq!(command.argv.iter().flat_map(secrets).count(), 0, "{}", step.title);
        }
        if step.target == Target::ThisMachine {
            received.extend(secrets(&stdin(step)).map(String::from));
        }
    }
    assert_eq!(received, ["ca-hash", "join-token", "kubelet-login", "kubelet-login"]);
}

#[test]
fn no_setting_is_silently_ignored_on_a_running_cluster() {
    let plain = sample(json!({}));
    let before = recipe(&plain, CONTROL_PLANE);
    let edits = json!({
        "install": "binaries",
        "package-mirror": "http://mirror.example",
        "package-key": "https://mirror.example/key.asc",
        "containerd": { "artefact": "containerd" },
        "ca-certificates": [poolwright_sdk::linux::testing::certificate(1)],
        "apt-mirror": "https://mirror.example/debian",
        "apt-security-mirror": "https://mirror.example/debian-security",
        "registries": { "mirrors": { "*": { "endpoint": ["https://mirror.example"] } } },
        "cni": "none",
        "schedule-on-control-planes": true,
        "extra-sans": ["k8s.example"],
        "dns-domain": "demo.local",
        "image-repository": "mirror.example",
        "images": { "flannel": "mirror.example/flannel:1" },
        "api-server-args": { "v": "2" },
        "controller-manager-args": { "v": "2" },
        "scheduler-args": { "v": "2" },
        "api-server-volumes": [{ "path": "/etc/audit" }],
        "controller-manager-volumes": [{ "path": "/etc/cloud.conf" }],
        "scheduler-volumes": [{ "path": "/etc/scheduler" }],
        "certificate-lifetime": "90d",
        "cluster-configuration": { "clusterName": "kubernetes" },
        "kubelet-args": { "v": "2" },
        "kubelet-config": { "maxPods": 50 },
        "proxy": { "url": "http://proxy.example:3128" },
        "kube-proxy": false,
    });
    let schema: Value = serde_json::from_str(&call::describe::<Kubeadm>("", "").schema).unwrap();
    for key in schema["properties"].as_object().unwrap().keys() {
        // flannel cannot do without kube-proxy.
        let base = if key == "kube-proxy" { json!({ "cni": "none" }) } else { json!({}) };
        let mut settings = base.clone();
        settings[key] = edits.get(key).unwrap_or_else(|| panic!("no edit of {key}")).clone();
        let (old, new) = (blueprint_of(&sample(base)), blueprint_of(&sample(settings.clone())));
        let after = recipe(&sample(settings), CONTROL_PLANE);
        let converges =
            changed(&before, &after).iter().any(|name| unit(&after, name).mode != Mode::Once);
        assert!(old.fixed != new.fixed || old.units != new.units || converges, "{key}");
    }
}

#[test]
fn a_new_version_alone_reconfigures_no_control_plane() {
    let before = sample(json!({}));
    let after = Cluster { version: "v1.35.0".into(), ..before.clone() };
    let [before, after] = [before, after].map(|cluster| recipe(&cluster, CONTROL_PLANE));
    assert_eq!(unit(&before, "control-plane"), unit(&after, "control-plane"));
}

#[test]
fn another_content_of_a_file_restarts_only_the_components_that_see_it() {
    let cluster = sample(json!({ "api-server-volumes": [{ "path": "/etc/audit" }] }));
    let configuration = |path: &str, digest: &str| {
        let extra = json!({ "files": { path: digest } }).to_string();
        let machine = Machine { extra, ..testing::machine(CONTROL_PLANE, 1) };
        let recipe = call::for_machine::<Kubeadm>(&cluster, &machine, &[]).unwrap();
        documents(&unit(&recipe, "control-plane").steps[0]).remove(1)
    };
    let [old, new] = ["aa", "bb"].map(|digest| configuration("/etc/audit/policy.yaml", digest));
    assert_ne!(old["apiServer"], new["apiServer"]);
    assert_eq!([&new["scheduler"], &new["controllerManager"]], [&Value::Null; 2]);
    assert_eq!(configuration("/etc/auditors", "aa"), configuration("/etc/auditors", "bb"));
}

#[test]
fn bad_volumes_and_lifetimes_are_refused() {
    let paths = ["etc/audit", "/etc/../audit", "/etc/a", "/etc/a", "/etc/kubernetes/pki"];
    let volumes = paths.map(|path| json!({ "path": path }));
    let refused = refusals::<Kubeadm>(&sample(json!({ "api-server-volumes": volumes })));
    let places = refused.lines().map(|line| line.split('/').nth(4).unwrap());
    assert_eq!(Vec::from_iter(places), ["0", "1", "3", "4"], "{refused}");

    let is_taken = |time: &&str| {
        refusals::<Kubeadm>(&sample(json!({ "certificate-lifetime": time }))).is_empty()
    };
    let times = ["1m", "2m", "12h", "3650d", "3651d", "4294967295d", "1y", "90", "-1d", "", "é"];
    assert_eq!(Vec::from_iter(times.into_iter().filter(is_taken)), ["2m", "12h", "3650d"]);
}

#[test]
fn a_new_machine_changes_no_node_and_reloads_the_balancer() {
    let before =
        with_every_role(VERSION, json!({ "proxy": { "url": "http://proxy.example:3128" } }));
    let mut after = before.clone();
    after.pools[0].size += 2;
    after.pools[1].size += 1;
    for role in [CONTROL_PLANE, WORKER] {
        assert_eq!(recipe(&before, role), recipe(&after, role));
    }
    let balancer = recipe(&after, BALANCER);
    assert_eq!(changed(&recipe(&before, BALANCER), &balancer), ["haproxy"]);
    let haproxy = unit(&balancer, "haproxy");
    assert_eq!(haproxy.mode, Mode::Converge(Impact::Live));
    assert!(
        stdin(&haproxy.steps[0]).to_string().contains("server demo-control-5 192.168.0.15:6443")
    );
}

#[test]
fn ingress_ports_reach_their_own_ports_on_every_worker() {
    let mut cluster = with_every_role(VERSION, json!({}));
    cluster.pools[2].settings = json!({ "ingress": { "http": 80, "https": 443 } }).to_string();
    let config = stdin(&unit(&recipe(&cluster, BALANCER), "haproxy").steps[0]).to_string();
    for port in [80, 443] {
        let server = |n| format!("    server demo-workers-{n} 192.168.0.10{n}:{port} check\n");
        assert!(config.contains(&format!("bind :{port}\n{}{}", server(1), server(2))), "{config}");
    }
}

#[test]
fn the_clusters_own_addresses_bypass_the_proxy() {
    let cluster =
        sample(json!({ "proxy": { "url": "http://proxy.example:3128", "no-proxy": [".corp"] } }));
    let variables = stdin(&unit(&recipe(&cluster, WORKER), "system").steps[0]).to_string();
    let exempt = "localhost,127.0.0.1,::1,.svc,.cluster.local,192.168.0.10,192.168.0.0/24,10.244.0.0/16,10.96.0.0/12,.corp";
    assert!(variables.contains(&format!("NO_PROXY={exempt}\n")), "{variables}");
}

#[test]
fn awkward_text_stays_one_value() {
    let cluster = sample(json!({ "api-server-args": { "oidc-username-prefix": AWKWARD } }));
    let recipe = recipe(&cluster, CONTROL_PLANE);
    let init = documents(unit(&recipe, "initialise").steps.last().unwrap());
    assert_eq!(init[1]["apiServer"]["extraArgs"][0]["value"], AWKWARD);
}

#[test]
fn a_dual_stack_node_registers_both_addresses() {
    let (_, cluster) = options().into_iter().find(|(name, _)| *name == "dual stack").unwrap();
    let mut machine = testing::machine(WORKER, 1);
    let second = Nic {
        address: Some("fd00::101".into()),
        cidr: Some("fd00::/64".into()),
        ..machine.nics[0].clone()
    };
    machine.nics.push(second);
    let recipe = call::for_machine::<Kubeadm>(&cluster, &machine, &[]).unwrap();
    let join = documents(&unit(&recipe, "join").steps[1]);
    assert_eq!(
        join[0]["nodeRegistration"]["kubeletExtraArgs"][0]["value"],
        "192.168.0.101,fd00::101"
    );
}

#[test]
fn a_control_plane_on_ipv6_is_given_no_ipv4_address_but_the_local_apis() {
    let recipe = on_ipv6::<Kubeadm>(sample(json!({})), CONTROL_PLANE);
    let all = compact(&recipe.units);
    let mut words = all.split(|c: char| !c.is_ascii_digit() && c != '.');
    assert!(words.all(|word| word == "127.0.0.1" || word.parse::<std::net::Ipv4Addr>().is_err()));
    assert!(all.contains("controlPlaneEndpoint: \"[fd00::10]:6443\""), "{all}");
    let pod = &documents(&unit(&recipe, "kube-vip").steps[0])[0];
    assert_eq!(
        pod["spec"]["containers"][0]["env"].as_array().unwrap()[..2],
        [
            json!({ "name": "address", "value": "fd00::10" }),
            json!({ "name": "vip_subnet", "value": "128" })
        ]
    );
}

#[test]
fn a_leaving_control_plane_stops_serving_before_its_member_goes() {
    let recipe = recipe(&sample(json!({})), CONTROL_PLANE);
    let titles: Vec<_> = unit(&recipe, "leave").steps.iter().map(|step| &step.title).collect();
    assert_eq!(titles, ["Hand over the VIP", "Stop serving the API", "Remove the etcd member"]);
}

#[test]
fn bad_settings_are_all_refused_at_once() {
    let mut cluster = with_every_role(
        "v1.34",
        json!({
            "package-mirror": "ftp://mirror.example",
            "kube-proxy": false,
            "extra-sans": ["k8s.example:6443"],
            "api-server-args": { "--v": "2" },
            "kubelet-args": { "v": "1 --anonymous-auth" },
            "proxy": { "url": "http://user:hunter2@proxy.example", "no-proxy": ["a\nb"] },
        }),
    );
    cluster.pod_ranges = vec!["10.244.0.0/25".into(), "fd00::/56".into()];
    cluster.endpoint.kind = EndpointKind::Balancer("workers".into());
    cluster.pools[1].settings = json!({ "kubelet-arg": {} }).to_string();
    cluster.pools[3].size = 2;
    cluster.pools[4].settings = json!({ "path": "/" }).to_string();
    insta::assert_snapshot!(refusals::<Kubeadm>(&cluster));
}

#[test]
fn binaries_need_their_artefacts() {
    let mut cluster = sample(json!({ "install": "binaries" }));
    cluster.artefacts.retain(|name| name != "kubectl");
    assert_eq!(
        refusals::<Kubeadm>(&cluster),
        "/flavour/settings/install: there is no artefact \"kubectl\"\n"
    );
}
