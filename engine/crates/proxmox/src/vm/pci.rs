//! A VM's mapped PCI devices. Those that root passed through by address are left alone.

use poolwright_model::hardware::Hardware;
use poolwright_model::plan::Impact;

use super::Vm;
use super::drift::Drift;
use super::property::Properties;
use super::settings::NONE;
use crate::options::{PciDevice, ProxmoxHardware};

const FIELD: &str = "proxmox.pci";
const SLOTS: u8 = 16;

fn parse(text: &str) -> Option<PciDevice> {
    let device = Properties::parse(text, "host");
    Some(PciDevice {
        mapping: device.get("mapping")?.to_owned(),
        pcie: device.flag("pcie"),
        x_vga: device.flag("x-vga"),
        rombar: device.flag("rombar"),
        mdev: device.get("mdev").map(str::to_owned),
    })
}

/// Without its defaults.
pub fn value(device: &PciDevice) -> String {
    let mut value = Properties::default();
    value.set("mapping", Some(&device.mapping));
    value.set("pcie", (device.pcie == Some(true)).then_some(1));
    value.set("x-vga", (device.x_vga == Some(true)).then_some(1));
    value.set("rombar", (device.rombar == Some(false)).then_some(0));
    value.set("mdev", device.mdev.as_ref());
    value.to_string()
}

fn list(devices: &[PciDevice]) -> String {
    if devices.is_empty() {
        NONE.to_owned()
    } else {
        Vec::from_iter(devices.iter().map(value)).join(" ")
    }
}

fn keys() -> impl Iterator<Item = String> {
    (0..SLOTS).map(|slot| format!("hostpci{slot}"))
}

pub fn mapped(vm: &Vm) -> Vec<PciDevice> {
    keys().filter_map(|key| parse(vm.get(&key)?)).collect()
}

pub fn has_or_had_any(vm: &Vm) -> bool {
    vm.original(FIELD).is_some() || !mapped(vm).is_empty()
}

/// Those of a machine of this `hardware`, if it is made from `template`.
pub fn of_new(hardware: &Hardware, template: Option<&Vm>) -> Vec<PciDevice> {
    hardware.proxmox().pci.clone().or_else(|| template.map(mapped)).unwrap_or_default()
}

pub fn compare(drift: &mut Drift, vm: &Vm, hardware: &Hardware) {
    let (live, stated) = (list(&mapped(vm)), hardware.proxmox().pci.as_deref().map(list));
    let Some(wanted) = drift.manage(vm, FIELD, &live, stated, |_| Impact::Reboot) else {
        return;
    };
    let devices: Vec<_> = wanted.split(' ').filter_map(parse).collect();
    let mut values = devices.iter().map(value);
    for key in keys().filter(|key| vm.get(key).is_none_or(|text| parse(text).is_some())) {
        drift.edit.ensure(vm, &key, values.next().as_deref());
    }
    drift.pci = Some(devices);
}
