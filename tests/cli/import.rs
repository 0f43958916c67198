//! `import` on states that are shaped as five public Terraform modules leave them. The states in
//! `terraform/` are model-written, and each secret in them says PLANTED.

use std::os::unix::fs::PermissionsExt;

use poolwright_model::yaml::{items, text};
use serde_json::{Value, json};

use crate::openstack_mock::{Mock, PASSWORD};
use crate::support::{Project, Site, repository};

const K3S: &str = "--flavour k3s --flavour-version v1.33.4+k3s1";
const TALOS: &str = "--flavour talos --flavour-version v1.11.5 --kubernetes-version 1.33.4";

fn with_state(name: &str) -> (Project, Value) {
    let project = Project::new();
    let state =
        std::fs::read_to_string(repository(&format!("tests/cli/terraform/{name}"))).unwrap();
    project.write("terraform.tfstate", &state);
    (project, serde_json::from_str(&state).unwrap())
}

fn attributes<'a>(state: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    let resources = items(&state["resources"]).filter(move |it| it["type"] == kind);
    resources.flat_map(|it| items(&it["instances"])).map(|it| &it["attributes"])
}

/// A simulated site with the VMs of a state.
fn on_proxmox(module: &str) -> (Project, Site) {
    let (project, state) = with_state(&format!("{module}.tfstate"));
    let site = project.simulated_site(Default::default());
    site.add_template(8000, "pve1", "ubuntu-template", "local-lvm");
    for vm in attributes(&state, "proxmox_vm_qemu")
        .chain(attributes(&state, "proxmox_virtual_environment_vm"))
    {
        let id: u32 = text(&vm["id"]).rsplit('/').next().unwrap().parse().unwrap();
        let mac = vm["network"][0]["macaddr"]
            .as_str()
            .unwrap_or(text(&vm["network_device"][0]["mac_address"]));
        let (nic, disk) =
            (format!("virtio={mac},bridge=vmbr0"), format!("local-lvm:vm-{id}-disk-0,size=20G"));
        let mut config = vec![
            ("name", text(&vm["name"])),
            ("cores", "2"),
            ("memory", "4096"),
            ("net0", &nic),
            ("scsi0", &disk),
        ];
        config.extend(
            ["ipconfig0", "ciuser"].into_iter().filter_map(|key| Some((key, vm[key].as_str()?))),
        );
        site.add_vm(id, "pve1", &config);
        site.start_vm(id);
    }
    (project, site)
}

/// The file, which has no secret and plans the adoption of `machines`.
#[track_caller]
fn import(project: &Project, flags: &str, machines: usize) -> String {
    let ran = project.engine(&format!("import terraform.tfstate --name prod {flags}")).success();
    assert!(
        !ran.to_string().contains("PLANTED") && !ran.to_string().contains("PLACEHOLDER"),
        "{ran}"
    );
    project.write("cluster.yaml", &ran.stdout);
    let mut changes = project.changes("cluster.yaml");
    changes.retain(|change| change != "create datastore snapshot");
    assert!(
        changes.len() == machines && changes.iter().all(|it| it.starts_with("update ")),
        "{changes:?}"
    );
    ran.stdout
}

#[test]
fn states_of_the_proxmox_modules_give_files_that_plan() {
    let kubeadm = "--flavour kubeadm --flavour-version v1.33.4";
    for (module, flags, machines) in
        [("a", K3S, 4), ("b", TALOS, 5), ("c", TALOS, 5), ("d", kubeadm, 5)]
    {
        let (project, site) = on_proxmox(module);
        insta::assert_snapshot!(format!("module_{module}"), import(&project, flags, machines));
        assert_eq!(site.mutations(), []);
    }
}

