//! What happens to a machine at each moment of its life.

use poolwright_sdk::flavour::*;
use sha2::{Digest, Sha256};

use crate::configuration::Configuration;
use crate::release::Release;

pub const INSTALLER: &str = "installer";
pub const CONFIGURATION: &str = "configuration";
/// Long enough to pull images, install and reboot.
const BOOT_SECONDS: u32 = 900;
const UPGRADE_SECONDS: u32 = 1800;
/// For a snapshot of several gigabytes to travel.
const SNAPSHOT_SECONDS: u32 = 3600;
const OBSERVE_SECONDS: u32 = 30;

pub fn for_machine(
    machine: &Machine,
    configuration: &Configuration,
    release: &Release,
    installer: &str,
    follows_installer: bool,
) -> Vec<Unit> {
    let control_plane = machine.role == CONTROL_PLANE;
    let services: &[&str] = if control_plane { &["etcd", "kubelet"] } else { &["kubelet"] };
    let healthy = || services.iter().map(|service| health(service));
    let content = configuration.text();
    let apply = |allow_maintenance| configure(content.clone(), allow_maintenance);
    let upgrade = || upgrade(release, installer);
    let start = |name, moment, bootstrap: Option<Step>| {
        unit::once(name, moment).step(apply(true)).step(api()).steps(bootstrap).steps(healthy())
    };

    // A disk image may hold another version or schematic than the cluster runs. A control plane
    // that joins may be the second member, which cannot reboot: it waits for `installer`.
    let mut units = vec![start("join", Moment::Join, None).steps((!control_plane).then(upgrade))];
    if follows_installer {
        let unit = unit::converge(INSTALLER, Moment::AfterJoin, Impact::Drain);
        units.push(unit.step(upgrade()).steps(healthy()));
    }
    units.extend([
        unit::converge(CONFIGURATION, Moment::AfterJoin, configuration.cost_of_secrets())
            .step(apply(false))
            .steps(healthy()),
        service_settings(configuration),
        cost("boot-settings", Impact::Reboot, &configuration.needing_reboot()),
        unit::once("upgrade", Moment::Upgrade).step(upgrade()).steps(healthy()),
        renewal(configuration, apply(false)),
        reconnection(control_plane),
    ]);
    if control_plane {
        let bootstrap = wait("Bootstrap etcd", TalosCall::Bootstrap);
        units.push(start("initialise", Moment::Initialise, Some(bootstrap)).step(upgrade()));
        units.extend(etcd_member(&machine.name));
        units.extend(recovery(apply(true)));
    }
    units.extend(checks(control_plane));
    units
}

pub fn upgrade(release: &Release, installer: &str) -> Step {
    let target = TalosUpgrade { image: installer.to_owned(), version: release.talos.to_owned() };
    let title = format!("Bring Talos to {}", release.talos);
    step::talos(title, TalosCall::Upgrade(target)).deadline(UPGRADE_SECONDS)
}

fn configure(content: Text, allow_maintenance: bool) -> Step {
    let configuration = TalosConfiguration { content, allow_maintenance };
    wait("Apply the configuration", TalosCall::ApplyConfiguration(configuration))
}

/// Only the certificate that the kubelet serves is not rotated by itself. Talos discards it at boot
/// and when the kubelet's settings change, but not when the service is restarted.
fn renewal(configuration: &Configuration, change_back: Step) -> Unit {
    let change = configure(configuration.with_idle_kubelet_flag(), false);
    unit::once("renew", Moment::Renew)
        .step(change.titled("Have Talos discard the kubelet's certificate"))
        .step(change_back)
        .step(health("kubelet"))
}

/// A kubelet registers its Node only when it starts. That of a wiped control plane may have done
/// so before the host deleted the backup's Nodes. A new one has none to wait for yet.
fn reconnection(control_plane: bool) -> Unit {
    unit::once("reconnect", Moment::Reconnect)
        .step(wait("Restart the kubelet", TalosCall::RestartService("kubelet".to_owned())))
        .steps((!control_plane).then(|| health("kubelet")))
}

