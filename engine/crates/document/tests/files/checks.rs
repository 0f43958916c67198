use poolwright_model::cluster::{Cluster, Endpoint, PluginSource};
use poolwright_model::hardware::{Addressing, ImageSource};
use poolwright_model::units::Size;

use crate::{FILE, assert_refusals, check, edited};

fn valid(edits: &str) -> Cluster {
    check(&edited(edits)).unwrap()
}

fn usable(cluster: &Cluster) -> Vec<String> {
    cluster.pools["workers"].hardware.nics[0].addresses.iter().map(ToString::to_string).collect()
}

#[test]
fn the_defaults_pass_their_own_checks() {
    let cluster = check(FILE).unwrap();
    assert_eq!(cluster.pod_ranges[0].to_string(), "10.244.0.0/16");
    assert_eq!(cluster.service_ranges[0].to_string(), "10.96.0.0/12");
    assert_eq!(cluster.layout.source, PluginSource::BuiltIn("spread".into()));
    let workers = &cluster.pools["workers"];
    assert_eq!(
        (&*workers.role, workers.hardware.cores, workers.hardware.root.size),
        ("worker", 2, Size::gib(20))
    );
    let discovered = valid("pools.workers.addresses: null");
    assert_eq!(discovered.pools["workers"].hardware.nics[0].addressing, Addressing::Discovered);
}

#[test]
fn a_range_keeps_its_first_address_unless_the_network_needs_it() {
    assert_eq!(usable(&valid("")), ["192.168.0.208-192.168.0.223"]);
    assert_eq!(
        usable(&valid("pools.workers.addresses: 192.168.0.0/28")),
        ["192.168.0.2-192.168.0.15"]
    );
    let last = valid("pools.workers.addresses: 192.168.0.240/28; endpoint.vip: 192.168.0.250");
    assert_eq!(usable(&last), ["192.168.0.240-192.168.0.249", "192.168.0.251-192.168.0.254"]);
}

#[test]
fn addresses_are_checked_against_the_network_and_each_other() {
    assert_refusals(
        "
        pools.workers.addresses: 192.168.0.204-192.168.0.220 => pools.workers.addresses: the pools `control` and `workers` overlap at the address 192.168.0.204
        pools.workers.addresses: 192.168.1.0/28 => pools.workers.addresses: 192.168.1.0-192.168.1.15 is not inside the network 192.168.0.0/24
        pools.workers.addresses: [192.168.0.16/28, 192.168.0.20] => pools.workers.addresses: the pool `workers` has the address 192.168.0.20 twice
        pools.workers.addresses: 192.168.0.209/28 => pools.workers.addresses: `192.168.0.209/28` does not start its block
        pools.workers.size: 17 => pools.workers.addresses: 17 addresses are needed, and 16 are usable
        pools.workers.size: 16; defaults.max-surge: 1 => pools.workers.addresses: 17 addresses are needed
        pools.control.addresses: null => pools.control.addresses: machines with the role `control-plane` need fixed
        networks.lan.cidr: 192.168.0.0//24 => networks.lan.cidr: `192.168.0.0//24` is not a CIDR block
        networks.lan.gateway: 192.168.1.1 => networks.lan.gateway: 192.168.1.1 is not a usable address
        networks.lan.openstack.dhcp-range: 192.168.0.220-192.168.0.250 => pools.workers.addresses: 192.168.0.208-192.168.0.223 overlaps the network's DHCP range
        pod-ranges: [10.244.0.0/16/16] => pod-ranges.0: `10.244.0.0/16/16` is not a CIDR block
        pod-ranges: [192.168.0.0/16] => pod-ranges: 192.168.0.0/16 overlaps the network `lan`
        pod-ranges: [10.0.0.0/8] => service-ranges: 10.96.0.0/12 overlaps the pod range
        pod-ranges: [10.244.0.0/16, 'fd00::/56'] => service-ranges: use the same address families
        pools.workers.network: lam => pools.workers.network: there is no network `lam`
        ",
        check,
    );
}

#[test]
fn sizes_need_units_and_cannot_be_zero_or_negative() {
    assert_refusals(
        "
        defaults.memory: 4096 => defaults.memory: `4096` has no unit; write `4096MiB` or `4096GiB`
        pools.workers.disk: 20 => pools.workers.disk: `20` has no unit
        pools.workers.disk: { size: -1GiB } => pools.workers.disk.size: `-1GiB` is negative
        defaults.memory: 0GiB => defaults.memory: a size cannot be zero
        pools.workers.cores: 0 => pools.workers.cores: must be at least 1
        pools.workers.size: -1 => pools.workers.size: must be at least 0
        pools.workers.size: 50001 => pools.workers.size: must be at most 50000
        defaults.drain-timeout: 600 => defaults.drain-timeout: `600` is not a time with a unit
        ",
        check,
    );
}

