//! How a VM differs from what is wanted. A plan shows this, and an update acts on it.

use std::collections::BTreeMap;

use poolwright_model::machine::{Machine, Nic};
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::units::Size;
use poolwright_model::{Labels, Problem};

use super::{Edit, Vm, disks, firmware, nics, pci, settings, split_key};
use crate::options::{PciDevice, ProxmoxHardware};
use crate::tags::TagRules;

/// What a VM is compared with.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub machine: &'a Machine,
    /// The MACs that the VM was made with. None until it has been set up.
    pub born_with: &'a [Nic],
    /// The tags that the cluster file has given it.
    pub own_tags: &'a [String],
    pub tag_rules: &'a TagRules,
}

#[derive(Debug, Default)]
pub struct Drift {
    pub differences: Vec<Difference>,
    pub edit: Edit,
    /// The tags to write. They go in a call of their own, which Proxmox may refuse.
    pub tags: Option<Vec<String>>,
    /// What `edit` is the first to change, for the mark.
    pub original: Labels,
    /// Its mapped devices, if `edit` changes them.
    pub pci: Option<Vec<PciDevice>>,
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
        let (wanted, mut drift) = (goal.machine, Self::default());
        settings::compare(&mut drift, vm, goal);
        firmware::compare(&mut drift, vm, &wanted.hardware);
        pci::compare(&mut drift, vm, &wanted.hardware);
        disks::compare(&mut drift, vm, wanted)?;
        nics::compare(&mut drift, vm, goal);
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

    /// Proxmox would replug a running VM's NIC at once, and keep the volume of a TPM that is taken
    /// back. So those wait until the VM is off.
    pub fn edit_while_running(mut self) -> Edit {
        self.edit.set.retain(|key, _| !matches!(split_key(key), Some(("net" | "tpmstate", _))));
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

    /// Compares a setting that is left alone until the cluster file states it. Once the file leaves
    /// it out again, it goes back to what it was. Returns its new value, if it has to change.
    pub(super) fn manage(
        &mut self,
        vm: &Vm,
        field: &str,
        live: &str,
        stated: Option<impl ToString>,
        impact: impl FnOnce(&str) -> Impact,
    ) -> Option<String> {
        let original = vm.original(field);
        let wanted = stated.map(|value| value.to_string()).or(original.map(str::to_owned))?;
        let impact = impact(&wanted);
        if !self.note(field, live, &wanted, impact) || impact == Impact::NewMachinesOnly {
            return None;
        }
        self.original.extend(original.is_none().then(|| (field.to_owned(), live.to_owned())));
        Some(wanted)
    }
}
