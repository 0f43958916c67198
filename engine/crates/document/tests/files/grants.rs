use std::os::unix::fs::symlink;
use std::path::Path;

use poolwright_document::Context;
use poolwright_model::addon::Content;
use poolwright_model::grants::Grants;
use poolwright_proxmox::IdRange;
use poolwright_proxmox::ProxmoxHardware;

use crate::{FILE, assert_refusals, check_in, edited, problems, yaml};

const SHA: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

#[test]
fn each_way_out_of_a_grant_is_refused() {
    let grants = yaml(
        "{ hosts: [pve1], storages: [local-lvm], images: [ubuntu], networks: [vmbr0], vlans: [0],
           addresses: [192.168.0.192/27], vmids: [{ first: 500, last: 599 }], resource-pools: [a],
           macs: [{ first: '02:00:00:00:00:01', last: '02:00:00:00:00:0A' }] }",
    );
    let grants: Grants = serde_json::from_value(grants).unwrap();
    let check = |text: &str| {
        check_in(text, &Context { base: Path::new("/"), trusted: false, grants: &grants })
    };
    let vmids = check(FILE).unwrap().pools["workers"].hardware.proxmox().vmids;
    assert_eq!(vmids, Some(IdRange { first: 500, last: 599 }));
    let table = "
        defaults.hosts: [pve2] => defaults.hosts.0: the host `pve2` is not granted
        pools.workers: { regions: { R: { size: 1 } } } => pools.workers.regions.R: the region `R` is not granted
        pools.workers.first-mac: 02:00:00:00:00:0A => pools.workers.first-mac: not all of these MACs are granted
        pools.workers.size: 2; pools.workers.macs: ['02:00:00:00:00:01', '02:00:00:00:00:0B'] => pools.workers.macs: not all of these MACs are granted
        defaults.storage: ceph => defaults.storage: the storage `ceph` is not granted
        defaults.storage: null => defaults.storage: the site grants only some storages
        hosts.pve1.storage: ceph => hosts.pve1.storage: the storage `ceph` is not granted
        defaults.data-disks: [{ slot: 1, size: 1G, storage: ceph }] => defaults.data-disks.0.storage: the storage
        defaults.proxmox.cloud-init-storage: ceph => defaults.proxmox.cloud-init-storage: the storage
        defaults.image.template: 9001 => defaults.image.template: the image `9001` is not granted
        defaults.image: { url: 'https://a.example/i', sha256: SHA } => defaults.image.url: the image
        networks.lan.bridge: vmbr1 => networks.lan.bridge: the bridge `vmbr1` is not granted
        networks.lan.bridge: null => networks.lan.bridge: the site grants only some networks
        hosts.pve1.bridge: vmbr1 => hosts.pve1.bridge: the bridge `vmbr1` is not granted
        networks.lan.openstack.router: public => networks.lan.openstack.router: the network `public`
        networks.lan.vlan: 7 => networks.lan.vlan: VLAN 7 is not granted
        pools.workers.addresses: 192.168.0.220-192.168.0.224 => pools.workers.addresses: 192.168.0.220-192.168.0.224 is not granted
        endpoint.vip: 192.168.0.9 => endpoint: 192.168.0.9 is not granted
        pools.workers.proxmox.first-vmid: 596 => pools.workers.proxmox.first-vmid: VMIDs 596 to 600 are not granted
        defaults.proxmox.resource-pool: b => defaults.proxmox.resource-pool: the resource pool `b`
        secrets.s: { env: HOME } => secrets.s.env: the variable `HOME` is not granted
        secrets.s: { file: f } => secrets.s.file: `f` is not a granted local file
        layout.use: ./f.wasm => layout.use: `./f.wasm` is not a granted local file
        artefacts.a: { path: f, sha256: SHA } => artefacts.a.path: `f` is not a granted local file
        ssh.authorized-keys-file: f => ssh.authorized-keys-file: `f` is not a granted local file
        defaults.files: [{ path: /a, source: f }] => defaults.files.0.source: `f` is not a granted local file";
    assert_refusals(&table.replace("SHA", SHA), check);
}

#[test]
fn a_url_must_lie_under_a_granted_prefix() {
    let grants = Grants { urls: Some(vec!["https://a.example/ours".into()]), ..Grants::default() };
    let context = Context { base: Path::new("/"), trusted: true, grants: &grants };
    let fetch = |url| {
        check_in(&edited(&format!("artefacts.a: {{ url: '{url}', sha256: {SHA} }}")), &context)
    };
    assert!(fetch("https://a.example/ours/file").is_ok());
    assert!(!grants.allows_url("https://a.example/ours/..;/file"));
    for url in [
        "https://a.example/ours/../file",
        "https://a.example/ours/..%2Ffile",
        "https://a.example/ours/..%5cfile",
        "https://a.example/ours2",
        "https://a.example.org/ours",
    ] {
        assert_eq!(
            problems(fetch(url)),
            [format!("artefacts.a.url: the URL `{url}` is not granted")]
        );
    }
}

#[test]
fn a_granted_folder_cannot_be_left_and_tells_nothing_of_other_files() {
    let base = tempfile::tempdir().unwrap();
    let path = |name: &str| base.path().join(name);
    std::fs::create_dir(path("open")).unwrap();
    std::fs::write(path("open/a"), "{ apiVersion: v1, kind: K, metadata: { name: granted } }")
        .unwrap();
    std::fs::write(path("private"), "private").unwrap();
    symlink(path("private"), path("open/link")).unwrap();
    let grants = Grants { paths: vec![path("open")], ..Grants::default() };
    let context = Context { base: base.path(), trusted: false, grants: &grants };
    let read =
        |file| check_in(&edited(&format!("addons: [{{ name: a, file: {file} }}]")), &context);

    for file in ["open/a", "absent/../open/a"] {
        let content = read(file).unwrap().addons.remove(0).content;
        assert!(
            matches!(content, Content::Manifest { objects, .. } if objects[0].id.name == "granted")
        );
    }
    for file in ["private", "absent", "open/../private", "open/link"] {
        assert_eq!(
            problems(read(file)),
            [format!("addons.0.file: `{file}` is not a granted local file")]
        );
    }
}
