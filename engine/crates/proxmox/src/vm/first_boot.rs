//! Settings that are written once, before a VM first starts. Changing a cloud-init value later
//! would make the guest repeat its first boot, and so change its SSH host key.

use poolwright_model::hardware::{Addressing, Bus, Hardware, ImageSource, NicSpec};
use poolwright_model::machine::Machine;
use poolwright_model::provider::Login;

use super::property::Properties;
use super::{Edit, Vm, disks, firmware, inherited};
use crate::api::escape;
use crate::options::ProxmoxHardware;

/// The drive that holds an installer.
pub const INSTALLER_DRIVE: &str = "ide2";

/// An installer that gets its address by DHCP and has no account to make needs no drive.
pub fn needs_cloud_init(hardware: &Hardware, has_login: bool) -> bool {
    has_login
        || !matches!(hardware.image.source, ImageSource::Iso(_))
        || hardware.nics.iter().any(|nic| nic.addressing == Addressing::Static)
}

/// Adds to `edit` all that `vm`, whose root disk is `root`, still lacks. A cloud-init drive that was
/// taken out goes back to `former_drive`.
pub fn prepare(
    edit: &mut Edit,
    vm: &Vm,
    root: &str,
    former_drive: Option<&str>,
    machine: &Machine,
    login: Option<&Login>,
) {
    let hardware = &machine.hardware;
    inherited::shed(edit, vm);
    firmware::finish(edit, vm, hardware);
    // Cloud images can panic on a resized disk if they have no serial port.
    edit.ensure(vm, "serial0", vm.get("serial0").or(Some("socket")));
    if vm.boot_order().first().is_none_or(|first| first != root) {
        edit.set("boot", format!("order={root}"));
    }

    for (key, index) in vm.numbered("net").chain(vm.numbered("ipconfig")) {
        if usize::from(index) >= hardware.nics.len() {
            edit.ensure(vm, key, None);
        }
    }

    if needs_cloud_init(hardware, login.is_some()) {
        add_drive(edit, vm, root, former_drive, hardware);
        prepare_account(edit, vm, hardware, login);
        prepare_network(edit, vm, machine);
    }
}

fn add_drive(edit: &mut Edit, vm: &Vm, root: &str, former: Option<&str>, hardware: &Hardware) {
    let root = vm.drive(root);
    let storage = hardware.proxmox().cloud_init_storage.as_deref();
    let storage = storage.or(root.as_ref().and_then(|root| root.storage()));
    let ide = ["ide2", "ide0", "ide3", "ide1"].map(str::to_owned);
    let ide = ide.into_iter().filter(|_| !firmware::avoids_ide(vm));
    // From the end, since data disks and a CSI driver's volumes take slots from the start.
    let scsi = (1..Bus::Scsi.slots()).rev().map(|slot| format!("scsi{slot}"));
    let former = former.filter(|key| !is_misplaced(key, vm, hardware)).map(str::to_owned);
    let is_declared = |key: &str| disks::declared(hardware).any(|disk| disks::key(disk) == key);
    let mut keys = former.into_iter().chain(ide).chain(scsi);
    let free = keys.find(|key| vm.get(key).is_none() && !is_declared(key));
    if let Some((key, storage)) = free.zip(storage).filter(|_| vm.cloud_init_drive().is_none()) {
        edit.set(&key, format!("{storage}:cloudinit"));
    }
}

/// A template's cloud-init drive is known to work where it is, until the cluster file changes the
/// firmware or the chipset.
pub fn is_misplaced(drive: &str, vm: &Vm, hardware: &Hardware) -> bool {
    let options = hardware.proxmox();
    drive.starts_with("ide")
        && firmware::avoids_ide(vm)
        && (options.bios.is_some() || options.machine.is_some())
}

fn prepare_account(edit: &mut Edit, vm: &Vm, hardware: &Hardware, login: Option<&Login>) {
    edit.ensure(vm, "citype", Some("nocloud"));
    // An upgrade would hold the package manager's lock while the flavour needs it.
    edit.ensure(vm, "ciupgrade", Some("0"));
    // The template's would open every node's console, as a login that may use sudo.
    if hardware.proxmox().console_password_secret.is_none() {
        edit.ensure(vm, "cipassword", None);
    }
    edit.ensure(vm, "ciuser", login.map(|login| login.user.as_str()));
    let keys = login.map(|login| escape(&login.authorized_keys.join("\n")));
    edit.ensure(vm, "sshkeys", keys.as_deref().filter(|keys| !keys.is_empty()));
    // A template's other snippets would stand in for the account and the addresses.
    let snippets = vm.properties("cicustom", "");
    let vendor = hardware.proxmox().vendor_snippet.as_deref().or(snippets.get("vendor"));
    let vendor = vendor.map(|file| format!("vendor={file}"));
    edit.ensure(vm, "cicustom", vendor.as_deref());
}

fn prepare_network(edit: &mut Edit, vm: &Vm, machine: &Machine) {
    for index in 0..machine.hardware.nics.len() {
        let (key, config) = (format!("ipconfig{index}"), ip_config(machine, index));
        if vm.properties(&key, "") != config {
            edit.set(&key, config);
        }
    }
}

fn ip_config(machine: &Machine, index: usize) -> Properties {
    let nics = &machine.hardware.nics;
    let (spec, mut config) = (&nics[index], Properties::default());
    let is_v4 = |spec: &NicSpec| spec.network.cidr.addr().is_ipv4();
    let (ip, gateway) = if is_v4(spec) { ("ip", "gw") } else { ("ip6", "gw6") };
    let nic = machine.nics.get(index).copied().unwrap_or_default();
    // A machine has one default route for each address family.
    let has_route = |v4: bool| {
        let gateways = nics[..index].iter().flat_map(|earlier| {
            [earlier.network.gateway, earlier.network.ipv6.and_then(|ipv6| ipv6.gateway)]
        });
        gateways.flatten().any(|gateway| gateway.is_ipv4() == v4)
    };
    match nic.address.filter(|_| spec.addressing == Addressing::Static) {
        None => config.set(ip, Some("dhcp")),
        Some(address) => {
            config.set(ip, Some(format!("{address}/{}", spec.network.cidr.prefix_len())));
            config.set(gateway, spec.network.gateway.filter(|_| !has_route(is_v4(spec))));
        }
    }
    match (spec.network.ipv6, nic.ipv6) {
        (Some(network), Some(address)) => {
            config.set("ip6", Some(format!("{address}/{}", network.cidr.prefix_len())));
            config.set("gw6", network.gateway.filter(|_| !has_route(false)));
        }
        (Some(_), None) => config.set("ip6", Some("auto")),
        (None, _) => {}
    }
    config
}
