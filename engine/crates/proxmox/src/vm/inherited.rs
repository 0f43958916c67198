//! What a clone keeps of its template where the engine has a default, and what it sheds because it
//! would harm a node. Whatever is not named here stays as it was cloned.

use poolwright_model::Labels;
use poolwright_model::hardware::{Bus, Hardware};

use super::settings::{AGENT, BALLOON, CPU_TYPE};
use super::{Edit, Vm, disks, nics};

/// They lack instructions that many container images take for granted.
const OUTDATED_CPUS: [&str; 4] = ["kvm32", "kvm64", "qemu32", "qemu64"];

/// For the clone's mark. They are taken from the template, because a clone loses some on its way to
/// another host.
pub fn original_values(template: &Vm, hardware: &Hardware) -> Labels {
    let mut values = Labels::new();
    let mut keep = |field: &str, value: &str| drop(values.insert(field.into(), value.into()));
    if !OUTDATED_CPUS.contains(&&*template.cpu_type()) {
        keep(CPU_TYPE, &template.cpu_type());
    }
    if template.has_agent() {
        keep(AGENT, "true");
    }
    // A kubelet counts on all the memory that it saw at its start.
    if template.get("balloon").is_some_and(|least| least != "0") {
        keep(BALLOON, "true");
    }
    if let Some(boot) = template.boot_disk() {
        for option in disks::options_of_bus(hardware.root.bus.name()) {
            if let Some(value) = boot.properties.get(option) {
                keep(&format!("disk.{option}"), value);
            }
        }
    }
    for (index, spec) in hardware.nics.iter().enumerate() {
        let nic = template.properties(&format!("net{index}"), "model");
        // Another bridge may not carry it.
        if let Some(mtu) =
            nic.get("mtu").filter(|_| nic.get("bridge") == spec.network.bridge.as_deref())
        {
            keep(&nics::mtu_field(index), mtu);
        }
        nics::own_options(nic).inspect(|options| keep(&format!("net{index}"), options));
    }
    values
}

/// For the mark of a VM that others made, on which no default may change anything.
pub fn present_values(vm: &Vm) -> Labels {
    let mut values = Labels::from([(CPU_TYPE.to_owned(), vm.cpu_type())]);
    values.extend(vm.has_agent().then(|| (AGENT.to_owned(), "true".to_owned())));
    if let Some(boot) = vm.boot_disk() {
        values.insert("disk.discard".to_owned(), "ignore".to_owned());
        for option in disks::options_of_bus(Bus::Scsi.name()) {
            values.extend(
                boot.properties.get(option).map(|it| (format!("disk.{option}"), it.to_owned())),
            );
        }
    }
    for (key, index) in vm.numbered("net") {
        let mtu = vm.properties(key, "model").get("mtu").map(str::to_owned);
        values.extend(mtu.map(|mtu| (nics::mtu_field(index.into()), mtu)));
    }
    values
}

pub fn shed(edit: &mut Edit, vm: &Vm) {
    // A NUMA node's memory and cores are fixed, and `vcpus` leaves cores unplugged. The others
    // halt the guest or set its clock wrong.
    let nodes = vm.numbered("numa").map(|(key, _)| key);
    for key in nodes.chain(["vcpus", "freeze", "localtime", "startdate"]) {
        edit.ensure(vm, key, None);
    }
    // Without these it cannot shut down in order, or stays off after a reboot.
    for key in ["acpi", "reboot"].into_iter().filter(|key| !vm.flag(key)) {
        edit.ensure(vm, key, None);
    }
    // A guest gets all but 1 GiB of pluggable memory offline.
    let pluggable = Vec::from_iter(vm.get("hotplug").unwrap_or_default().split(','));
    if pluggable.contains(&"memory") {
        let rest = Vec::from_iter(pluggable.into_iter().filter(|kind| *kind != "memory"));
        edit.set("hotplug", if rest.is_empty() { "0".to_owned() } else { rest.join(",") });
    }
}
