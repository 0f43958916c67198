//! Edits to machines that stay, each at the lowest cost that it allows.

use poolwright_model::wit::steps::Moment;

use crate::demo::Demo;

const KEYS: [&str; 2] = [
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f first",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICAhIiMkJSYnKCkqKywtLi8wMTIzNDU2Nzg5Ojs8PT4/ second",
];

#[test]
fn one_more_worker_among_fifty_touches_no_other() {
    let demo = Demo::built(&[("size: 2,", "size: 50,")]);
    demo.set("size: 50", "size: 51");
    assert_eq!(demo.planned(), ["create demo-workers-51"]);
    for step in demo.steps_during(|| drop(demo.converge(""))) {
        assert!(step.subject == "demo-workers-51" || step.moment == Moment::Observe, "{step:?}");
        assert!(["demo-workers-51", "demo-control-1"].contains(&step.machine.as_str()), "{step:?}");
    }
}

#[test]
fn labels_taints_and_keys_change_in_place_and_a_revoked_key_goes() {
    let ssh = format!("ssh: {{ authorized-keys: ['{}'] }}\npools:", KEYS[0]);
    let demo =
        Demo::built(&[("pools:", &ssh), ("size: 2,", "size: 2, labels: { tier: a, old: x },")]);
    demo.set(KEYS[0], KEYS[1]);
    demo.set("labels: { tier: a, old: x }", "labels: { tier: b }, taints: ['gpu=yes:NoSchedule']");
    assert_eq!(
        demo.differences("demo-workers-1"),
        ["ssh.authorized-keys live", "labels.old live", "labels.tier live", "taints live"]
    );
    assert_eq!(demo.converge("").most_out_of_service(""), 0);

    let (vmid, site) = (demo.vmid("demo-workers-1"), demo.site());
    let keys = site.authorized_keys(vmid).unwrap();
    assert!(keys.len() == 2 && keys.contains(&KEYS[1].to_owned()), "{keys:?}");
    let node =
        site.nodes().into_iter().find(|node| node.name == "demo-workers-1").unwrap().metadata;
    assert_eq!((node.labels["tier"].as_str(), node.labels.get("old")), ("b", None));
    assert_eq!(node.taints[0].to_string(), "gpu=yes:NoSchedule");
}

#[test]
fn a_change_that_needs_a_reboot_rolls_within_max_unavailable() {
    let demo = Demo::built(&[("size: 2,", "size: 5,")]);
    demo.set("size: 5,", "size: 5, memory: 8GiB,");
    assert_eq!(demo.differences("demo-workers-1"), ["memory reboot"]);
    let ran = demo.converge("");
    assert_eq!(ran.most_out_of_service("wait for Ready: done"), 1);
    ran.assert_order(&[
        "demo-workers-1 drain: done",
        "demo-workers-1 shut down",
        "demo-workers-1 start",
    ]);

    demo.set("memory: 8GiB,", "memory: 6GiB, max-unavailable: 2,");
    assert_eq!(demo.converge("").most_out_of_service("wait for Ready: done"), 2);
}

#[test]
fn a_surge_machine_is_ready_before_the_first_drain_and_goes_after_the_last() {
    let demo = Demo::built(&[("size: 2,", "size: 2, max-surge: 1, max-unavailable: 0,")]);
    demo.set("size: 2,", "size: 2, cores: 4,");
    let expected = [
        "update demo-workers-1",
        "update demo-workers-2",
        "create demo-workers-3",
        "delete demo-workers-3",
    ];
    assert_eq!(demo.planned(), expected);
    demo.converge("").assert_order(&[
        "demo-workers-3 wait for Ready: done",
        "demo-workers-1 drain",
        "demo-workers-1 wait for Ready: done",
        "demo-workers-2 drain",
        "demo-workers-2 wait for Ready: done",
        "demo-workers-3 drain",
        "demo-workers-3 delete: done",
    ]);
    assert_eq!(demo.vm_names().len(), 3);
}

#[test]
fn a_changed_k3s_setting_restarts_one_node_at_a_time() {
    let demo = Demo::built(&[
        ("kubeadm, version: v1.33.4", "k3s, version: v1.33.4+k3s1"),
        ("size: 1", "size: 3"),
    ]);
    demo.set("k3s1", "k3s1, settings: { disable: [traefik] }");
    assert_eq!(demo.planned(), [1, 2, 3].map(|n| format!("update demo-control-{n}")));
    assert!(demo.differences("demo-control-1").iter().all(|d| d.ends_with(" restart")));
    let ran = demo.converge("");
    ran.assert_order(&["demo-control-1 wait for Ready: done", "demo-control-2 check quorum"]);
    assert_eq!(ran.most_out_of_service(""), 0);
}

#[test]
fn what_only_a_new_machine_gets_is_shown_as_outdated_and_rolled_on_request() {
    let demo = Demo::built(&[]);
    demo.set(
        "size: 2, addresses: 192.168.0.10-",
        "size: 2, image: { template: ubuntu-24.04 }, addresses: 192.168.0.11-",
    );
    assert_eq!(demo.planned(), [""; 0]);
    assert_eq!(
        demo.differences("demo-workers-1"),
        ["image new-machines-only", "addresses new-machines-only"]
    );
    demo.converge("");

    let ran = demo.sim("replace --outdated --yes").success();
    assert_eq!(ran.most_out_of_service("wait for Ready: done"), 1);
    ran.assert_order(&[
        "demo-workers-1 delete the Node: done",
        "demo-workers-1 delete: done",
        "demo-workers-1 create",
    ]);
    demo.assert_settled();
    assert_eq!(demo.plan()["deferred"], serde_json::json!([]));
}

