use std::collections::BTreeSet;

use super::*;

fn on_openstack(settings: Value) -> Cluster {
    Cluster { provider: "openstack".into(), ..cluster(settings) }
}

#[test]
fn user_data_holds_only_what_a_worker_needs_to_join() {
    let cluster = on_openstack(json!({}));
    let boot_data = recipe_of(&cluster, &worker()).boot_data.unwrap();
    let named: BTreeSet<_> = (boot_data.references())
        .map(|reference| Text::from(reference.clone()).to_string())
        .collect();
    let expected = [
        "bootstrap-token",
        "cluster-id",
        "cluster-secret",
        "kubernetes-ca.crt",
        "talos-ca.crt",
        "trustd-token",
    ];
    assert_eq!(named, expected.map(|name| format!("«secret {name}»")).into());
    assert_eq!(recipe_of(&cluster, &control_plane()).boot_data, Some("#cloud-config\n".into()));
}

#[test]
fn user_data_that_nova_would_reject_is_refused() {
    let file = json!({ "path": "/var/big", "op": "create", "content": "x".repeat(50_000) });
    let cluster = on_openstack(json!({ "patches": [{ "machine": { "files": [file] } }] }));
    assert!(refusal(&cluster, &worker()).ends_with("user data has room for 44000"));
}

#[test]
fn a_nic_is_chosen_by_its_mac_even_when_that_comes_late() {
    let selector = |machine: &Machine| {
        let document = main_document(&cluster(json!({})), machine);
        document["machine"]["network"]["interfaces"][0]["deviceSelector"].clone()
    };
    let mut machine = worker();
    assert_eq!(
        selector(&machine),
        json!({ "hardwareAddr": "bc:24:11:00:00:65", "physical": true })
    );
    machine.nics[0].mac = None;
    assert_eq!(selector(&machine), json!({ "hardwareAddr": "«MAC of NIC 0»", "physical": true }));
}

#[test]
fn dual_stack_and_routes_reach_a_machine_with_a_public_nic() {
    let mut cluster = on_openstack(json!({}));
    cluster.pod_ranges.push("fd40:10:32::/56".into());
    cluster.endpoint = Endpoint { kind: EndpointKind::Vip, host: "192.168.0.5".into(), port: 6443 };
    let mut machine = control_plane();
    machine.nics[0].routes = vec![
        Route { to: "172.16.1.0/24".into(), via: Some("192.168.0.2".into()) },
        Route { to: "172.16.2.0/24".into(), via: None },
    ];
    let public = Nic { cidr: None, address: None, dhcp: true, ..worker().nics.remove(0) };
    machine.nics.push(public);

    let document = main_document(&cluster, &machine);
    let interface = json!({
        "deviceSelector": { "hardwareAddr": "bc:24:11:00:00:0b", "physical": true },
        "dhcp": false,
        "addresses": ["192.168.0.11/24"],
        "routes": [
            { "network": "172.16.1.0/24", "gateway": "192.168.0.2" },
            { "network": "172.16.2.0/24" },
            { "network": "0.0.0.0/0", "gateway": "192.168.0.1", "metric": 2048 },
        ],
        "vip": { "ip": "192.168.0.5" },
    });
    assert_eq!(document["machine"]["network"]["interfaces"], json!([interface]));
    let subnets = &document["machine"]["kubelet"]["nodeIP"]["validSubnets"];
    assert_eq!(*subnets, json!(["192.168.0.0/24", "::/0"]));
    let pods = &document["cluster"]["network"]["podSubnets"];
    assert_eq!(*pods, json!(["10.244.0.0/16", "fd40:10:32::/56"]));
}

#[test]
fn a_pool_cannot_rely_on_an_agent_that_its_image_lacks() {
    let mut machine = worker();
    (machine.nics[0].address, machine.nics[0].dhcp) = (None, true);
    assert_eq!(
        refusal(&cluster(json!({})), &machine),
        "/pools/workers: only a guest agent can report these addresses, and plain Talos has none"
    );
    let document = main_document(&cluster(json!({ "schematic": "ab".repeat(32) })), &machine);
    assert_eq!(document["machine"]["network"]["interfaces"][0]["dhcp"], true);
}

