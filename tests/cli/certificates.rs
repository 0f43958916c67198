//! Certificates are renewed in good time, on demand, and after they have lapsed.

use poolwright_model::wit::steps::Moment;
use poolwright_sim::Age;
use serde_json::Value;

use crate::demo::Demo;
use crate::flavours::{CONTROL_PLANES, Flavour, THREE, changed_by, for_each_flavour, subjects};

fn earliest_expiry(demo: &Demo) -> Value {
    demo.sim("status --json").success().json()["earliest_expiry"].take()
}

fn days_left(demo: &Demo) -> i64 {
    let at: jiff::Timestamp = earliest_expiry(demo)["at"].as_str().unwrap().parse().unwrap();
    (at.duration_since(jiff::Timestamp::now()).as_hours() + 12).div_euclid(24)
}

fn kubeconfig(demo: &Demo) -> String {
    demo.sim("kubeconfig").success().stdout
}

for_each_flavour!(a_run_renews_them_before_they_expire: kubeadm Kubeadm, k3s K3s);
fn a_run_renews_them_before_they_expire(flavour: Flavour) {
    let demo = flavour.built(&[THREE]);
    let old = kubeconfig(&demo);
    assert_eq!(days_left(&demo), 365);
    demo.site().age_certificates(Age::Due);
    assert_eq!((days_left(&demo), &earliest_expiry(&demo)["due"]), (10, &true.into()));
    let planned = demo.planned();
    assert!(CONTROL_PLANES.iter().all(|m| planned.contains(&format!("update {m}"))), "{planned:?}");

    let steps = demo.steps_during(|| drop(demo.converge("")));
    assert_eq!(subjects(&steps, Moment::Renew)[..3], CONTROL_PLANES);
    assert_eq!(subjects(&steps, Moment::Withdraw)[..3], CONTROL_PLANES);
    assert_eq!((days_left(&demo), demo.site().withdrawn()), (365, vec![]));
    assert_ne!(kubeconfig(&demo), old);
}

for_each_flavour!(a_cluster_whose_certificates_have_lapsed_comes_back);
fn a_cluster_whose_certificates_have_lapsed_comes_back(flavour: Flavour) {
    let demo = flavour.built(&[THREE]);
    for command in ["renew --yes", "run --yes"] {
        demo.site().age_certificates(Age::Lapsed);
        // Talos renews all but the kubeconfig by itself.
        assert_eq!(earliest_expiry(&demo)["lapsed"], flavour != Flavour::Talos);
        assert_ne!(demo.planned(), [""; 0]);
        if flavour != Flavour::Talos {
            demo.sim("reboot workers --yes").refused(&["have lapsed", "`engine renew`"]);
        }
        demo.sim(command).success();
        demo.assert_settled();
        assert_eq!(days_left(&demo), 365);
    }
}

for_each_flavour!(renew_does_it_now_and_applies_no_edit);
fn renew_does_it_now_and_applies_no_edit(flavour: Flavour) {
    let demo = flavour.demo(&[THREE]);
    demo.converge(demo.faults("certificate-days: 300"));
    assert_eq!(days_left(&demo), 300);
    demo.set("size: 2", "size: 4");
    let renew = || drop(demo.sim("renew --yes").success());
    let steps = demo.steps_during(|| assert_eq!(changed_by(&demo, |vm| vm.boots, renew), [""; 0]));
    assert_eq!(subjects(&steps, Moment::Renew)[..3], CONTROL_PLANES);
    demo.set("size: 4", "size: 2");
    demo.assert_settled();
    assert_eq!(days_left(&demo), 365);
}

#[test]
fn a_renewal_that_fails_stops_there_and_the_next_run_goes_on() {
    let demo = Flavour::Kubeadm.built(&[THREE]);
    let faults = demo.faults("failing-steps: [demo-control-2 Renew the certificates]");
    let steps = demo.steps_during(|| {
        demo.sim(&format!("renew --yes {faults}")).refused(&["demo-control-2"]);
    });
    assert_eq!(subjects(&steps, Moment::Renew), CONTROL_PLANES[..2]);
    assert_eq!(demo.site().withdrawn(), [""; 0]);
    let steps = demo.steps_during(|| drop(demo.converge("")));
    assert_eq!(subjects(&steps, Moment::Renew)[..2], CONTROL_PLANES[1..]);
}

#[test]
fn a_refused_kubeconfig_is_fetched_anew_and_nothing_is_restarted() {
    let demo = Flavour::Kubeadm.built(&[]);
    demo.set("size: 2", "size: 1");
    let faults = demo.faults("refused-kubeconfig: true");
    let steps = demo.steps_during(|| drop(demo.converge(faults)));
    assert_eq!(subjects(&steps, Moment::Credentials), ["demo-control-1"]);
    assert_eq!(subjects(&steps, Moment::Renew), [""; 0]);
    assert_eq!(demo.vm_names(), ["demo-control-1", "demo-workers-1"]);
}
