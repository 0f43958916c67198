//! A bad flag stops at the first control plane, and taking it back heals that one.

use poolwright_model::wit::steps::Moment;

use crate::demo::Demo;
use crate::flavours::{Flavour, SETTINGS, THREE, for_each_flavour};
use crate::support::eventually;

fn give_flag(demo: &Demo, flavour: Flavour, flag: &str) {
    let setting = match flavour {
        Flavour::Kubeadm => "api-server-args: { FLAG: '1' }",
        Flavour::K3s => "server-config: { kube-apiserver-arg: [FLAG=1] }",
        Flavour::Talos => {
            "control-plane-patches: [{ cluster: { apiServer: { extraArgs: { FLAG: '1' } } } }],"
        }
    };
    demo.set(SETTINGS, &format!("{SETTINGS}{} ", setting.replace("FLAG", flag)));
}

/// Returns the control planes that the run did anything to.
fn run_with_bad_flag(demo: &Demo, flavour: Flavour) -> Vec<String> {
    give_flag(demo, flavour, "no-such-flag");
    let faults = demo.faults("bad-flags: [no-such-flag]");
    let steps = demo.steps_during(|| match flavour {
        // Talos takes the patch, and the run then waits ten minutes for the API server.
        Flavour::Talos => {
            let running = demo.start(faults);
            eventually("the wait", 120, || running.stderr().contains("API server is not running"));
            running.kill();
        }
        _ => drop(demo.run(faults).refused(&["demo-control-1", "unknown flag: --no-such-flag"])),
    });
    let changes = steps.into_iter().filter(|step| step.moment != Moment::Observe);
    let mut touched = Vec::from_iter(changes.map(|step| step.subject));
    touched.retain(|machine| machine.starts_with("demo-control-"));
    touched.dedup();
    touched
}

for_each_flavour!(a_bad_flag_stops_at_the_first_control_plane);
fn a_bad_flag_stops_at_the_first_control_plane(flavour: Flavour) {
    let demo = flavour.built(&[THREE]);
    let good = demo.read("cluster.yaml");
    assert_eq!(run_with_bad_flag(&demo, flavour), ["demo-control-1"]);
    demo.sim("doctor").refused(&[]);

    demo.write("cluster.yaml", good);
    assert_eq!(demo.planned(), ["update demo-control-1"]);
    demo.converge("");
    demo.sim("doctor").success();
    assert_eq!(demo.site().withdrawn(), [""; 0]);
}

for_each_flavour!(the_only_control_plane_is_healed_by_a_mended_flag: kubeadm Kubeadm, k3s K3s);
fn the_only_control_plane_is_healed_by_a_mended_flag(flavour: Flavour) {
    let demo = flavour.built(&[]);
    run_with_bad_flag(&demo, flavour);
    demo.set("no-such-flag", "v");
    demo.converge("");
    demo.sim("doctor").success();
}