fn recovery(configure: Step) -> [Unit; 2] {
    let load = step::talos("Load the etcd snapshot", TalosCall::EtcdRecover);
    [
        unit::once("reset", Moment::Reset)
            .step(wait("Wipe /var, with etcd's data", TalosCall::WipeData)),
        (unit::once("restore", Moment::Restore).step(configure).step(api()))
            .step(load.deadline(SNAPSHOT_SECONDS))
            .step(health("etcd")),
    ]
}

fn checks(control_plane: bool) -> Vec<Unit> {
    let check = |name: &str, step: Step| {
        unit::once(name, Moment::Diagnose).step(step.deadline(OBSERVE_SECONDS))
    };
    let service = |name| check(name, health(name).titled(format!("Check {name}")));
    let mut checks = vec![service("cri"), service("kubelet")];
    if control_plane {
        checks.extend([service("etcd"), service("trustd"), check("static-pods", static_pods())]);
    }
    checks
}

fn static_pods() -> Step {
    step::talos("Check the control plane's pods", TalosCall::ControlPlaneHealth)
}

pub fn service_settings(configuration: &Configuration) -> Unit {
    cost("service-settings", Impact::Restart, &configuration.needing_restart())
}

/// Talos takes only whole configurations, so one unit applies every change, whatever it costs.
/// This one tells the host the cost: it is a new unit whenever `part` differs.
fn cost(name: &str, impact: Impact, part: &Tree) -> Unit {
    let digest = Sha256::digest(part.json().to_string());
    let short = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
    unit::converge(format!("{name}-{short:08x}"), Moment::AfterJoin, impact).step(api())
}

/// No machine is reset on leaving. Its disks are about to be deleted, and one that had switched
/// itself off would look dead to a run that resumes.
fn etcd_member(name: &str) -> [Unit; 5] {
    let probe = |step: Step| step.deadline(OBSERVE_SECONDS);
    let remove = TalosCall::EtcdRemoveMember(name.to_owned());
    [
        unit::once("credentials", Moment::Credentials).step(step::talos(
            "Fetch the kubeconfig",
            TalosCall::Kubeconfig(KUBECONFIG.to_owned()),
        )),
        unit::once("observe", Moment::Observe)
            .step(probe(health("etcd").titled("Check etcd")))
            .step(probe(health("kubelet").titled("Check kubelet")))
            .step(probe(static_pods()))
            .step(probe(step::talos("List etcd's members", TalosCall::EtcdMembers))),
        unit::once("snapshot", Moment::Snapshot).step(
            step::talos("Take an etcd snapshot", TalosCall::EtcdSnapshot(SNAPSHOT.to_owned()))
                .deadline(SNAPSHOT_SECONDS),
        ),
        unit::once("leave", Moment::Leave).step(step::talos("Leave etcd", TalosCall::EtcdLeave)),
        unit::once("remove", Moment::Remove)
            .step(step::talos("Remove the etcd member", remove).on_control_plane()),
    ]
}

/// Talos creates CoreDNS, kube-proxy and Flannel and never updates them, so an upgrade would leave
/// them behind.
pub fn manifests(release: &Release) -> Unit {
    let call = TalosCall::ApplyManifests(format!("{} {}", release.talos, release.kubernetes));
    unit::converge("manifests", Moment::AfterInitialise, Impact::Live)
        .step(wait("Update what Talos has installed", call).attempts(3))
}

/// The host waits for a machine that is not ready. No step here asks for retries, which would
/// only repeat what has failed for good, such as a rejected configuration.
pub fn wait(title: impl Into<String>, call: TalosCall) -> Step {
    step::talos(title, call).deadline(BOOT_SECONDS)
}

fn api() -> Step {
    wait("Wait for the Talos API", TalosCall::Version)
}

pub fn health(service: &str) -> Step {
    wait(format!("Wait for {service}"), TalosCall::ServiceHealth(service.to_owned()))
}
