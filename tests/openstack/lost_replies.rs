//! Every call that changes something takes effect, and the engine never hears of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use poolwright_model::text::sha256;

use crate::cloud::{Cloud, DESTROY, ONE, PLAN, RUN, project, text};
use crate::proxy::Proxy;
use crate::support::{Project, eventually};

const DISK: &str = "QFI\u{1} stands for a disk image";

/// One of everything that the engine can make.
fn cluster(name: &str) -> Project {
    Cloud::admin().offer_instance_type("SCS-2V-4", 2, 0);
    let project = project(&format!(
        "name: {name}
flavour: {{ use: kubeadm, version: v1.34.3 }}
admin-access: [198.51.100.0/24]
endpoint: {{ load-balancer: 192.168.0.5, public: Ext-Net }}
networks:
  lan: {{ cidr: 192.168.0.0/24, gateway: 192.168.0.1, openstack: {{ router: Ext-Net }} }}
defaults:
  image: {{ path: ./disk.raw, sha256: '{}', properties: {{ hw_firmware_type: uefi }} }}
  openstack: {{ instance-type: d2-2 }}
pools:
  control:
    role: control-plane
    size: 1
    addresses: 192.168.0.11
    data-disks: [{{ slot: 1, size: 4GiB }}]
    openstack: {{ public: {{ network: Ext-Net, kind: floating }} }}
  workers:
    size: 1
    data-disks: [{{ slot: 1, size: 1GiB }}]
    openstack: {{ instance-type: SCS-2V-4, public: {{ network: Ext-Net, kind: ipv4 }} }}
",
        sha256(DISK)
    ));
    project.write("disk.raw", DISK);
    project
}

/// The calls that only a later run makes.
fn edit(project: &Project) {
    project.edit("cluster.yaml", "size: 1GiB }", "size: 2GiB }, { slot: 2, size: 1GiB }");
    project.edit("cluster.yaml", "198.51.100.0/24", "198.51.100.0/25");
}

/// The calls whose replies were dropped. Each is dropped only the first time that it is made.
type Dropped = Arc<Mutex<HashSet<(String, String, Vec<u8>)>>>;

fn drop_each_reply_once(project: &mut Project) -> (Proxy, Dropped) {
    let dropped = Dropped::default();
    let seen = dropped.clone();
    let proxy = Proxy::start(project, move |call| {
        let key = (call.method.clone(), call.url.clone(), call.body.clone());
        !call.is_mutating() || !seen.lock().unwrap().insert(key)
    });
    (proxy, dropped)
}

fn check_built(cloud: &Cloud, name: &str, before: &BTreeSet<String>) {
    let mut made = BTreeMap::<_, usize>::new();
    let after = cloud.everything(&[ONE]);
    for line in after.difference(before) {
        *made.entry(line.split(' ').nth(1).unwrap()).or_default() += 1;
    }
    let wanted = [
        ("floatingips", 2),
        ("images", 1),
        ("lbaas/loadbalancers", 1),
        ("networks", 1),
        ("os-server-groups", 2),
        ("ports", 5),
        ("routers", 1),
        ("security-groups", 3),
        ("servers", 2),
        ("subnets", 1),
        ("volumes", 4),
    ];
    assert_eq!(made, wanted.into(), "{after:#?}");

    for (machine, ports) in [("control-1", 1), ("workers-1", 2)] {
        let server = cloud.named(ONE, "servers/detail", &format!("{name}-{machine}"));
        assert_eq!(server["status"], "ACTIVE");
        assert_eq!(
            cloud.list(ONE, &format!("ports?device_id={}", text(&server["id"]))).len(),
            ports
        );
    }
    let port = cloud.named(ONE, "ports", &format!("{name}-control-1-lan"));
    assert_eq!(port["fixed_ips"][0]["ip_address"], "192.168.0.11");
    assert_eq!(cloud.list(ONE, &format!("floatingips?port_id={}", text(&port["id"]))).len(), 1);
    let pool = cloud.named(ONE, "lbaas/pools", &format!("{name}-api"));
    assert_eq!(pool["members"].as_array().unwrap().len(), 1);
    let disk = |n| cloud.named(ONE, "volumes/detail", &format!("{name}-workers-1-disk-{n}"));
    assert_eq!((&disk(1)["size"], text(&disk(2)["status"])), (&2.into(), "in-use"));
    let image = cloud.list(ONE, "images?hw_firmware_type=uefi").remove(0);
    assert_eq!((text(&image["status"]), &image["size"]), ("active", &DISK.len().into()));
}

/// Kills the engine at each dropped reply and starts it again, until it ends by itself.
fn rerun_until_done(project: &Project, line: &str, proxy: &Proxy, dropped: &Dropped) -> usize {
    for kills in 0..60 {
        let before = dropped.lock().unwrap().len();
        let mut running = project.spawn(line);
        let mut has_ended = false;
        eventually("a dropped reply or the end", 180, || {
            has_ended = running.child.try_wait().unwrap().is_some();
            has_ended || dropped.lock().unwrap().len() > before
        });
        if has_ended {
            running.wait().success();
            return kills;
        }
        running.kill();
        proxy.drain();
    }
    panic!("`engine {line}` makes new calls without end");
}

#[test]
#[ignore = "needs the OpenStack lab"]
fn a_rerun_after_each_lost_reply_and_a_kill_gives_exactly_the_cluster_and_then_nothing() {
    let (cloud, mut project) = (Cloud::member(), cluster("killed"));
    let before = cloud.everything(&[ONE]);
    let (proxy, dropped) = drop_each_reply_once(&mut project);

    let mut kills = rerun_until_done(&project, RUN, &proxy, &dropped);
    edit(&project);
    kills += rerun_until_done(&project, RUN, &proxy, &dropped);
    check_built(&cloud, "killed", &before);
    project.assert_no_changes(PLAN);
    kills += rerun_until_done(&project, DESTROY, &proxy, &dropped);
    assert_eq!(cloud.everything(&[ONE]), before);

    let dropped = dropped.lock().unwrap().len();
    println!("{dropped} replies dropped, {kills} kills");
    assert!(dropped >= 40, "only {dropped} calls went through the proxy");
}

#[test]
#[ignore = "needs the OpenStack lab"]
fn one_run_gets_past_every_lost_reply_by_itself() {
    let (cloud, mut project) = (Cloud::member(), cluster("patient"));
    let before = cloud.everything(&[ONE]);
    let (_proxy, dropped) = drop_each_reply_once(&mut project);

    project.engine(RUN).success();
    edit(&project);
    project.engine(RUN).success();
    check_built(&cloud, "patient", &before);
    project.assert_no_changes(PLAN);
    project.engine(DESTROY).success();
    assert_eq!(cloud.everything(&[ONE]), before);
    assert!(dropped.lock().unwrap().len() >= 40);
}