#[test]
fn the_state_of_the_openstack_module_gives_a_file_that_plans() {
    let (mut project, state) = with_state("e.tfstate");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cloud = runtime.block_on(Mock::start(false));
    let mut world = cloud.world();
    let (image, outside) = (
        world.add("images", json!({ "name": "talos", "status": "active" })),
        world.all("networks")[0].clone(),
    );
    let inside = world.add("networks", json!({ "name": "main" }));
    let mut subnet = |network: &Value, cidr: &str| {
        world.add("subnets", json!({ "network_id": network["id"], "cidr": cidr }))
    };
    let subnets = [
        subnet(&inside, "172.16.128.0/24"),
        subnet(&inside, "172.16.129.0/24"),
        subnet(&outside, "203.0.113.0/24"),
    ];
    for server in attributes(&state, "openstack_compute_instance_v2") {
        for nic in items(&server["network"]).filter(|nic| nic["fixed_ip_v4"] != "") {
            let address = text(&nic["fixed_ip_v4"]);
            let subnet =
                subnets.iter().find(|it| text(&it["cidr"])[..10] == address[..10]).unwrap();
            world.all("ports").push(json!({
                "id": nic["port"], "project_id": "demo", "network_id": subnet["network_id"], "mac_address": nic["mac"],
                "device_id": server["id"], "fixed_ips": [{ "subnet_id": subnet["id"], "ip_address": address }],
            }));
        }
        world.all("servers").push(json!({
            "id": server["id"], "name": server["name"], "status": "ACTIVE", "image": { "id": image["id"] },
            "OS-EXT-AZ:availability_zone": "nova", "addresses": { "main": [] },
            "flavor": { "original_name": "small", "vcpus": 2, "ram": 2048, "disk": 20 },
        }));
    }
    let auth = format!(
        "{{ auth_url: '{}', username: u, password: {PASSWORD}, project_id: p }}",
        world.url
    );
    drop(world);
    project
        .write("clouds.yaml", format!("clouds: {{ mock: {{ region_name: One, auth: {auth} }} }}"));
    project.env("OS_CLOUD", "mock");
    insta::assert_snapshot!("module_e", import(&project, TALOS, 4));
    assert_eq!(cloud.count("PUT") + cloud.count("POST /v2"), 0);
}

#[test]
fn talos_secrets_go_into_a_private_file_that_replaces_no_other() {
    let (project, _site) = on_proxmox("b");
    let file = import(&project, &format!("{TALOS} --removed removed.tf"), 5);
    let mode = project.path("talos-secrets.yaml").metadata().unwrap().permissions().mode();
    let bundle: Value = serde_json::from_str(&project.read("talos-secrets.yaml")).unwrap();
    assert_eq!(
        (mode & 0o777, &bundle["certs"]["k8saggregator"]["crt"]),
        (0o600, &json!("PLACEHOLDER"))
    );
    assert!(project.read("removed.tf").contains("from = talos_machine_secrets.this\n"));
    assert_eq!(import(&project, TALOS, 5), file);

    project.write("talos-secrets.yaml", "another cluster's");
    project
        .engine(&format!("import terraform.tfstate --name prod {TALOS}"))
        .refused(&["talos-secrets.yaml", "exists"]);
    assert_eq!(project.read("talos-secrets.yaml"), "another cluster's");
}

#[test]
fn terraform_lets_go_of_what_is_attached_to_the_machines_and_of_no_other_clusters_secrets() {
    let (project, _site) = on_proxmox("b");
    let mut state: Value = serde_json::from_str(&project.read("terraform.tfstate")).unwrap();
    let vmid = text(&attributes(&state, "proxmox_virtual_environment_vm").next().unwrap()["id"])
        .to_owned();
    let resource = |module, kind, name, attributes| json!({ "module": module, "mode": "managed", "type": kind, "name": name, "instances": [{ "attributes": attributes }] });
    let ha = "proxmox_virtual_environment_haresource";
    state["resources"].as_array_mut().unwrap().extend([
        resource("", ha, "ours", json!({ "resource_id": format!("vm:{vmid}") })),
        resource("", ha, "theirs", json!({ "resource_id": "vm:999" })),
        resource("module.stage", "talos_machine_secrets", "this", json!({})),
    ]);
    project.write("terraform.tfstate", state.to_string());
    let file = import(&project, TALOS, 5);
    assert!(file.contains("haresource.ours") && file.contains("from = talos_machine_secrets.this"));
    assert!(!file.contains("theirs") && !file.contains("module.stage"), "{file}");
    assert!(project.read("talos-secrets.yaml").contains("PLACEHOLDER"));
    assert!(!import(&project, K3S, 5).contains("talos_machine_secrets"));
}

