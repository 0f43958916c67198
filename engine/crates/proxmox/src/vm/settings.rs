//! How a VM's name, tags, processors, memory and simple devices differ from what is wanted.

use poolwright_model::hardware::{Addressing, Hardware};
use poolwright_model::plan::Impact;
use poolwright_model::units::Size;

use super::drift::{Drift, Goal};
use super::property::is_true;
use super::{Vm, disks};
use crate::options::{ProxmoxHardware, spelling};
use crate::tags;

pub const AGENT: &str = "proxmox.agent";
pub const BALLOON: &str = "proxmox.balloon";
pub const CPU_TYPE: &str = "proxmox.cpu-type";
pub const NONE: &str = "none";

pub fn compare(drift: &mut Drift, vm: &Vm, goal: Goal<'_>) {
    let hardware = &*goal.machine.hardware;
    compare_options(drift, vm, goal);
    compare_processors(drift, vm, hardware);
    compare_memory(drift, vm, hardware);
    compare_cpu_type(drift, vm, hardware);

    let mut display = vm.properties("vga", "type");
    let (live, stated) = (display.main.take(), hardware.proxmox().vga.as_ref());
    let live = live.as_deref().unwrap_or("std");
    if let Some(kind) = drift.manage(vm, "proxmox.vga", live, stated, |_| Impact::Reboot) {
        display.main = Some(kind);
        drift.edit.set("vga", display);
    }
}

pub fn discovers(hardware: &Hardware) -> bool {
    hardware.nics.iter().any(|nic| nic.addressing == Addressing::Discovered)
}

/// The template's value for a setting that has a default, unless the cluster file states another.
pub fn from_template<'a>(vm: &'a Vm, hardware: &Hardware, field: &str) -> Option<&'a str> {
    vm.original(field).filter(|_| !hardware.stated.contains(field))
}

/// The least memory that Proxmox may shrink the guest to, if that is less than `memory`.
pub fn balloon_minimum(vm: &Vm, memory: Size) -> Option<Size> {
    let minimum = Size::mib(vm.get("balloon")?.parse::<u32>().ok()?.into());
    (1..memory.0).contains(&minimum.0).then_some(minimum)
}

fn compare_options(drift: &mut Drift, vm: &Vm, goal: Goal<'_>) {
    let (name, hardware) = (&goal.machine.name, &goal.machine.hardware);
    // Proxmox's cloud-init would give the guest that host name.
    if !goal.machine.adopted
        && drift.note("name", vm.get("name").unwrap_or(NONE), name, Impact::Live)
    {
        drift.edit.set("name", name);
    }

    let live = vm.tags();
    let tags = goal.tag_rules.reconcile(&live, &hardware.tags, goal.own_tags);
    if drift.note("tags", tags::shown(&live), tags::shown(&tags), Impact::Live) {
        drift.tags = Some(tags);
    }

    let on_boot = hardware.proxmox().start_on_boot;
    if drift.note("proxmox.start-on-boot", vm.flag("onboot"), on_boot, Impact::Live) {
        drift.edit.set("onboot", u8::from(on_boot));
    }

    // Proxmox waits for an agent that is not there, so none is declared without a sign of one.
    let enabled = hardware.proxmox().agent
        || discovers(hardware)
        || from_template(vm, hardware, AGENT).is_some();
    if drift.note(AGENT, vm.has_agent(), enabled, Impact::Reboot) {
        let mut agent = vm.properties("agent", "enabled");
        agent.main = Some(u8::from(enabled).to_string());
        drift.edit.set("agent", agent);
    }
}

fn compare_processors(drift: &mut Drift, vm: &Vm, hardware: &Hardware) {
    for (key, wanted) in [("cores", hardware.cores), ("sockets", hardware.sockets)] {
        if drift.note(key, vm.get(key).unwrap_or("1"), wanted, Impact::Reboot) {
            drift.edit.set(key, wanted);
            drift.edit.ensure(vm, "vcpus", None);
        }
    }
    let (options, live) = (hardware.proxmox(), vm.flag("numa").to_string());
    if let Some(numa) = drift.manage(vm, "proxmox.numa", &live, options.numa, |_| Impact::Reboot) {
        drift.edit.set("numa", u8::from(is_true(&numa)));
    }
    let (live, stated) = (vm.get("cpuunits").unwrap_or("100"), options.cpu_units);
    if let Some(units) = drift.manage(vm, "proxmox.cpu-units", live, stated, |_| Impact::Live) {
        drift.edit.set("cpuunits", units);
    }
}

fn compare_memory(drift: &mut Drift, vm: &Vm, hardware: &Hardware) {
    let wanted = disks::mebibytes(hardware.memory);
    let live = vm.properties("memory", "current").main.and_then(|mib| mib.parse().ok());
    if drift.note("memory", Size::mib(live.unwrap_or(512)), Size::mib(wanted), Impact::Reboot) {
        drift.edit.set("memory", wanted);
        let balloon = vm.get("balloon").and_then(|mib| mib.parse::<u64>().ok());
        if balloon.is_some_and(|balloon| balloon > wanted) {
            drift.edit.set("balloon", wanted);
        }
    }

    let has_device = vm.get("balloon") != Some("0");
    let live = balloon_minimum(vm, hardware.memory).map_or(has_device.to_string(), spelling);
    let stated = hardware.proxmox().balloon.map(spelling).or(vm.original(BALLOON).map(Into::into));
    // As it will read once it has been written.
    let stated = stated.map(|text| match text.parse().map(disks::mebibytes) {
        Ok(least) if least < wanted => spelling(Size::mib(least)),
        Ok(_) => spelling(true),
        Err(_) => text,
    });
    let impact =
        |to: &str| if has_device == (to != "false") { Impact::Live } else { Impact::Reboot };
    if let Some(balloon) = drift.manage(vm, BALLOON, &live, stated, impact) {
        let least = balloon.parse().ok().map(disks::mebibytes);
        let value = least.or((balloon == "false").then_some(0)).map(|mib| mib.to_string());
        drift.edit.ensure(vm, "balloon", value.as_deref());
    }
}

fn compare_cpu_type(drift: &mut Drift, vm: &Vm, hardware: &Hardware) {
    let (options, mut cpu) = (hardware.proxmox(), vm.properties("cpu", "cputype"));
    let kind = from_template(vm, hardware, CPU_TYPE).unwrap_or(&options.cpu_type);
    let has_other_type = drift.note(CPU_TYPE, vm.cpu_type(), kind, Impact::Reboot);

    let live = flag_list(cpu.get("flags").unwrap_or_default().split_terminator(';'));
    let stated =
        options.cpu_flags.as_ref().map(|flags| flag_list(flags.iter().map(String::as_str)));
    let flags = drift.manage(vm, "proxmox.cpu-flags", &live, stated, |_| Impact::Reboot);
    if let Some(flags) = &flags {
        cpu.set("flags", Some(flags).filter(|flags| *flags != NONE));
    }
    if has_other_type || flags.is_some() {
        cpu.main = Some(kind.to_owned());
        drift.edit.set("cpu", cpu);
    }
}

fn flag_list<'a>(flags: impl Iterator<Item = &'a str>) -> String {
    let flags = Vec::from_iter(std::collections::BTreeSet::from_iter(flags));
    if flags.is_empty() { NONE.to_owned() } else { flags.join(";") }
}