#[test]
fn each_data_disk_keeps_a_slot_of_its_own() {
    let (one, two) = ("{ slot: 1, size: 1G }", "{ slot: 2, size: 2G, backup: false }");
    let cluster = valid(&format!("defaults.data-disks: [{one}, {two}]"));
    assert_eq!(cluster, valid(&format!("defaults.data-disks: [{two}, {one}]")));
    let disks = &cluster.pools["workers"].hardware.data_disks;
    assert_eq!(
        Vec::from_iter(disks.iter().map(|disk| (disk.slot, disk.backup))),
        [(1, true), (2, false)]
    );
    assert_refusals(
        "
        defaults.data-disks: [{ slot: 1, size: 1G }, { slot: 1, size: 2G }] => defaults.data-disks.1.slot: two disks are in scsi slot 1
        defaults.data-disks: [{ slot: 6, bus: sata, size: 1G }] => defaults.data-disks.0.slot: `sata` has slots only up to 5
        defaults.data-disks: [{ slot: 0, size: 1G }] => defaults.data-disks.0.slot: must be at least 1
        defaults.data-disks: [{ size: 1G }] => defaults.data-disks.0.slot: `slot` is missing
        defaults.disk: { bus: ide } => defaults.disk.bus: `ide` is not allowed here
        ",
        check,
    );
}

#[test]
fn macs_and_vmids_are_counted_within_checked_ranges() {
    for size in [9, 10, 100] {
        let cluster = valid(&format!(
            "pools.workers: {{ size: {size}, addresses: 192.168.0.0/25, addressing: reserved,
             first-mac: 'BC:24:11:00:00:F1', proxmox: {{ first-vmid: 801 }} }}"
        ));
        assert_eq!(cluster.pools["workers"].size, size);
    }
    assert_refusals(
        "
        pools.workers.first-mac: BC:24:11:FF:FF:FD => pools.workers.first-mac: counting 5 MACs from BC:24:11:FF:FF:FD runs out
        pools.workers.first-mac: BC:24:11:00:00:03; pools.control.first-mac: BC:24:11:00:00:01 => pools.workers.first-mac: the pools `control` and `workers` overlap at the MAC
        pools.workers.macs: [BC:24:11:00:00:01] => pools.workers.macs: machine 5 has no MAC
        pools.workers.addressing: reserved => pools.workers.first-mac: reserved addresses need MACs
        pools.control.proxmox.first-vmid: 100; pools.control.retired: [1]; pools.workers.proxmox.first-vmid: 103 => pools.workers.proxmox.first-vmid: the pools `control` and `workers` overlap at the VMID 103
        pools.workers.proxmox.first-vmid: 999999997 => pools.workers.proxmox.first-vmid: VMIDs 999999997 to 1000000001 must run upwards
        pools.workers.proxmox.vmids: { first: 100, last: 103 } => pools.workers.proxmox.vmids: 4 VMIDs are too few for 5
        ",
        check,
    );
}

#[test]
fn a_mistyped_region_key_never_means_no_machines() {
    let regions = valid(
        "pools.workers: { cores: 3, regions: { GRA7: { size: 2 }, GRA9: { size: 1, cores: 5 } } }",
    );
    let cores = |name: &str| {
        (regions.pools[name].region.clone().unwrap(), regions.pools[name].hardware.cores)
    };
    assert_eq!(
        [cores("workers-gra7"), cores("workers-gra9")],
        [("GRA7".into(), 3), ("GRA9".into(), 5)]
    );
    assert_refusals(
        "
        pools.workers: { regions: { GRA7: { size: 1, sise: 2 } } } => pools.workers.regions.GRA7.sise: unknown key `sise`
        pools.workers: { regions: { GRA7: {} } } => pools.workers.regions.GRA7.size: `size` is missing
        pools.workers: { regions: {} } => pools.workers.regions: name at least one region
        pools.workers: null => pools.workers: expected a map, found nothing
        pools.workers: { regions: { A: { size: 1 } } }; pools.workers-a: { size: 1 } => pools.workers-a: the pool name `workers-a` is taken
        defaults.size: 1 => defaults.size: unknown key `size`
        ",
        check,
    );
}

#[test]
fn the_endpoint_must_suit_the_control_planes() {
    assert_eq!(valid("endpoint: null; pools.control.size: 1").endpoint, None);
    let external = valid("endpoint: { address: '[fd00::1]:443' }").endpoint;
    assert_eq!(external, Some(Endpoint::Address { host: "fd00::1".into(), port: 443 }));
    assert_refusals(
        "
        endpoint: null => endpoint: 3 control planes need an `endpoint`
        endpoint.balancer: workers => endpoint: give exactly one of
        endpoint.vip: 192.168.1.1 => endpoint.vip: 192.168.1.1 is not a usable address
        endpoint.vip: 192.168.0.1 => endpoint.vip: 192.168.0.1 is the network's gateway
        endpoint: { address: 'https://a' } => endpoint.address: `https://a` is not `HOST` or `HOST:PORT`
        endpoint: { balancer: workers } => endpoint.balancer: the pool `workers` needs `role: balancer`
        endpoint: { balancer: workers }; pools.workers.role: balancer => endpoint.balancer: the pool `workers` needs `size: 1`
        pools.control.size: 0 => pools: the cluster has no control plane
        pools.control: { role: control-plane, regions: { A: { size: 1, addresses: 192.168.0.5 }, B: { size: 1, addresses: 192.168.0.6 } } } => endpoint.vip: a VIP cannot move between
        ",
        check,
    );
}

