//! How a VM's declared disks differ from what is wanted. Undeclared ones are not looked at.

use poolwright_model::Problem;
use poolwright_model::hardware::{Bus, Cache, Disk, Hardware};
use poolwright_model::machine::Machine;
use poolwright_model::plan::Impact;
use poolwright_model::units::Size;

use super::drift::Drift;
use super::property::Properties;
use super::settings::from_template;
use super::{Drive, Vm, split_key};

/// Storages round a volume up, LVM by the most.
const ROUNDING: Size = Size::mib(4);

pub fn key(disk: &Disk) -> String {
    format!("{}{}", disk.bus.name(), disk.slot)
}

pub fn declared(hardware: &Hardware) -> impl Iterator<Item = &Disk> {
    std::iter::once(&hardware.root).chain(&hardware.data_disks)
}

pub fn mebibytes(size: Size) -> u64 {
    size.0.div_ceil(1 << 20)
}

/// Whether getting from `actual` to `wanted` would take shrinking.
pub fn is_larger(actual: Size, wanted: Size) -> bool {
    actual.0 >= wanted.0.saturating_add(ROUNDING.0)
}

/// The value that makes a new, empty volume for `disk`.
pub fn allocation(disk: &Disk, storage: &str) -> Properties {
    let gibibytes = mebibytes(disk.size) as f64 / 1024.0;
    with_options(Properties::of(format!("{storage}:{gibibytes}")), disk.bus.name(), disk)
}

/// Those that we manage.
pub fn options_of_bus(bus: &str) -> impl Iterator<Item = &'static str> {
    let iothread = (bus != Bus::Sata.name()).then_some("iothread");
    let ssd = (bus != Bus::Virtio.name()).then_some("ssd");
    ["backup", "cache", "discard"].into_iter().chain(iothread).chain(ssd)
}

/// Sets the options that we manage, and keeps the others. Defaults are left out, and so are the
/// options that the bus does not have.
pub fn with_options(mut drive: Properties, bus: &str, disk: &Disk) -> Properties {
    drive.set("backup", (!disk.backup).then_some(0));
    drive.set("cache", disk.cache.and_then(cache_mode));
    drive.set("discard", disk.discard.then_some("on"));
    drive.set("iothread", (disk.iothread && bus != Bus::Sata.name()).then_some(1));
    drive.set("ssd", (disk.ssd && bus != Bus::Virtio.name()).then_some(1));
    drive
}

fn cache_mode(cache: Cache) -> Option<&'static str> {
    match cache {
        Cache::None => None,
        Cache::Writethrough => Some("writethrough"),
        Cache::Writeback => Some("writeback"),
        Cache::Directsync => Some("directsync"),
        Cache::Unsafe => Some("unsafe"),
    }
}

