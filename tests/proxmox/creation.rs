//! What machines are made with, and making many at once.

use poolwright_sim::{Effect, Faults, Injection};

use crate::fixture::{Fixture, RUN, WORKER, assert_has, on_each_version};
use crate::support::eventually;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/";

#[test]
fn every_setting_arrives_and_the_second_run_writes_nothing() {
    on_each_version(|fixture, _| {
        fixture.site.add_vnet("storage");
        ["pve1", "pve2", "pve3"]
            .iter()
            .for_each(|host| fixture.site.set_mtu(host, "storage", 9000));
        fixture.site.edit_vm(9001, "cipassword", Some("shared"));
        fixture.site.edit_vm(
            9001,
            "net0",
            Some("virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1"),
        );
        fixture.edit(
            "bridge: vmbr0 }",
            "bridge: vmbr0, vlan: 12, nameservers: [192.168.0.2, 192.168.0.3] }\n  \
             back: { cidr: 'fd00::/64', bridge: storage, mtu: 9000 }",
        );
        fixture.set_default("network: lan");
        for line in [
            "cores: 3",
            "sockets: 2",
            "memory: 6144MiB",
            "disk: { size: 30720MiB, bus: virtio, cache: writeback, iothread: true }",
            "data-disks: [{ slot: 4, size: 1536MiB, storage: ceph, backup: false, ssd: true }]",
            "tags: [Zeta, alpha, Mid]",
            "first-mac: 'bc:24:11:aa:00:0f'",
            "nics: [{ network: back, addresses: 'fd00::10-fd00::20' }]",
            "proxmox: { cpu-type: host, resource-pool: team/k8s, cloud-init-storage: ceph }",
        ] {
            fixture.set_on_workers(line);
        }
        fixture.run().success();

        let vm = fixture.vm(WORKER);
        assert_eq!((vm.running, vm.pool.as_deref()), (true, Some("team/k8s")));
        for (key, value) in [
            ("cores", "3"),
            ("sockets", "2"),
            ("memory", "6144"),
            ("cpu", "host"),
            ("onboot", "1"),
            ("tags", "alpha;mid;zeta"),
            ("boot", "order=virtio0"),
            ("nameserver", "192.168.0.2 192.168.0.3"),
            ("ipconfig1", "ip6=fd00::10/64"),
            ("ciupgrade", "0"),
            ("net0", "virtio=BC:24:11:AA:00:0F,bridge=vmbr0,firewall=1,tag=12"),
        ] {
            assert_eq!(vm.config[key], value, "{key}");
        }
        assert_has(&vm.config["ipconfig0"], &["ip=192.168.0.20/24", "gw=192.168.0.1"]);
        assert_has(&vm.config["net1"], &["bridge=storage", "mtu=9000"]);
        assert_has(&vm.config["virtio0"], &["size=30G", "cache=writeback", "iothread=1"]);
        assert_has(&vm.config["scsi4"], &["size=1536M", "backup=0", "ssd=1"]);
        assert!(!vm.config["virtio0"].contains("backup"), "backups are on unless turned off");
        assert!(
            vm.config["virtio0"].starts_with("local-lvm:")
                && vm.config["ide2"].starts_with("ceph:")
        );
        assert!(!vm.config.contains_key("cipassword") && !vm.config.contains_key("agent"));

        fixture.site.clear_requests();
        fixture.assert_settled();
        fixture.run().success();
        assert!(fixture.site.mutations().is_empty());

        fixture.destroy().success();
        assert_eq!((fixture.ids(), fixture.volumes()), (vec![], vec![]));
        let calls = fixture.site.mutations().into_iter().filter(|call| call.path == "/pools");
        let pools: Vec<_> =
            calls.map(|call| (call.params["poolid"].clone(), call.status)).collect();
        assert_eq!(pools, [("team/k8s".to_owned(), 200), ("team".to_owned(), 200)]);
    });
}

#[test]
fn keys_arrive_intact_and_a_new_one_leaves_cloud_init_alone() {
    let fixture = Fixture::new();
    let keys =
        format!("ssh: {{ authorized-keys: ['{KEY} ops+ci@example.org: a=b; c&d'] }}\npools:");
    fixture.edit("pools:", &keys);
    fixture.run().success();
    let written = fixture.vm(WORKER).config["sshkeys"].clone();
    let key = KEY.replace(' ', "%20").replace('+', "%2B").replace('/', "%2F");
    let (_engines, users) = written.split_once("%0A").unwrap();
    assert_eq!(users, format!("{key}%20ops%2Bci%40example.org%3A%20a%3Db%3B%20c%26d"));
    fixture.assert_settled();

    fixture.edit("c&d'", &format!("c&d', '{} second'", KEY.replace("+vv/+vv/", "AAAAAAAA")));
    fixture.site.clear_requests();
    fixture.run().success();
    assert!(fixture.site.mutations().is_empty());
}

