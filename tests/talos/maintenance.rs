//! `renew`, `reboot` and `doctor`.

use crate::fixture::{CONTROL_1, Fixture, running, turns};
use crate::simulator::Event::*;

#[test]
fn a_renewal_gives_a_new_kubeconfig_and_each_kubelet_a_new_certificate_with_no_reboot() {
    let cluster = running("v1.12.6", 3, 1);
    let seen =
        |cluster: &Fixture| {
            let world = cluster.talos.world();
            let machines = world.machines.values();
            Vec::from_iter(machines.map(|it| {
                (it.kubelet_certificates, it.boot, it.configuration.clone().unwrap().text)
            }))
        };
    let (before, kubeconfig) = (seen(&cluster), cluster.engine("kubeconfig").stdout);
    cluster.engine("renew --yes");
    for (old, new) in before.into_iter().zip(seen(&cluster)) {
        assert!(new.0 > old.0 && (new.1, new.2) == (old.1, old.2));
    }
    assert_ne!(cluster.engine("kubeconfig").stdout, kubeconfig);
    cluster.assert_settled();
}

#[test]
fn machines_are_drained_and_rebooted_in_turn_but_have_no_packages_to_update() {
    let cluster = running("v1.12.6", 3, 1);
    let ran = cluster.spawn("reboot --all --update-packages --yes").wait();
    ran.refused(&["talos", "packages"]);
    assert_eq!(cluster.talos.world().events, []);

    cluster.engine("reboot --all --yes");
    let order = turns(&cluster, Cordoned, Uncordoned);
    assert_eq!((order.len(), cluster.who(PoweredOff)), (4, order));
    cluster.assert_settled();
}

#[test]
fn doctor_names_each_trouble_and_shows_the_log_without_its_secrets() {
    let cluster = running("v1.12.6", 1, 2);
    let token = cluster.bundle["cluster"]["secret"].as_str().unwrap();
    cluster.talos.world().machines.values_mut().for_each(|it| it.runtime.set_clock(0));
    // Nothing answers at the simulated VIP.
    let healthy = cluster.spawn("doctor --json").wait().stdout;

    let mut world = cluster.talos.world();
    let [control, full, late] =
        Vec::from_iter(world.machines.values_mut()).try_into().ok().unwrap();
    control.runtime.crashing.insert("trustd", format!("cannot use {token} today\n"));
    let scheduler = control.runtime.containers.get_mut("kube-scheduler").unwrap();
    scheduler.last_words = Some("out of luck\n".into());
    full.free_bytes = 1 << 20;
    late.runtime.set_clock(-600);
    drop(world);
    let ran = cluster.spawn("doctor --json").wait().refused(&[]);
    for words in ["trustd is not healthy", "kube-scheduler is not", "/var", "behind"] {
        assert!(
            ran.stdout.contains(words) && !healthy.contains(words),
            "{words}\n{ran}\n{healthy}"
        );
    }
    let logs = cluster.spawn(&format!("doctor {CONTROL_1}")).wait().refused(&[]).to_string();
    assert!(logs.contains("cannot use «value» today") && logs.contains("out of luck"), "{logs}");
    assert!(!format!("{ran}{logs}").contains(token));
    assert_eq!(cluster.what(CONTROL_1), []);
}
