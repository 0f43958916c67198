//! Takes a control plane out of the endpoint before it is interrupted, and puts it back. Nothing
//! of this outlasts a reboot.

use crate::flavour::*;

use crate::linux::network::speaks_ipv6;
use crate::linux::script::{AWAIT, Script};
use crate::linux::vip::{self, KubeVip};
use crate::linux::{diagnose, script};

/// `is_withdrawn`, `filter_connections` and `take_back`.
pub const FIREWALL: &str = include_str!("../sh/firewall.sh");

const WITHDRAW: Script = script!("withdraw", FIREWALL);
const HAND_OVER_VIP: Script = script!("hand-over-vip", AWAIT, FIREWALL);
const RESUME: Script = script!("resume", FIREWALL);
const CHECK: Script = script!("check-withdrawn", FIREWALL);

/// For requests under way to end, and for a balancer to notice.
const SETTLE_SECONDS: &str = "5";

pub fn units(cluster: &Cluster, machine: &Machine, kube_vip: &KubeVip) -> Vec<Unit> {
    units_with(cluster, machine, kube_vip, step::run("Let requests end", ["sleep", SETTLE_SECONDS]))
}

/// `move_clients` runs once no new connection comes through the endpoint, and sees to those that
/// are open. A cluster with no endpoint has none of these units.
pub fn units_with(
    cluster: &Cluster,
    machine: &Machine,
    kube_vip: &KubeVip,
    move_clients: Step,
) -> Vec<Unit> {
    if cluster.endpoint.kind == EndpointKind::Direct {
        return Vec::new();
    }
    let turn_away = match vip::address(cluster) {
        Some(vip) => HAND_OVER_VIP.run("Hand over the VIP", argv![vip]),
        None => {
            let family = if speaks_ipv6(machine) { "6" } else { "4" };
            let mut arguments = argv![family, cluster.pod_ranges.join(" ")];
            arguments.extend(kube_vip.kubeconfigs.iter().map(|&path| Text::from(path)));
            WITHDRAW.run("Refuse the endpoint's connections", arguments)
        }
    };
    vec![
        unit::once("withdraw", Moment::Withdraw).step(turn_away).step(move_clients),
        unit::once("resume", Moment::Resume)
            .step(RESUME.run("Take the endpoint's connections", argv![])),
        diagnose::check("withdrawn", CHECK.run("Check that it takes connections", argv![])),
    ]
}
