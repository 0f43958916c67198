//! The cluster file that `engine init` writes, on both providers, and its questions.

use poolwright_sim::{Options, TOKEN};
use serde_json::{Value, json};

use crate::demo::Demo;
use crate::openstack_mock::{Mock, PASSWORD};
use crate::support::{Project, Site};
use crate::terminal::at_terminal;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICREHnV6vl5qlat592DLvSFBlmM3NV2YhTmzpJSAPcSD me@here: #1";
const FREE: &str = "--cidr 192.168.0.0/24 --addresses 192.168.0.200-192.168.0.219";

/// Someone with a token and an SSH key, their site, and the start of the command.
fn newcomer() -> (Demo, Site, String) {
    let (mut project, site) = (Project::new(), Site::start(Options::default()));
    project.env("PROXMOX_VE_API_TOKEN", TOKEN);
    project.env("HOME", project.path("home").display().to_string());
    project.write("home/.ssh/id_ed25519.pub", format!("\u{feff}{KEY}\r\n"));
    project.write("home/.ssh/id_ed25519", "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret\n");
    project.write("home/.ssh/github.pub", "ssh-rsa AAAAother\n");
    let init = format!("init {}", site.site().endpoint);
    (Demo(project), site, init)
}

fn written(demo: &Demo) -> Value {
    serde_saphyr::from_str(&demo.read("cluster.yaml")).unwrap()
}

/// Builds it in a simulation, replaces and restarts its one control plane, and adds two more.
fn live_and_grow(demo: &Demo) {
    demo.sim("plan").success();
    demo.converge("");
    let first = demo.vmid("demo-control-1");
    assert!(demo.site().authorized_keys(first).unwrap().contains(&KEY.to_owned()));
    let serial = || {
        let vms = demo.site().vms();
        vms.iter().find(|vm| vm.name() == "demo-control-1").unwrap().serial
    };
    let before = serial();
    demo.sim("replace demo-control-1 --yes").success();
    demo.assert_settled();
    assert_ne!(serial(), before);

    demo.set("    role: control-plane\n", "    role: control-plane\n    cores: 4\n");
    assert_eq!(demo.planned(), ["update demo-control-1"]);
    demo.converge("");
    demo.set("size: 1", "size: 3");
    demo.converge("");
    demo.sim("replace demo-control-2 --yes").success();
    demo.assert_settled();
    assert_eq!(demo.site().members(), ["demo-control-1", "demo-control-2", "demo-control-3"]);
}

#[test]
fn the_proxmox_cluster_builds_replaces_its_control_plane_and_grows() {
    let (demo, _site, init) = newcomer();
    let ran = demo.engine(&format!("{init} {FREE}")).success();
    assert!(ran.stderr.ends_with("  engine run\n") && !ran.stderr.contains("warning"), "{ran}");
    insta::assert_snapshot!(demo.read("cluster.yaml"));
    live_and_grow(&demo);
}

#[test]
fn the_openstack_cluster_plans_on_its_cloud_and_grows_in_a_simulation() {
    let (demo, site, _) = newcomer();
    let cloud = site.runtime.block_on(Mock::start(false));
    cloud.world().add("images", json!({ "name": "debian-12", "status": "active" }));
    cloud.world().add("flavors", json!({ "name": "b2", "vcpus": 2, "ram": 4096, "disk": 20 }));
    let url = cloud.world().url.clone();
    let auth = format!("{{ auth_url: '{url}', username: u, password: {PASSWORD}, project_id: p }}");
    demo.write("clouds.yaml", format!("clouds: {{ mock: {{ region_name: One, auth: {auth} }} }}"));
    let answers = "--instance-type b2 --admin-access 198.51.100.7/32 --image debian-12";
    demo.engine(&format!("init --cloud mock {answers}")).success();
    insta::assert_snapshot!(demo.read("cluster.yaml"));
    assert!(demo.changes("").contains(&"create One/vip".to_owned()), "{:?}", demo.changes(""));
    demo.set("size: 1", "size: 3");
    assert!(demo.changes("").contains(&"create demo-control-3".to_owned()));
    demo.set("size: 3", "size: 1");

    // The simulated site is a Proxmox one.
    demo.set(", public: \"Ext-Net\"", "");
    let lines = demo.read("cluster.yaml");
    let is_clouds = |line: &&str| {
        ["openstack:", "instance-type:", "provider-id:", "public:"]
            .iter()
            .any(|key| line.contains(key))
    };
    demo.write(
        "cluster.yaml",
        Vec::from_iter(lines.lines().filter(|line| !is_clouds(line))).join("\n"),
    );
    demo.set("    gateway:", "    bridge: vmbr0\n    gateway:");
    demo.set("defaults:\n", "defaults:\n  storage: local-lvm\n");
    live_and_grow(&demo);
}

