//! Starting a VM, and what Proxmox finds out only then.

use super::call::{Outcome, Refusal};
use super::formats::Properties;
use crate::world::World;
use crate::{Pve, Vm};

const USUAL_MTU: u32 = 1500;
const LEAST_MTU: u32 = 576;
const QEMU_FAILED: &str = "start failed: QEMU exited with code 1";

/// Pending changes are put in force first, and stay so if the start fails.
pub(super) fn prepare(world: &mut World, host: &str, vmid: u32) -> Outcome<()> {
    let vm = world.vm(host, vmid)?;
    if vm.is_template() {
        return Err(Refusal::failed("you can't start a vm if it's a template"));
    }
    if vm.running {
        return Err(Refusal::failed(format!("VM {vmid} already running")));
    }
    world.apply_pending(vmid);
    let vm = world.vm(host, vmid)?;
    let mut needed: Vec<String> = Vec::from_iter(vm.get("hookscript").map(str::to_owned));
    if vm.drives().any(|(_, drive)| drive.is_cloud_init()) {
        let snippets = Properties::parse(vm.get("cicustom").unwrap_or_default(), "");
        needed.extend(snippets.unwrap_or_default().values().cloned());
    }
    needed.extend(vm.drives().filter(|(_, d)| d.has_volume()).map(|(_, drive)| drive.volume));
    needed.iter().try_for_each(|volume| world.volume(host, volume).map(drop))?;
    check_host(world, host, vm)
}

/// Whether `host` has the devices, the cores and the networks for `vm`.
pub(super) fn check_host(world: &World, host: &str, vm: &Vm) -> Outcome<()> {
    let failed = |message: String| Err(Refusal::failed(message));
    world.check_free_devices(host, vm)?;
    let Some(host) = world.hosts.get(host) else { return Ok(()) };
    if vm.cores() > u64::from(host.cores) {
        return failed(format!("MAX {} vcpus allowed per VM on this node", host.cores));
    }
    if vm.get("vcpus").and_then(|count| count.parse().ok()).is_some_and(|n: u64| n > vm.cores()) {
        return failed(QEMU_FAILED.to_owned());
    }
    for (index, nic) in vm.nics() {
        let Some(bridge) = nic.get("bridge") else { continue };
        if !host.bridges.contains(bridge) && !world.vnets.contains(bridge) {
            return failed(match world.pve {
                Pve::Eight => QEMU_FAILED.to_owned(),
                Pve::Nine => format!("bridge '{bridge}' does not exist"),
            });
        }
        if world.vnets.contains(bridge) && nic.contains_key("tag") {
            return failed(format!("vm vlans are not allowed on vnet {bridge}"));
        }
        let most = host.settings.mtus.get(bridge).copied().unwrap_or(USUAL_MTU);
        // 1 stands for the bridge's.
        let mtu = nic.get("mtu").and_then(|mtu| mtu.parse().ok()).filter(|mtu| *mtu != 1);
        let why = match mtu {
            Some(..LEAST_MTU) => format!("smaller than the IP minimum MTU '{LEAST_MTU}'"),
            Some(mtu) if mtu > most => format!(
                "bigger than the bridge MTU '{most}' - adjust the MTU for the network device in \
                 the VM configuration, while ensuring that the bridge is configured as desired."
            ),
            _ => continue,
        };
        return failed(format!("netdev net{index}: MTU '{}' is {why}", mtu.unwrap_or(most)));
    }
    Ok(())
}

/// Returns warnings for the task's log.
pub(super) fn finish(world: &mut World, host: &str, vmid: u32) -> Outcome<Vec<String>> {
    world.power_on(vmid);
    let vm = world.vm(host, vmid)?;
    let ignored = vm.drives().filter(|(slot, drive)| {
        slot.starts_with("scsi")
            && drive.options.is_on("iothread")
            && vm.get("scsihw") != Some("virtio-scsi-single")
    });
    let warning =
        "iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring";
    Ok(ignored.map(|_| warning.to_owned()).collect())
}