#[test]
fn the_installer_is_built_for_the_platform_that_the_machine_booted_on() {
    let image = |cluster: Cluster, machine: &Machine| {
        main_document(&cluster, machine)["machine"]["install"]["image"].clone()
    };
    let id = "ab".repeat(32);
    let factory = |platform| format!("factory.talos.dev/{platform}-installer/{id}:v1.12.6");
    let mut from_iso = Machine { boot_source: BootSource::Iso, ..worker() };
    let settings = json!({ "schematic": id });
    assert_eq!(image(cluster(settings.clone()), &from_iso), factory("nocloud"));
    assert_eq!(image(on_openstack(settings.clone()), &worker()), factory("openstack"));
    from_iso.nics[0].dhcp = true;
    assert_eq!(image(cluster(settings), &from_iso), factory("metal"));
    assert_eq!(image(cluster(json!({})), &from_iso), "ghcr.io/siderolabs/installer:v1.12.6");
    let mirror = cluster(json!({ "installer": "mirror.example:5000/talos" }));
    assert_eq!(image(mirror, &from_iso), "mirror.example:5000/talos:v1.12.6");
}

#[test]
fn a_node_is_given_only_the_labels_that_it_may_set() {
    let labels = ["tier", "node-role.kubernetes.io/web", "topology.kubernetes.io/zone"];
    let machine = Machine { labels: labels.map(|key| (key.into(), "a".into())).into(), ..worker() };
    assert_eq!(
        main_document(&cluster(json!({})), &machine)["machine"]["nodeLabels"],
        json!({ "tier": "a", "topology.kubernetes.io/zone": "a" })
    );
}

#[test]
fn a_change_costs_what_talos_does_about_it() {
    let impacts = |patch: Value| -> Vec<Impact> {
        let before = recipe_of(&cluster(json!({})), &worker()).units;
        let after = recipe_of(&cluster(json!({ "patches": [patch] })), &worker());
        let changed = after.units.into_iter().filter(|unit| !before.contains(unit));
        let impact = |unit: Unit| match unit.mode {
            Mode::Converge(impact) => Some(impact),
            Mode::Once => None,
        };
        changed.filter_map(impact).collect()
    };
    use Impact::{Live, Reboot, Restart};
    let etcd = json!({ "cluster": { "etcd": { "extraArgs": { "election-timeout": "5000" } } } });
    assert_eq!(impacts(etcd), [Live, Restart, Reboot]);
    let impacts = |section: Value| impacts(json!({ "machine": section }));
    assert_eq!(impacts(json!({ "nodeLabels": { "a": "b" } })), [Live]);
    assert_eq!(impacts(json!({ "kubelet": { "extraArgs": { "v": "2" } } })), [Live, Restart]);
    assert_eq!(impacts(json!({ "env": { "no_proxy": "a" } })), [Live, Restart, Reboot]);
    let reboots_for_secret = json!({ "env": { "https_proxy": { "$secret": "proxy" } } });
    assert_eq!(impacts(reboots_for_secret), [Reboot, Restart, Reboot]);
}

#[test]
fn only_a_machines_first_configuration_may_go_to_maintenance_mode() {
    let units = recipe_of(&cluster(json!({})), &control_plane()).units;
    let allows = |step: &Step| matches!(&step.action, Action::Talos(TalosCall::ApplyConfiguration(it)) if it.allow_maintenance);
    let moments = units.iter().filter(|unit| unit.steps.iter().any(allows)).map(|unit| unit.moment);
    assert_eq!(moments.collect::<Vec<_>>(), [Moment::Join, Moment::Initialise, Moment::Restore]);
}

#[test]
fn a_renewal_changes_one_flag_of_the_kubelet_and_changes_it_back() {
    let patch = json!({ "machine": { "kubelet": { "extraArgs": { "v": "2" } } } });
    let cluster = cluster(json!({ "patches": [patch] }));
    let units = recipe_of(&cluster, &worker()).units;
    let renew = units.iter().find(|unit| unit.moment == Moment::Renew).unwrap();
    let applied = renew.steps.iter().filter_map(|step| match &step.action {
        Action::Talos(TalosCall::ApplyConfiguration(it)) => {
            Some(serde_saphyr::from_multiple::<Value>(&it.content.to_string()).unwrap())
        }
        _ => None,
    });
    let usual = documents(&cluster, &worker());
    let mut changed = usual.clone();
    changed[0]["machine"]["kubelet"]["extraArgs"] = json!({ "v": "2", "help": "false" });
    assert_eq!(Vec::from_iter(applied), [changed, usual]);
}