/// The managed options by meaning, as the cluster file spells them.
fn options(drive: &Properties) -> [(&'static str, String); 5] {
    let flag = |key, default| (key, drive.flag(key).unwrap_or(default).to_string());
    [
        flag("backup", true),
        ("cache", drive.get("cache").unwrap_or("none").to_owned()),
        flag("discard", false),
        flag("iothread", false),
        flag("ssd", false),
    ]
}

/// A problem's path starts at the pool.
pub fn compare(drift: &mut Drift, vm: &Vm, machine: &Machine) -> Result<(), Problem> {
    let hardware = &machine.hardware;
    let listed = vm.stamp.as_ref().map_or(&[][..], |stamp| &stamp.disks);
    let root = listed.first().and_then(|key| vm.drive(key));
    match &root {
        Some(drive) => {
            let inherited = |option: &str| from_template(vm, hardware, &format!("disk.{option}"));
            compare_disk(drift, ("disk", "/disk"), drive, &hardware.root, &inherited)?;
        }
        None => drift.outdated("disk", "missing", hardware.root.size),
    }

    let wanted_keys: Vec<String> = hardware.data_disks.iter().map(key).collect();
    let no_longer_wanted = listed.iter().skip(1).filter(|key| !wanted_keys.contains(key));
    let mut leftover: Vec<Drive> = no_longer_wanted.filter_map(|key| vm.drive(key)).collect();
    for (index, (disk, key)) in hardware.data_disks.iter().zip(&wanted_keys).enumerate() {
        let (field, path) = (format!("data-disks.{}", disk.slot), format!("/data-disks/{index}"));
        let is_listed = vm.stamp.as_ref().is_some_and(|stamp| stamp.lists(key));
        let in_slot = |drive: &Drive| split_key(&drive.key).is_some_and(|(_, n)| n == disk.slot);
        let on_other_bus = leftover.iter().position(in_slot).filter(|_| !is_listed);
        match (on_other_bus, vm.drive(key)) {
            (Some(at), _) => {
                compare_disk(drift, (&field, &path), &leftover.remove(at), disk, &|_| None)?;
            }
            (None, Some(drive)) if is_listed && drive.belongs_to(vm.id) => {
                compare_disk(drift, (&field, &path), &drive, disk, &|_| None)?;
            }
            (None, Some(drive)) => {
                let message = format!(
                    "{key} of VM {} holds `{}`, which someone else attached",
                    vm.id,
                    drive.volume()
                );
                return Err(Problem::new(path, message).help("give the data disk another `slot`"));
            }
            (None, None) => {
                // The root disk's storage may have had another name where the VM was made.
                let usual = hardware.root.storage.as_deref().filter(|_| vm.host == machine.host);
                let storage = disk.storage.as_deref().or(usual);
                if let Some(storage) = storage.or(root.as_ref().and_then(Drive::storage)) {
                    add(drift, vm, &field, disk, storage);
                }
            }
        }
    }
    for drive in leftover {
        let slot = split_key(&drive.key).map_or(0, |(_, slot)| slot);
        drift.outdated(format!("data-disks.{slot}"), drive.size(), "none");
    }
    Ok(())
}

fn add(drift: &mut Drift, vm: &Vm, field: &str, disk: &Disk, storage: &str) {
    let hotplug = vm.get("hotplug").is_none_or(|kinds| kinds == "1" || kinds.contains("disk"));
    let impact = if hotplug && disk.bus != Bus::Sata { Impact::Live } else { Impact::Reboot };
    drift.note(field, "none", disk.size, impact);
    drift.edit.set(&key(disk), allocation(disk, storage));
    drift.new_disks.push(key(disk));
    *drift.storages.entry(storage.to_owned()).or_default() += disk.size.0;
}

/// `inherited` gives the options that outrank the disk's.
fn compare_disk<'a>(
    drift: &mut Drift,
    (field, path): (&str, &str),
    drive: &Drive,
    disk: &Disk,
    inherited: &dyn Fn(&str) -> Option<&'a str>,
) -> Result<(), Problem> {
    let size = drive.size();
    if is_larger(size, disk.size) {
        let message = format!("{} is {size} and cannot shrink to {}", drive.key, disk.size);
        let help = format!("ask for at least {size}, or move to a new pool with smaller disks");
        return Err(Problem::new(path, message).help(help));
    }
    if size < disk.size {
        let field = if disk.slot == 0 { field.to_owned() } else { format!("{field}.size") };
        drift.note(field, size, disk.size, Impact::Live);
        drift.grow.push((drive.key.clone(), disk.size));
        if let Some(storage) = drive.storage() {
            *drift.storages.entry(storage.to_owned()).or_default() += disk.size.0 - size.0;
        }
    }
    if let Some((live, wanted)) = drive.storage().zip(disk.storage.as_deref()) {
        let field = if disk.slot == 0 { "storage".to_owned() } else { format!("{field}.storage") };
        drift.outdated(field, live, wanted);
    }
    let bus = split_key(&drive.key).map_or("", |(bus, _)| bus);
    drift.outdated(format!("{field}.bus"), bus, disk.bus.name());

    let mut wanted = with_options(drive.properties.clone(), bus, disk);
    for option in options_of_bus(bus).filter(|option| inherited(option).is_some()) {
        wanted.set(option, inherited(option));
    }
    for ((name, from), (_, to)) in options(&drive.properties).into_iter().zip(options(&wanted)) {
        if drift.note(format!("{field}.{name}"), from, to, Impact::Reboot) {
            drift.edit.set(&drive.key, &wanted);
        }
    }
    Ok(())
}