#[test]
fn names_labels_taints_and_keys_follow_their_syntax() {
    assert_refusals(
        r#"
        name: Demo_1 => name: `Demo_1` is not a valid name
        name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa; pools: { c1234: { role: control-plane, size: 1, addresses: 192.168.0.9 } } => pools.c1234: the host name
        defaults.labels: { a/b/c: x } => defaults.labels.a/b/c: the key `a/b/c` must be
        defaults.labels: { a: x y } => defaults.labels.a: the value `x y` must be
        defaults.taints: ['a=b:Never'] => defaults.taints.0: `a=b:Never` must end in
        defaults.storage: 'a,import-from=b' => defaults.storage: `a,import-from=b` may hold only
        ssh.authorized-keys: ["ssh-ed25519 AAAA\nssh-rsa AAAA"] => ssh.authorized-keys.0: expected one OpenSSH public key
        defaults.files: [{ path: /etc/../x, content: a }] => defaults.files.0.path: `/etc/../x` must be the absolute path
        defaults.files: [{ path: /x, secret: s }] => defaults.files.0.secret: `s` is not under `secrets`
        defaults.image: { url: 'https://a.example/i.raw' } => defaults.image.sha256: `sha256` is missing
        addons: [{ name: a, manifest: '' }, { name: a, manifest: '' }] => addons.1.name: two add-ons are named `a`
        addons: [{ name: a, manifest: x }] => addons.0.manifest: the manifest: document 1: it has no `apiVersion`
        addons: [{ name: a, manifest: '', values: {} }] => addons.0.values: `values` goes with `chart`
        addons: [{ name: a, manifest: '', ignore-drift: [web] }] => addons.0.ignore-drift.0: `web` names no object
        addons: [{ name: a, chart: { repo: 'https://a.example', name: a } }] => addons.0.chart: give `repo`, `name` and `version`, or else `path`
        addons: [{ name: a, chart: { repo: a.example, name: a, version: 1.0.0 } }] => addons.0.chart.repo: this is not a repository's URL
        addons: [{ name: a, chart: { repo: 'oci://a.example', name: b/a, version: 1.0.0 } }] => addons.0.chart.name: `b/a` is not a chart's name
        addons: [{ name: a, chart: { repo: 'oci://a.example', name: a, version: 1.x } }] => addons.0.chart.version: `1.x` is not one version
        addons: [{ name: a, chart: { path: a }, values: { k: $(poolwright.secrets.none) } }] => addons.0.values: `none` is not under `secrets`
        addons: [{ name: a, chart: { path: a }, values: { k: $(poolwright.pods) } }] => addons.0.values: the values: there is no fact `pods`
        "#,
        check,
    );
}

#[test]
fn a_pool_wins_over_a_host_and_a_host_over_the_defaults() {
    let cluster = valid(&format!(
        "hosts.pve2: {{ storage: fast, bridge: vmbr9 }}; pools.control.storage: ceph;
         defaults.disk: {{ size: 9G, ssd: true }}; pools.workers.disk: 30G;
         defaults.labels: {{ a: x, b: x }}; pools.workers.labels: {{ b: y }};
         defaults.tags: [a]; pools.workers.tags: [b]; pools.workers.image: {{ path: t.iso, sha256: {} }}",
        "a".repeat(64)
    ));
    let storage =
        |pool: &str, host| cluster.pools[pool].hardware_on(host).root.storage.clone().unwrap();
    assert_eq!(
        [storage("workers", "pve1"), storage("workers", "pve2"), storage("control", "pve2")],
        ["local-lvm", "fast", "ceph"]
    );
    let workers = &cluster.pools["workers"];
    assert_eq!(workers.hardware_on("pve2").nics[0].network.bridge.as_deref(), Some("vmbr9"));
    assert_eq!((workers.hardware.root.size, workers.hardware.root.ssd), (Size::gib(30), true));
    assert_eq!(Vec::from_iter(workers.labels.values()), ["x", "y"]);
    assert_eq!(workers.hardware.tags, ["b"]);
    assert!(
        matches!(&workers.hardware.image.source, ImageSource::Iso(file) if file.location.to_string() == "/base/t.iso")
    );
}

#[test]
fn fifty_thousand_machines_are_the_limit() {
    assert_eq!(valid("pools.workers: { size: 49997 }").pools["workers"].size, 49_997);
    assert_refusals(
        "pools.workers: { size: 49998 } => pools: 50001 machines pass the limit",
        check,
    );
}
