//! VMs that others made, described in the words of a cluster file.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use poolwright_model::Failure;
use poolwright_model::adoption::{Found, FoundNic, Selection};
use poolwright_model::units::Size;
use serde_json::{Value, json};

use crate::api::wire::Resource;
use crate::api::{Api, Outcome};
use crate::catalogue::Catalogue;
use crate::machine::agent;
use crate::options::ProxmoxOptions;
use crate::vm::firmware::{USUAL_CONTROLLER, has_q35};
use crate::vm::{Drive, Vm, pci, split_key};
use crate::{Proxmox, tags};

pub async fn find(proxmox: &Proxmox, selection: &Selection) -> Outcome<Vec<Found>> {
    let catalogue = Catalogue::gather(proxmox, BTreeSet::new()).await?;
    let is_selected = |guest: &&Resource| {
        guest.is_vm()
            && !guest.template.is_set()
            && selection.includes(&guest.vmid.0.to_string(), tags::split(&guest.tags))
    };
    let selected = catalogue.guests.values().filter(is_selected);
    let reads: Vec<_> = selected.map(|guest| describe(&proxmox.api, &catalogue, guest)).collect();
    try_join_all(reads).await
}

async fn describe(api: &Api, catalogue: &Catalogue, guest: &Resource) -> Outcome<Found> {
    let (id, host) = (guest.vmid.small(), &guest.node);
    if !catalogue.is_online(host) {
        return Err(Failure::site(format!("VM {id} is on `{host}`, which is offline")).into());
    }
    let vm = Vm::read(api, host, id).await?;
    let mut nics = Vec::from_iter((0..vm.nics().len()).map(|index| nic(&vm, index)));
    if guest.is_running() && vm.has_agent() && nics.iter().any(|nic| nic.addresses.is_empty()) {
        // Without an answer, the addresses are for the user to write.
        let reported = agent::interfaces(api, &vm).await.unwrap_or_default();
        for nic in nics.iter_mut().filter(|nic| nic.addresses.is_empty()) {
            nic.leased = true;
            nic.addresses.extend(nic.mac.iter().flat_map(|mac| reported.addresses(*mac)));
        }
    }
    let mut inexpressible = Vec::from_iter(
        vm.host_devices()
            .filter(|(key, mapped)| !(*mapped && key.starts_with("hostpci")))
            .map(|(key, _)| key)
            .chain(
                ["args", "hookscript", "cicustom"].into_iter().filter(|key| vm.get(key).is_some()),
            )
            .map(|key| format!("its `{key}`")),
    );
    let base = vm.boot_disk().and_then(|disk| base_of(&disk));
    Ok(Found {
        id: id.to_string(),
        name: vm.get("name").unwrap_or_default().to_owned(),
        host: host.clone(),
        running: guest.is_running(),
        mark: vm.stamp.clone().map(|stamp| stamp.mark),
        tags: vm.tags().into_iter().map(str::to_owned).collect(),
        nics,
        user: vm.get("ciuser").map(str::to_owned),
        image: base.and_then(|base| catalogue.guests.get(&base)?.name.clone()),
        keys: keys(&vm, &mut inexpressible),
        inexpressible,
        ..Found::default()
    })
}

/// The template that a linked clone's disk rests on.
fn base_of(disk: &Drive) -> Option<u32> {
    let mut parts = disk.volume().rsplit([':', '/']).skip(1);
    parts.find_map(|part| part.strip_prefix("base-")?.split('-').next()?.parse().ok())
}

fn nic(vm: &Vm, index: usize) -> FoundNic {
    let device = vm.properties(&format!("net{index}"), "model");
    let config = vm.properties(&format!("ipconfig{index}"), "");
    let number = |key| device.get(key).and_then(|text| text.parse::<u16>().ok());
    let of_guest = |key| vm.get(key).filter(|_| index == 0).map(str::split_whitespace);
    FoundNic {
        mac: vm.mac(index),
        addresses: ["ip", "ip6"].iter().filter_map(|key| config.get(key)?.parse().ok()).collect(),
        leased: false,
        gateway: config.get("gw").or(config.get("gw6")).and_then(|text| text.parse().ok()),
        network: json!({
            "bridge": device.get("bridge"),
            "vlan": number("tag"),
            // 1 stands for the bridge's.
            "mtu": number("mtu").filter(|mtu| *mtu != 1),
            "nameservers": of_guest("nameserver").map(Vec::from_iter),
            "search-domain": of_guest("searchdomain").and_then(|mut domains| domains.next()),
        }),
    }
}

/// Null stands for a key's default.
fn keys(vm: &Vm, inexpressible: &mut Vec<String>) -> Value {
    let number = |key| vm.get(key).and_then(|text| text.parse::<u32>().ok()).unwrap_or(1);
    let memory = vm.properties("memory", "current").main.and_then(|mib| mib.parse().ok());
    let root = vm.boot_disk();
    let has_threads = vm.get("scsihw") == Some(USUAL_CONTROLLER);
    let mut data_disks = BTreeMap::new();
    for drive in vm.disks().filter(|it| root.as_ref().is_some_and(|root| root.key != it.key)) {
        let (bus, slot) = split_key(&drive.key).unwrap_or_default();
        let needs_threads = bus == "scsi" && drive.properties.flag("iothread") == Some(true);
        // Any other is a CSI driver's, or the host's.
        if !drive.belongs_to(vm.id) {
            continue;
        }
        if slot == 0
            || bus == "ide"
            || data_disks.contains_key(&slot)
            || (needs_threads && !has_threads)
        {
            inexpressible.push(format!("its disk `{}`", drive.key));
            continue;
        }
        let mut keys = disk(&drive, has_threads);
        (keys["slot"], keys["storage"]) = (json!(slot), json!(drive.storage()));
        data_disks.insert(slot, keys);
    }
    let (cpu, devices) = (vm.cpu_type(), pci::mapped(vm));
    json!({
        "cores": number("cores"),
        "sockets": Some(number("sockets")).filter(|sockets| *sockets != 1),
        "memory": Size::mib(memory.unwrap_or(512)),
        "disk": root.as_ref().map(|root| disk(root, has_threads)),
        "storage": root.as_ref().and_then(Drive::storage),
        "data-disks": Some(Vec::from_iter(data_disks.into_values())).filter(|it| !it.is_empty()),
        "proxmox": {
            "cpu-type": Some(cpu).filter(|cpu| *cpu != ProxmoxOptions::default().cpu_type),
            "start-on-boot": (!vm.flag("onboot")).then_some(false),
            "agent": vm.has_agent().then_some(true),
            "bios": vm.get("bios").filter(|bios| *bios == "ovmf"),
            "machine": has_q35(vm).then_some("q35"),
            "tpm": vm.get("tpmstate0").map(|_| true),
            "pci": Some(devices).filter(|devices| !devices.is_empty()),
        },
    })
}

fn disk(drive: &Drive, has_threads: bool) -> Value {
    let bus = split_key(&drive.key).map(|(bus, _)| bus);
    let unless = |key, default: bool, absent| {
        Some(drive.properties.flag(key).unwrap_or(absent)).filter(|value| *value != default)
    };
    json!({
        "size": drive.size(),
        "bus": bus.filter(|bus| ["virtio", "sata"].contains(bus)),
        "cache": drive.properties.get("cache").filter(|cache| *cache != "none"),
        "backup": unless("backup", true, true),
        "discard": unless("discard", true, false),
        "iothread": unless("iothread", false, false).filter(|_| has_threads || bus == Some("virtio")),
        "ssd": unless("ssd", false, false),
    })
}
