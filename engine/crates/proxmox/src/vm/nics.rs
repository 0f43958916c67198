//! How a VM's NICs differ from what is wanted. Their other options, such as a rate limit, stay.

use poolwright_model::hardware::NicSpec;
use poolwright_model::plan::Impact;
use poolwright_model::units::Mac;

use super::Vm;
use super::drift::{Drift, Goal};
use super::property::{Properties, is_true};
use super::settings::NONE;
use crate::options::ProxmoxHardware;

const VIRTIO: &str = "virtio";

pub fn mtu_field(index: usize) -> String {
    format!("net{index}.mtu")
}

/// A template's NIC without what ties it to a network, if it has more than is usual.
pub fn own_options(mut nic: Properties) -> Option<String> {
    ["bridge", "tag", "trunks", "mtu"].iter().for_each(|option| nic.set(option, None::<u8>));
    set_identity(&mut nic, false, None);
    Some(nic.to_string()).filter(|options| options != VIRTIO)
}

pub fn compare(drift: &mut Drift, vm: &Vm, goal: Goal<'_>) {
    for (index, spec) in goal.machine.hardware.nics.iter().enumerate() {
        compare_nic(drift, vm, goal, index, spec);
    }
}

fn compare_nic(drift: &mut Drift, vm: &Vm, goal: Goal<'_>, index: usize, spec: &NicSpec) {
    let (key, network) = (format!("net{index}"), format!("networks.{}", spec.name));
    let is_new = goal.born_with.is_empty();
    let nics = if is_new { &goal.machine.nics } else { goal.born_with };
    let mac = nics.get(index).and_then(|nic| nic.mac);
    // Only one that was removed comes back: first boot gave a further one no address.
    if vm.get(&key).is_none() && mac.is_none() && !is_new {
        return;
    }
    let mut nic = Properties::parse(vm.get(&key).or(vm.original(&key)).unwrap_or(VIRTIO), "model");
    let (shown, mut live) = (drift.differences.len(), nic.clone());

    let mtu = spec.network.mtu.map(|mtu| mtu.to_string());
    nic.set("bridge", spec.network.bridge.as_ref());
    nic.set("tag", spec.network.vlan);
    nic.set("mtu", mtu.as_deref().or(vm.original(&mtu_field(index))));
    for (field, option) in [("bridge", "bridge"), ("vlan", "tag"), ("mtu", "mtu")] {
        let [from, to] = [&live, &nic].map(|nic| nic.get(option).unwrap_or(NONE));
        drift.note(format!("{network}.{field}"), from, to, Impact::Reboot);
    }
    let (options, reboot) = (goal.machine.hardware.proxmox(), |_: &str| Impact::Reboot);
    let field = |name: &str| match index {
        0 => format!("proxmox.{name}"),
        _ => format!("proxmox.{name} of {key}"),
    };
    let filtered = live.flag("firewall").unwrap_or(false).to_string();
    if let Some(to) = drift.manage(vm, &field("firewall"), &filtered, options.firewall, reboot) {
        nic.set("firewall", is_true(&to).then_some(1));
    }
    let queues = live.get("queues").unwrap_or("1");
    if let Some(to) = drift.manage(vm, &field("nic-queues"), queues, options.nic_queues, reboot) {
        nic.set("queues", Some(to).filter(|to| to != "1"));
    }
    if let Some((from, to)) = vm.mac(index).zip(mac) {
        drift.note("macs", from, to, Impact::Reboot);
    }

    // Only VirtIO has an MTU or queues.
    let needs_virtio = is_new && (mtu.is_some() || options.nic_queues.is_some());
    set_identity(&mut nic, needs_virtio, mac.or(vm.mac(index)));
    set_identity(&mut live, false, vm.mac(index));
    if is_new {
        // The cluster file says which VLAN it is on.
        ["link_down", "trunks"].iter().for_each(|option| nic.set(option, None::<u8>));
    }
    if vm.get(&key).is_none() {
        drift.differences.truncate(shown);
        drift.note(network, "no NIC", "a NIC", Impact::Reboot);
    }
    if vm.get(&key).is_none() || nic != live {
        drift.edit.set(&key, nic);
    }
}

/// The key of a NIC's MAC is its model.
fn set_identity(nic: &mut Properties, needs_virtio: bool, mac: Option<Mac>) {
    let keyed = nic.iter().find(|(_, value)| value.parse::<Mac>().is_ok());
    let keyed = keyed.map(|(key, _)| key.to_owned());
    keyed.iter().for_each(|key| nic.set(key, None::<Mac>));
    let model = nic.main.take().or(keyed).filter(|_| !needs_virtio);
    let model = model.unwrap_or_else(|| VIRTIO.to_owned());
    match mac {
        Some(mac) => nic.set(&model, Some(mac)),
        None => nic.main = Some(model),
    }
}
