//! What is wrong with a pool's options, whatever the site.

use poolwright_model::grants::Grants;
use poolwright_model::text::suggest;
use poolwright_provider_kit::{Check, PoolExtent};

use super::{Bios, IdRange, ProxmoxGrants, ProxmoxOptions};

const VMIDS: IdRange = IdRange { first: 100, last: 999_999_999 };
/// Any other takes a custom CPU type.
const CPU_FLAGS: &str = "aes amd-no-ssb amd-ssbd hv-evmcs hv-tlbflush ibpb md-clear nested-virt \
    pcid pdpe1gb spec-ctrl ssbd virt-ssbd";
const DISPLAYS: &str = "cirrus none qxl qxl2 qxl3 qxl4 serial0 std virtio virtio-gl vmware";
const LONGEST_LABEL: usize = 63;

pub fn check_pool(
    check: &mut dyn Check,
    pool: PoolExtent<'_>,
    grants: &Grants,
    mut options: ProxmoxOptions,
) -> ProxmoxOptions {
    let at = |key: &str| format!("{}/proxmox/{key}", pool.path);
    check.identifier(&at("cpu-type"), &options.cpu_type);
    if let Some(storage) = &options.cloud_init_storage {
        check.identifier(&at("cloud-init-storage"), storage);
        check.grant(&at("cloud-init-storage"), "storage", &grants.storages, storage);
    }
    if let Some(name) = &options.resource_pool {
        name.split('/').for_each(|level| check.identifier(&at("resource-pool"), level));
        check.grant(&at("resource-pool"), "resource pool", grants.resource_pools(), name);
    }
    check_firmware(check, &at, &mut options);
    check_devices(check, &at, grants, &options);
    check_guest(check, &at, pool, grants, &options);
    if options.ha && !grants.allows_ha() {
        let help = "the site's operator can set `grants.ha`";
        check.advise(&at("ha"), "high availability is not granted", help);
    }
    if let (None, None, Some(granted)) = (options.vmids, options.first_vmid, grants.vmids()) {
        options.vmids = granted.first().copied();
        if granted.is_empty() {
            check.refuse(at("vmids"), "the site grants no VMIDs");
        }
    }
    if let Some(range) = options.vmids {
        check_vmids(check, grants, &at("vmids"), range);
        let room = range.last.checked_sub(range.first).map(|gap| u64::from(gap) + 1);
        if let Some(room) = room.filter(|room| *room < u64::from(pool.machines)) {
            let message = format!("{room} VMIDs are too few for {} machines", pool.machines);
            check.refuse(at("vmids"), message);
        }
    }
    if let Some(first) = options.first_vmid {
        let last = first.saturating_add(pool.last_ordinal.saturating_sub(1));
        check_vmids(check, grants, &at("first-vmid"), IdRange { first, last });
        if options.vmids.is_some_and(|range| !covers(range, IdRange { first, last })) {
            check.refuse(at("first-vmid"), format!("VMIDs {first} to {last} leave `vmids`"));
        }
    }
    options
}

/// Gives a key's place in the document.
type At<'a> = &'a dyn Fn(&str) -> String;

fn check_firmware(check: &mut dyn Check, at: At<'_>, options: &mut ProxmoxOptions) {
    if options.secure_boot == Some(true) && *options.bios.get_or_insert(Bios::Ovmf) != Bios::Ovmf {
        check.refuse(at("secure-boot"), "Secure Boot needs `bios: ovmf`");
    }
    let Some(machine) = &mut options.machine else { return };
    // The web interface's name for it.
    if machine == "i440fx" {
        "pc".clone_into(machine);
    }
    let version = ["pc-i440fx-", "pc-q35-"].iter().find_map(|kind| machine.strip_prefix(kind));
    let is_number = |text: &str| text.parse::<u8>().is_ok() && !text.starts_with('+');
    let is_versioned = version.is_some_and(|version| {
        let (release, revision) = version.split_once("+pve").unwrap_or((version, "0"));
        release.contains('.') && release.split('.').chain([revision]).all(is_number)
    });
    if !is_versioned && !["pc", "q35"].contains(&machine.as_str()) {
        let help = "use `q35` or `i440fx`, or pin a version as in `pc-q35-9.2`";
        check.advise(&at("machine"), format!("`{machine}` is no machine type"), help);
    }
}

