//! Machines that others configured. Theirs is only ever edited, one value at a time.

use poolwright_sdk::flavour::*;
use sha2::{Digest, Sha256};

use crate::Talos;
use crate::configuration::Configuration;
use crate::release::Release;
use crate::units::{self, health, wait};

pub fn units(
    ordinary: Vec<Unit>,
    machine: &Machine,
    configuration: &Configuration,
    release: &Release,
    installer: &str,
) -> Vec<Unit> {
    let edit = |title: &str, edit| wait(title, TalosCall::EditConfiguration(edit));
    // With its own version, another installer would still cost a reboot.
    let is_behind = machine
        .installed
        .iter()
        .any(|it| it.component == Talos::NAME && it.version != release.talos);
    let version = TalosEdit::KubernetesVersion(release.kubernetes.to_owned());
    let upgrade = unit::once("upgrade", Moment::Upgrade)
        .steps(is_behind.then(|| units::upgrade(release, installer)))
        .step(edit(&format!("Bring Kubernetes to {}", release.kubernetes), version))
        .steps((machine.role == CONTROL_PLANE).then(|| health("etcd")))
        .step(health("kubelet"));
    // As on an ordinary machine, a flag with no effect comes and goes.
    let renew = unit::once("renew", Moment::Renew)
        .step(edit(
            "Have Talos discard the kubelet's certificate",
            TalosEdit::SetKubeletFlag(("help".into(), "false".into())),
        ))
        .step(edit("Take that change back", TalosEdit::UnsetKubeletFlag("help".into())))
        .step(health("kubelet"));

    let settings =
        configuration.needing_restart().json().to_string().replace(release.kubernetes, "");
    let digest =
        Sha256::digest(settings).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    // It never runs.
    let settings = step::talos("Note the settings", TalosCall::ServiceHealth(digest));
    adopted::units(ordinary, vec![upgrade, renew], settings)
}
