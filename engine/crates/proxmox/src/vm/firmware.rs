//! A VM's firmware, chipset, TPM and disk controller. An installed system may not boot on others, or
//! may keep keys in them, so most changes are for new machines only.

use poolwright_model::hardware::{Bus, Hardware};
use poolwright_model::plan::Impact;

use super::drift::Drift;
use super::{Edit, Vm, disks};
use crate::options::{Bios, ProxmoxHardware, ScsiController, spelling};

const EFI_DISK: &str = "efidisk0";
const TPM: &str = "tpmstate0";
/// Gives each disk a controller of its own, which `iothread` needs.
pub const USUAL_CONTROLLER: &str = "virtio-scsi-single";

fn machine_type(vm: &Vm) -> String {
    vm.properties("machine", "type").main.unwrap_or_else(|| "pc".to_owned())
}

fn is_q35(machine: &str) -> bool {
    machine.contains("q35")
}

/// Whether a machine of this `hardware` has that chipset, if it is made from `template`.
pub fn will_be_q35(hardware: &Hardware, template: Option<&Vm>) -> bool {
    let machine = hardware.proxmox().machine.clone().or(template.map(machine_type));
    machine.is_some_and(|machine| is_q35(&machine))
}

pub fn has_q35(vm: &Vm) -> bool {
    is_q35(&machine_type(vm))
}

/// A type without a version is met by any version.
fn stated_machine(vm: &Vm, hardware: &Hardware) -> Option<String> {
    let (live, stated) = (machine_type(vm), hardware.proxmox().machine.clone()?);
    Some(if !stated.contains('-') && is_q35(&stated) == is_q35(&live) { live } else { stated })
}

fn set_machine(edit: &mut Edit, vm: &Vm, kind: String) {
    let mut machine = vm.properties("machine", "type");
    if !is_q35(&kind) && machine.get("viommu") == Some("intel") {
        machine = Default::default();
    }
    machine.main = Some(kind);
    edit.set("machine", machine);
}

/// Talos enrols its own keys, where there are none yet.
fn wants_keys(hardware: &Hardware) -> Option<bool> {
    hardware.proxmox().secure_boot.map(|secure| secure && hardware.image.os != "talos")
}

fn has_keys(vm: &Vm) -> bool {
    let disk = vm.properties(EFI_DISK, "file");
    disk.get("efitype") == Some("4m") && disk.flag("pre-enrolled-keys") == Some(true)
}

pub fn stated_controller(hardware: &Hardware) -> Option<ScsiController> {
    let single = needs_own_controllers(hardware).then_some(ScsiController::VirtioScsiSingle);
    hardware.proxmox().scsi_controller.or(single)
}

pub fn needs_own_controllers(hardware: &Hardware) -> bool {
    disks::declared(hardware).any(|disk| disk.iothread && disk.bus == Bus::Scsi)
}

pub fn compare(drift: &mut Drift, vm: &Vm, hardware: &Hardware) {
    let options = hardware.proxmox();
    if let Some(bios) = options.bios {
        drift.outdated("proxmox.bios", vm.get("bios").unwrap_or("seabios"), spelling(bios));
    }
    if let Some(keys) = wants_keys(hardware) {
        drift.outdated("proxmox.secure-boot", has_keys(vm), keys);
    }
    let reboot_if = |is_alike| if is_alike { Impact::Reboot } else { Impact::NewMachinesOnly };

    let (live, stated) = (machine_type(vm), stated_machine(vm, hardware));
    let impact = |to: &str| reboot_if(is_q35(to) == is_q35(&live));
    if let Some(kind) = drift.manage(vm, "proxmox.machine", &live, stated, impact) {
        set_machine(&mut drift.edit, vm, kind);
    }

    let (live, stated) = (vm.get("scsihw").unwrap_or("lsi"), stated_controller(hardware));
    let impact = |to: &str| reboot_if([live, to].iter().all(|kind| kind.starts_with("virtio")));
    let field = "proxmox.scsi-controller";
    if let Some(kind) = drift.manage(vm, field, live, stated.map(spelling), impact) {
        drift.edit.set("scsihw", kind);
    }

    if let Some(wanted) = options.tpm
        && drift.note("proxmox.tpm", vm.get(TPM).is_some(), wanted, reboot_if(wanted))
        && let Some(storage) = root_storage(vm).filter(|_| wanted)
    {
        drift.edit.set(TPM, format!("{storage}:1,version=v2.0"));
        drift.storages.entry(storage).or_default();
    }
}

fn root_storage(vm: &Vm) -> Option<String> {
    Some(vm.boot_disk()?.storage()?.to_owned())
}

/// For a VM that has never booted. It comes before [`finish`], in a call of its own, because the
/// chipset decides what a new EFI disk holds.
pub fn begin(vm: &Vm, hardware: &Hardware) -> Edit {
    let (options, mut edit) = (hardware.proxmox(), Edit { erases: true, ..Edit::default() });
    if let Some(bios) = options.bios {
        edit.ensure(vm, "bios", Some(&spelling(bios)));
    }
    if let Some(kind) = stated_machine(vm, hardware).filter(|kind| *kind != machine_type(vm)) {
        set_machine(&mut edit, vm, kind);
    }
    let is_too_small = vm.properties(EFI_DISK, "file").get("efitype") != Some("4m");
    if wants_keys(hardware).is_some_and(|keys| keys != has_keys(vm))
        || (options.secure_boot == Some(true) && is_too_small)
    {
        edit.ensure(vm, EFI_DISK, None);
    }
    // A copy of the template's has the same keys as every other clone's.
    if options.tpm.is_some() {
        edit.ensure(vm, TPM, None);
    }
    edit
}

/// Adds to `edit` what a new VM still lacks.
pub fn finish(edit: &mut Edit, vm: &Vm, hardware: &Hardware) {
    let options = hardware.proxmox();
    let is_stated = options.bios == Some(Bios::Ovmf) || options.secure_boot.is_some();
    if is_stated
        && vm.get("bios") == Some("ovmf")
        && let Some(storage) = root_storage(vm).filter(|_| vm.get(EFI_DISK).is_none())
    {
        let keys = u8::from(wants_keys(hardware) == Some(true));
        edit.set(EFI_DISK, format!("{storage}:1,efitype=4m,pre-enrolled-keys={keys}"));
    }
    // Proxmox's default is one of LSI's, for which cloud kernels and OVMF have no driver.
    let own = vm.get("scsihw").filter(|kind| !kind.starts_with("lsi"));
    let stated = stated_controller(hardware).map(spelling);
    edit.ensure(vm, "scsihw", stated.as_deref().or(own).or(Some(USUAL_CONTROLLER)));
}

/// Whether the guest may miss a cloud-init drive on IDE.
pub fn avoids_ide(vm: &Vm) -> bool {
    vm.get("bios") == Some("ovmf") || has_q35(vm)
}