#[test]
fn pinned_ids_and_macs_count_on_past_nine_and_ninety_nine() {
    let fixture = Fixture::new();
    fixture.edit("size: 2", "size: 100");
    fixture.set_on_workers("proxmox: { first-vmid: 1991 }");
    fixture.set_on_workers("first-mac: '02:00:00:00:00:F7'");
    let plan = fixture.project.engine("plan cluster.yaml --site site.yaml --json").success().json();
    for (ordinal, id, mac) in [(9, "1999", "00:FF"), (10, "2000", "01:00"), (100, "2090", "01:5A")]
    {
        let mut changes = plan["changes"].as_array().unwrap().iter();
        let change = changes.find(|c| c["machine"] == format!("demo-workers-{ordinal}")).unwrap();
        assert_eq!(change["id"], id);
        assert_eq!(change["macs"][0], format!("02:00:00:00:{mac}"));
    }
    assert!(fixture.site.requests().len() < 30, "requests grew with the machines to create");
}

#[test]
fn ids_stay_within_the_ranges_of_the_pool_and_the_site() {
    let fixture = Fixture::new();
    let grants = "grants: { vmids: [{ first: 300, last: 301 }, { first: 500, last: 599 }] }\n";
    fixture.project.write("site.yaml", fixture.project.read("site.yaml") + grants);
    fixture.site.add_vm(300, "pve1", &[("name", "other")]);
    fixture.set_on_workers("proxmox: { vmids: { first: 598, last: 599 } }");
    fixture.run().success();
    assert_eq!(fixture.ids(), [300, 301, 598, 599]);

    fixture.edit("size: 2", "size: 3");
    fixture.assert_refused(&["VMIDs"]);
}

#[test]
fn clones_take_turns_so_that_none_outwaits_the_storage_lock() {
    let fixture = Fixture::new();
    fixture.site.set_faults(Faults {
        clone_ms: 100,
        storage_lock_wait_ms: 500,
        ..Faults::default()
    });
    fixture.edit("size: 2", "size: 9");
    fixture.edit("local-lvm", "ceph");
    fixture.run().success();
    assert_eq!((fixture.ids().len(), fixture.count("/clone")), (10, 10));
}

#[test]
fn a_busy_storage_holds_up_no_other() {
    let fixture = Fixture::new();
    fixture.site.set_faults(Faults { clone_ms: 600_000, ..Faults::default() });
    fixture.set_default("hosts: [pve1]");
    fixture.set_on_workers("storage: ceph");
    fixture.edit("size: 2", "size: 5");
    let _running = fixture.project.spawn(RUN);
    eventually("three clones", 60, || fixture.count("/clone") >= 3);
    let mut storages: Vec<_> =
        fixture.site.mutations().iter().map(|c| c.params["storage"].clone()).collect();
    storages.sort();
    assert_eq!(storages, ["ceph", "ceph", "local-lvm"]);
}

#[test]
fn a_run_that_is_killed_mid_clone_is_finished_or_destroyed_whole() {
    on_each_version(|fixture, _| {
        for finish in [true, false] {
            let injections = vec![Injection::once("/clone", 2, Effect::StallReply)];
            fixture.site.set_faults(Faults { clone_ms: 200, injections, ..Faults::default() });
            let running = fixture.project.spawn(RUN);
            fixture.site.runtime.block_on(async {
                let deadline = std::time::Duration::from_secs(60);
                tokio::time::timeout(deadline, fixture.site.stalled()).await.unwrap();
            });
            running.kill();
            fixture.site.set_faults(Faults::default());
            if finish {
                fixture.run().success();
                assert_eq!(fixture.ids(), [100, 101, 102]);
                fixture.assert_settled();
            }
            fixture.destroy().success();
            fixture.site.runtime.block_on(fixture.site.settle());
            assert_eq!((fixture.ids(), fixture.volumes()), (vec![], vec![]));
        }
    });
}

#[test]
fn a_task_that_ends_with_warnings_is_shown_and_counts_as_done() {
    let fixture = Fixture::new();
    fixture.inject("/clone", Effect::WarnTask);
    let ran = fixture.run().success();
    assert!(ran.stderr.contains("ended with warnings") && ran.stderr.contains("WARN"), "{ran}");
    assert_eq!(fixture.ids(), [100, 101, 102]);
}