#[test]
fn the_version_and_the_key_can_be_chosen_and_bad_ones_write_nothing() {
    let (demo, _site, init) = newcomer();
    for (flags, words) in [
        ("--kubernetes-version 1.34", "not an exact Kubernetes version"),
        ("--kubernetes-version v1.20.0", "--kubernetes-version: "),
        ("--ssh-key ~/.ssh/id_ed25519", "this is a private key"),
        ("--ssh-key absent.pub", "neither a public key nor a file"),
        ("--image https://images.example/a.img --sha256 abc", "--sha256: expected 64 hex digits"),
    ] {
        demo.engine(&format!("{init} {FREE} {flags}")).refused(&[words, "nothing was written"]);
        assert!(!demo.path("site.yaml").exists());
    }
    demo.engine(&format!("{init} {FREE} --kubernetes-version 1.33.4 --ssh-key none")).success();
    let file = written(&demo);
    assert_eq!(file["flavour"]["version"], "v1.33.4");
    assert_eq!(file["ssh"]["authorized-keys"], json!([]));
}

#[test]
fn a_small_range_gets_as_much_room_as_it_has_and_a_warning() {
    for (last, vip, surge, warning) in [
        (202, json!(null), json!(null), "can never get a second control plane"),
        (203, json!("192.168.0.200"), json!(null), "needs more `addresses`"),
        (204, json!("192.168.0.200"), json!(1), "needs more `addresses`"),
    ] {
        let (demo, _site, init) = newcomer();
        let range = format!("--cidr 192.168.0.0/24 --addresses 192.168.0.200-192.168.0.{last}");
        let ran = demo.engine(&format!("{init} {range}")).success();
        assert!(ran.stderr.contains(warning), "{ran}");
        let file = written(&demo);
        assert_eq!(
            (&file["endpoint"]["vip"], &file["pools"]["control"]["max-surge"]),
            (&vip, &surge)
        );
        assert_eq!(demo.changes("")[2], "create demo-workers-2");
    }
}

#[test]
fn a_network_within_the_default_ranges_moves_them() {
    let (demo, _site, init) = newcomer();
    demo.engine(&format!("{init} --cidr 10.100.4.0/24 --addresses 10.100.4.32/28")).success();
    let file = written(&demo);
    assert_eq!(file["networks"]["lan"]["gateway"], "10.100.4.1");
    assert_eq!(file["service-ranges"], json!(["172.21.0.0/16"]));
    demo.engine("plan").success();
}

#[test]
#[ignore = "needs script, from util-linux"]
fn a_bad_answer_costs_none_of_the_earlier_ones() {
    let (demo, _site, init) = newcomer();
    let long = "a".repeat(60);
    let answers = [
        "local-lvm\n",
        "10.9.8.0/24\n10.9.9.1\n\n10.9.8.53",
        "10.9.8.10-10.9.8.13\n10.9.8.10-10.9.8.29\nubuntu-24.04",
        "latest\n1.33.4\n~/.ssh/id_ed25519\n",
        // Only the whole file shows that the machines' names would be too long.
        &format!("My Cluster\n{long}\ny"),
        &format!("{}shop", "\n".repeat(9)),
    ];
    let (succeeded, screen) = at_terminal(&demo, &init, &answers.join("\n"));
    assert!(succeeded, "{screen}");
    for asked in ["Gateway [10.9.8.1]", "version [v1.34.3]", "[~/.ssh/id_ed25519.pub]"] {
        assert!(screen.contains(asked), "{asked}: {screen}");
    }
    let file = written(&demo);
    for (key, answer) in [
        ("/name", "shop"),
        ("/defaults/storage", "local-lvm"),
        ("/defaults/image/template", "ubuntu-24.04"),
        ("/networks/lan/gateway", "10.9.8.1"),
        ("/networks/lan/nameservers/0", "10.9.8.53"),
        ("/endpoint/vip", "10.9.8.10"),
        ("/flavour/version", "v1.33.4"),
        ("/ssh/authorized-keys/0", KEY),
    ] {
        assert_eq!(file.pointer(key).unwrap(), answer);
    }
}