#[test]
fn users_files_and_commands_run_before_or_after_joining_and_again_when_edited() {
    let own = "size: 1, files: [{ path: /etc/motd, content: a }], commands: [{ run: [touch, '$(x) é'] }], a";
    let demo = Demo::built(&[("size: 2, a", own)]);
    let steps = demo.site().steps();
    let at =
        |wanted: &dyn Fn(&poolwright_sim::Step) -> bool| steps.iter().position(wanted).unwrap();
    let join = at(&|step| step.moment == Moment::Join);
    assert!(at(&|step| step.arguments == ["/etc/motd"]) < join);
    assert!(at(&|step| step.arguments == ["touch", "$(x) é"]) > join);

    // An edit that fails and is taken back must still put the machine right.
    demo.set("[touch,", "['false',");
    demo.run(demo.faults("failing-steps: [run the pool's]")).refused(&["exit status 1"]);
    demo.set("['false',", "[touch,");
    assert_eq!(demo.differences("demo-workers-1"), ["files and commands after joining restart"]);
    demo.converge("");
}

#[test]
fn a_deleted_machine_is_rebuilt_a_stopped_one_started_and_an_unseen_one_left_alone() {
    let demo = Demo::built(&[("size: 2,", "size: 3,")]);
    let [first, second] = ["demo-workers-1", "demo-workers-2"].map(|name| demo.vmid(name));
    demo.site().delete_vm(first);
    demo.site().stop_vm(second);
    assert_eq!(demo.planned(), ["replace demo-workers-1", "update demo-workers-2"]);
    demo.converge("")
        .assert_order(&["demo-workers-1 delete the Node: done", "demo-workers-1 create"]);

    let host = demo.site().vm(second).unwrap().host;
    demo.site().set_online(&host, false);
    demo.set("size: 3", "size: 4");
    assert_eq!(demo.planned(), ["create demo-workers-4"]);
    demo.set("size: 4", "size: 1");
    demo.run("").refused(&["demo-workers-2 would be deleted, but it cannot be seen"]);
}

#[test]
fn what_the_cluster_is_built_on_cannot_be_edited() {
    let demo = Demo::built(&[]);
    let edits = [
        ("192.168.0.200", "192.168.0.250", "the endpoint cannot change"),
        ("kubeadm, version: v1.33.4", "k3s, version: v1.33.4+k3s1", "the flavour cannot change"),
        ("pools:", "pod-ranges: [10.42.0.0/16]\npools:", "the pod range cannot change"),
        ("size: 2,", "role: nfs, size: 2,", "has machines of the role `worker`"),
    ];
    for (from, to, words) in edits {
        demo.set(from, to);
        demo.run("").refused(&[words]);
        demo.set(to, from);
    }
    demo.assert_settled();
}

#[test]
fn a_machine_that_cannot_start_is_mended_before_it_is_started() {
    let demo = Demo::built(&[]);
    let vmid = demo.vmid("demo-workers-1");
    demo.site().edit_vm(vmid, "cores", Some("500"));
    demo.site().stop_vm(vmid);
    assert_eq!(demo.differences("demo-workers-1"), ["cores live", "power live"]);
    assert_eq!(demo.converge("").most_out_of_service("wait for Ready: done"), 0);
}

#[test]
fn machines_cannot_outgrow_their_hosts_and_the_map_shows_their_growth() {
    let demo = Demo::built(&[("size: 2,", "size: 2, hosts: [pve2],")]);
    let file = demo.read("cluster.yaml");
    let plan = |keys: &str| {
        demo.write("cluster.yaml", file.replace("size: 2,", &format!("size: 2, {keys},")));
        demo.sim("plan cluster.yaml --json")
    };
    plan("memory: 132GiB").refused(&["cluster.yaml:9", "256 GiB more of memory on `pve2`"]);
    plan("disk: 100TiB").refused(&["cluster.yaml:9", "more of storage `pve2/local-lvm`"]);
    plan("data-disks: [{ slot: 1, size: 100TiB }]").refused(&["more of storage"]);
    plan("cores: 65").refused(&["65 cores are more than the 64 of host `pve2`"]);

    let used = |keys| plan(keys).success().json()["hosts"][1]["used_memory"].as_u64().unwrap();
    assert_eq!(used("memory: 100GiB") - used("memory: 4GiB"), 192 << 30);
}

#[test]
fn a_guard_does_not_count_a_surge_machine() {
    let demo = Demo::new(&[("size: 1,", "size: 3, max-surge: 1,")]);
    demo.append("guards: [{ use: guardrails, settings: { quota: { machines: 5 } } }]\n");
    demo.converge("");
    demo.set("size: 3,", "size: 3, cores: 4,");
    assert!(demo.planned().contains(&"create demo-control-4".to_owned()));
    demo.converge("");
}