#[test]
fn flannel_stays_on_the_private_nic_when_any_pool_has_a_public_one() {
    let extra = json!({ "pools": { "web": { "public-nic": true } } }).to_string();
    let flags = json!(["--iface-can-reach=192.168.0.0"]);
    let mut cluster = Cluster { extra, ..on_openstack(json!({ "kubernetes": "v1.34.3" })) };
    let cni = &main_document(&cluster, &control_plane())["cluster"]["network"]["cni"];
    assert_eq!(*cni, json!({ "name": "flannel", "flannel": { "extraArgs": flags } }));
    cluster.version = "v1.14.1".into();
    let documents = documents(&cluster, &control_plane());
    let flannel = documents.iter().find(|it| it["kind"] == "KubeFlannelCNIConfig").unwrap();
    assert_eq!(flannel["extraArgs"], flags);
}

#[test]
fn a_machine_from_before_the_installer_unit_gets_it_when_its_schematic_changes() {
    let old = json!({ "kubernetes": "v1.30.5", "schematic": "ab".repeat(32) });
    let last = json!({ "version": "v1.12.6", "settings": old, "pools": { "workers": {} } });
    let machine = Machine { extra: json!({ "units": ["configuration"] }).to_string(), ..worker() };
    let has_unit = |settings: Value| {
        let cluster =
            Cluster { extra: json!({ "last-run": last }).to_string(), ..cluster(settings) };
        recipe_of(&cluster, &machine).units.iter().any(|unit| unit.name == "installer")
    };
    assert!(!has_unit(old.clone()));
    assert!(has_unit(json!({ "schematic": "cd".repeat(32) })));
}

#[test]
fn a_machine_of_the_first_release_keeps_its_configuration_until_an_edit_restarts_it() {
    let env = json!({ "https_proxy": { "$secret": "proxy" }, "mask": 1027 });
    let settings = json!({ "kubernetes": "v1.30.5", "patches": [{ "machine": { "env": env } }] });
    let last = json!({ "version": "v1.12.6", "settings": settings, "pools": { "workers": {} } });
    let numerals = json!({ "/flavour/settings/patches/0/machine/env/mask": "0x403" });
    let extra = json!({ "last-run": last, "numerals": numerals }).to_string();
    let released = Cluster { extra, ..cluster(settings.clone()) };

    let talos: Talos = serde_json::from_value(settings).unwrap();
    let context = crate::Context::new(&talos, &released).unwrap();
    let first = crate::first_form(
        &context,
        &worker(),
        &crate::PoolSettings::read("workers", "{}").unwrap(),
    )
    .unwrap();
    let units = ["configuration".to_owned(), crate::units::service_settings(&first).name];
    let machine = Machine { extra: json!({ "units": units }).to_string(), ..worker() };
    let text = |cluster: &Cluster| configuration_of(cluster, &machine).to_string();
    assert!(text(&released).contains("1027") && !text(&released).contains("physical"));

    let mut edited = released.clone();
    edited.settings = released.settings.replace("https_proxy", "http_proxy");
    assert!(text(&edited).contains("0x403") && text(&edited).contains("physical"));
}

#[test]
fn a_control_plane_is_not_made_from_a_disk_image_whose_etcd_could_not_join() {
    let settings = json!({ "kubernetes": "v1.32.5", "defaults-version": "v1.10" });
    let cluster = Cluster { version: "v1.11.5".into(), ..cluster(settings) };
    let is_refused = |machine: Machine| {
        let extra = json!({ "image": "talos-v1.10.7.raw" }).to_string();
        let machine = Machine { extra, boot_source: BootSource::DiskImage, ..machine };
        recipe_of(&cluster, &machine).extra.contains("too old for this cluster")
    };
    assert!(is_refused(control_plane()));
    assert!(!is_refused(worker()));
}