#[test]
fn both_forms_of_a_state_give_one_file_and_a_broken_one_is_refused() {
    let (project, site) = on_proxmox("a");
    let (file, state) = (import(&project, K3S, 4), project.read("terraform.tfstate"));
    let shown = std::fs::read_to_string(repository("tests/cli/terraform/a.show.json")).unwrap();
    for same in [shown, format!("\u{feff}{}", state.replace('\n', "\r\n"))] {
        project.write("terraform.tfstate", same);
        assert_eq!(import(&project, K3S, 4), file);
    }
    let some = import(&project, &format!("{K3S} --ids 101,102,103"), 3);
    assert!(
        some.contains(r#"terraform state rm 'module.k3s.proxmox_vm_qemu.k3s-worker["default-0"]'"#),
        "{some}"
    );

    let encrypted = r#"{"serial":3,"lineage":"x","meta":{},"encrypted_data":"PLANTED","encryption_version":"v0"}"#;
    for (content, words) in [
        (&state[..state.len() / 2], "is cut short"),
        ("", "is cut short"),
        (encrypted, "is encrypted"),
        (r#"{"version":3,"backend":{}}"#, "is not a state"),
        (r#"{"format_version":"1.0"}"#, "has no machine"),
        ("password = PLANTED", "is not JSON"),
        (&state.replace("qemu/103", "qemu/555"), "no machine with the ID 555"),
        (
            &state.replace("02:0A:00:00:00:A1", "02:0A:00:00:00:FF"),
            "101 on this site is not module.k3s",
        ),
    ] {
        project.write("terraform.tfstate", content);
        let ran = project
            .engine(&format!("import terraform.tfstate --name prod {K3S}"))
            .refused(&[words]);
        assert!(ran.stdout.is_empty() && !ran.stderr.contains("PLANTED"), "{ran}");
    }
    assert_eq!(site.mutations(), []);
}

#[test]
fn a_tag_chooses_machines_whose_odd_parts_are_kept_and_listed() {
    let project = Project::new();
    let site = project.simulated_site(Default::default());
    for (id, name, tags) in [(300, "Alpha", "k8s"), (301, "beta_07", "k8s;gpu"), (302, "mail", "")]
    {
        let (nic, address) = (
            format!("e1000=02:00:00:00:03:{:02},bridge=vmbr0,tag=7,mtu=1", id - 300),
            format!("ip=192.0.2.{}/26", id - 290),
        );
        let disk = |n, rest| format!("local-lvm:vm-{id}-disk-{n},{rest}");
        site.add_vm(
            id,
            "pve2",
            &[
                ("name", name),
                ("tags", tags),
                ("cores", "3"),
                ("memory", "6000"),
                ("balloon", "2048"),
                ("bios", "ovmf"),
                ("machine", "q35"),
                ("net0", &nic),
                ("ipconfig0", &address),
                ("boot", "order=virtio0"),
                ("usb0", "host=1-2"),
                ("virtio0", &disk(0, "size=33000M,iothread=1,cache=writeback")),
                ("scsi2", &disk(1, "size=50G,ssd=1,backup=0")),
                ("ide1", &disk(2, "size=1G")),
                ("scsi5", "ceph:vm-9999-pvc-1,size=1G"),
            ],
        );
        site.start_vm(id);
    }
    let before = site.vms();
    let file = project.engine(&format!("import --tag k8s --name prod {K3S}")).success().stdout;
    insta::assert_snapshot!("imported_by_tag", file);
    project.write("cluster.yaml", file);
    project.engine("adopt --skip-bootstrap --yes").success();
    project.assert_no_changes("--skip-bootstrap");
    project.engine("run --yes").refused(&["engine adopt"]);
    project.engine("release --skip-bootstrap --yes").success();
    assert_eq!(site.vms(), before);
}