fn check_devices(check: &mut dyn Check, at: At<'_>, grants: &Grants, options: &ProxmoxOptions) {
    for (index, flag) in options.cpu_flags.iter().flatten().enumerate() {
        let at = at(&format!("cpu-flags/{index}"));
        match flag.strip_prefix(['+', '-']) {
            Some(name) => check_among(check, &at, "a CPU flag that a VM may set", CPU_FLAGS, name),
            None => check.refuse(at, format!("write `+{flag}` or `-{flag}`")),
        }
    }
    if let Some(display) = &options.vga {
        check_among(check, &at("vga"), "a display", DISPLAYS, display);
    }
    for (index, device) in options.pci.iter().flatten().enumerate() {
        let at = |key: &str| at(&format!("pci/{index}/{key}"));
        if device.mapping.contains(':') {
            let help = "only root may pass an address through; give the device a name under \
                        Datacenter, Resource Mappings";
            check.advise(&at("mapping"), "this takes the name of a mapping", help);
        }
        check.identifier(&at("mapping"), &device.mapping);
        check.grant(&at("mapping"), "PCI mapping", grants.pci_mappings(), &device.mapping);
        device.mdev.iter().for_each(|kind| check.identifier(&at("mdev"), kind));
    }
}

fn check_among(check: &mut dyn Check, at: &str, what: &str, known: &str, name: &str) {
    if known.split(' ').all(|known| known != name) {
        check.advise(at, format!("`{name}` is not {what}"), suggest(name, known.split(' ')));
    }
}

fn check_guest(
    check: &mut dyn Check,
    at: At<'_>,
    pool: PoolExtent<'_>,
    grants: &Grants,
    options: &ProxmoxOptions,
) {
    if let Some(name) =
        options.console_password_secret.as_ref().filter(|n| !pool.secrets.contains(*n))
    {
        let help = suggest(name, pool.secrets.iter().map(String::as_str));
        check.advise(&at("console-password-secret"), "this takes a name under `secrets`", help);
    }
    let at_snippet = at("vendor-snippet");
    match options.vendor_snippet.as_ref().map(|volume| volume.split_once(":snippets/")) {
        Some(Some((storage, file))) => {
            [storage, file].iter().for_each(|name| check.identifier(&at_snippet, name));
            // Proxmox asks for no privilege here, and a snippet may hold anybody's secrets.
            let volume = format!("{storage}:snippets/{file}");
            check.grant(&at_snippet, "snippet", grants.snippets(), &volume);
        }
        Some(None) => check.refuse(at_snippet, "write it as `STORAGE:snippets/FILE`"),
        None => {}
    }
    if let Some(region) = &options.provider_id_region {
        let at = at("provider-id-region");
        check.identifier(&at, region);
        if region.len() > LONGEST_LABEL || !region.ends_with(|c: char| c.is_ascii_alphanumeric()) {
            check.refuse(at, format!("`{region}` cannot be the value of a Kubernetes label"));
        }
    }
}

fn check_vmids(check: &mut dyn Check, grants: &Grants, at: &str, range: IdRange) {
    let named = format!("VMIDs {} to {}", range.first, range.last);
    if range.first > range.last || !covers(VMIDS, range) {
        check.refuse(
            at,
            format!("{named} must run upwards, within {} to {}", VMIDS.first, VMIDS.last),
        );
    } else if let Some(granted) = grants.vmids()
        && !granted.iter().any(|granted| covers(*granted, range))
    {
        let granted: Vec<_> =
            granted.iter().map(|r| format!("{} to {}", r.first, r.last)).collect();
        check.advise(
            at,
            format!("{named} are not granted"),
            format!("granted: {}", granted.join(", ")),
        );
    }
}

fn covers(outer: IdRange, inner: IdRange) -> bool {
    outer.first <= inner.first && inner.last <= outer.last
}
