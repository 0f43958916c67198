//! How a VM differs from what is wanted. A plan shows this, and an update acts on it.

use std::collections::BTreeMap;

use poolwright_model::Problem;
use poolwright_model::hardware::{Addressing, Hardware, NicSpec};
use poolwright_model::machine::{Machine, Nic};
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::units::Size;

use super::property::{Properties, is_true};
use super::{Edit, Vm, disks, first_boot, split_key};
use crate::options::ProxmoxHardware;
use crate::tags::{self, TagRules};

/// What a VM is compared with.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub machine: &'a Machine,
    /// The MACs that the VM was made with.
    pub born_with: &'a [Nic],
    pub tag_rules: &'a TagRules,
}

#[derive(Debug, Default)]
pub struct Drift {
    pub differences: Vec<Difference>,
    pub edit: Edit,
    /// The tags to write. They go in a call of their own, which Proxmox may refuse.
    pub tags: Option<Vec<String>>,
    /// The disks that `edit` adds.
    pub new_disks: Vec<String>,
    /// Disks to grow, each to an absolute size, so that a repeat changes nothing.
    pub grow: Vec<(String, Size)>,
    /// The bytes that the new and the growing disks add, by storage.
    pub storages: BTreeMap<String, u64>,
    /// Other settings that its next start changes.
    pub unmanaged_pending: Vec<String>,
}

impl Drift {
    /// Compares only the values in force.
    pub(super) fn in_force(vm: &Vm, goal: Goal<'_>) -> Result<Self, Problem> {
        let Goal { machine: wanted, born_with, tag_rules } = goal;
        let mut drift = Self::default();
        drift.compare_options(vm, wanted, tag_rules);
        drift.compare_compute(vm, &wanted.hardware);
        disks::compare(&mut drift, vm, wanted)?;
        for (index, spec) in wanted.hardware.nics.iter().enumerate() {
            drift.compare_nic(vm, index, spec, born_with.get(index));
        }
        if let Some(drive) = vm.cloud_init_drive()
            && let Some(storage) = &wanted.hardware.proxmox().cloud_init_storage
        {
            drift.outdated(
                "proxmox.cloud-init-storage",
                drive.storage().unwrap_or("none"),
                storage,
            );
        }
        Ok(drift)
    }

    /// Proxmox would replug a running VM's NIC at once, so that part waits until the VM is off.
    pub fn edit_while_running(mut self) -> Edit {
        self.edit.set.retain(|key, _| !matches!(split_key(key), Some(("net", _))));
        self.edit
    }

    /// Notes a difference, if there is one, and says whether there was.
    pub fn note(
        &mut self,
        field: impl Into<String>,
        from: impl ToString,
        to: impl ToString,
        impact: Impact,
    ) -> bool {
        let difference = Difference::new(field, from, to, impact);
        let differs = difference.from != difference.to;
        self.differences.extend(differs.then_some(difference));
        differs
    }

    /// Notes a difference that only a new machine mends.
    pub fn outdated(&mut self, field: impl Into<String>, from: impl ToString, to: impl ToString) {
        self.note(field, from, to, Impact::NewMachinesOnly);
    }

    fn compare_options(&mut self, vm: &Vm, wanted: &Machine, tag_rules: &TagRules) {
        let hardware = &wanted.hardware;
        if self.note("name", vm.get("name").unwrap_or("none"), &wanted.name, Impact::Live) {
            self.edit.set("name", &wanted.name);
        }

        let live = vm.tags();
        let tags = tag_rules.reconcile(&live, &hardware.tags);
        if self.note("tags", tags::shown(&live), tags::shown(&tags), Impact::Live) {
            self.tags = Some(tags);
        }

        let on_boot = hardware.proxmox().start_on_boot;
        if self.note("proxmox.start-on-boot", vm.flag("onboot"), on_boot, Impact::Live) {
            self.edit.set("onboot", u8::from(on_boot));
        }

        let mut agent = vm.properties("agent", "enabled");
        let (live, enabled) = (agent.main.as_deref().is_some_and(is_true), has_agent(hardware));
        if self.note("proxmox.agent", live, enabled, Impact::Reboot) {
            agent.main = Some(u8::from(enabled).to_string());
            self.edit.set("agent", agent);
        }
    }

    fn compare_compute(&mut self, vm: &Vm, hardware: &Hardware) {
        for (key, wanted) in [("cores", hardware.cores), ("sockets", hardware.sockets)] {
            if self.note(key, vm.get(key).unwrap_or("1"), wanted, Impact::Reboot) {
                self.edit.set(key, wanted);
                self.edit.ensure(vm, "vcpus", None);
            }
        }

        let wanted = disks::mebibytes(hardware.memory);
        let live = vm.properties("memory", "current").main.and_then(|mib| mib.parse().ok());
        if self.note("memory", Size::mib(live.unwrap_or(512)), Size::mib(wanted), Impact::Reboot) {
            self.edit.set("memory", wanted);
            let balloon = vm.get("balloon").and_then(|mib| mib.parse::<u64>().ok());
            if balloon.is_some_and(|balloon| balloon > wanted) {
                self.edit.set("balloon", wanted);
            }
        }

        let (mut cpu, wanted) = (vm.properties("cpu", "cputype"), &hardware.proxmox().cpu_type);
        if self.note("proxmox.cpu-type", vm.cpu_type(), wanted, Impact::Reboot) {
            cpu.main = Some(wanted.clone());
            self.edit.set("cpu", cpu);
        }
    }

    fn compare_nic(&mut self, vm: &Vm, index: usize, spec: &NicSpec, born_with: Option<&Nic>) {
        let (key, network) = (format!("net{index}"), format!("networks.{}", spec.name));
        let mac = born_with.and_then(|nic| nic.mac);
        if vm.get(&key).is_none() {
            // Only one that was removed comes back: first boot gave a new one no address.
            if mac.is_some() {
                self.note(network, "no NIC", "a NIC", Impact::Reboot);
                self.edit.set(&key, connected(first_boot::virtio_nic(mac), spec));
            }
            return;
        }

        let live = vm.properties(&key, "model");
        let mut wanted = connected(live.clone(), spec);
        let mut differs = false;
        for (field, option) in [("bridge", "bridge"), ("vlan", "tag"), ("mtu", "mtu")] {
            let [from, to] = [&live, &wanted].map(|nic| nic.get(option).unwrap_or("none"));
            differs |= self.note(format!("{network}.{field}"), from, to, Impact::Reboot);
        }
        if let Some((from, to)) = vm.mac(index).zip(mac)
            && self.note("macs", from, to, Impact::Reboot)
        {
            let model = live.iter().find(|(_, value)| value.parse() == Ok(from));
            wanted.set(model.map_or("virtio", |(model, _)| model), Some(to));
            differs = true;
        }
        if differs {
            self.edit.set(&key, wanted);
        }
    }
}

/// The guest agent is declared only where it is needed, because Proxmox waits for one that is not
/// there.
pub fn has_agent(hardware: &Hardware) -> bool {
    hardware.proxmox().agent || discovers(hardware)
}

pub fn discovers(hardware: &Hardware) -> bool {
    hardware.nics.iter().any(|nic| nic.addressing == Addressing::Discovered)
}

pub fn connected(mut nic: Properties, spec: &NicSpec) -> Properties {
    nic.set("bridge", spec.network.bridge.as_ref());
    nic.set("tag", spec.network.vlan);
    nic.set("mtu", spec.network.mtu);
    nic
}
