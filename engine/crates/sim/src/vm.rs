//! A virtual machine, and what happens when its power goes on or off.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::pve::{Drive, Outcome, Properties, Refusal, is_drive, numbered, sid};
use crate::site::MIB;
use crate::world::{World, now_ms};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vm {
    pub vmid: u32,
    /// Tells it from other VMs that have had this VMID.
    pub serial: u64,
    pub host: String,
    pub running: bool,
    pub pool: Option<String>,
    /// The values in force.
    pub config: BTreeMap<String, String>,
    /// What the next start changes. None deletes the option.
    pub pending: BTreeMap<String, Option<String>>,
    /// How often its guest has booted.
    pub boots: u32,
    /// It runs, and its guest answers nothing.
    pub hung: bool,
    /// It runs, and its CPU is halted.
    #[serde(default)]
    pub paused: bool,
    /// The hosts that its disks are replicated to.
    #[serde(default)]
    pub(crate) replicas: BTreeSet<String>,
    pub(crate) started_ms: u64,
    /// DHCP leases, by NIC.
    pub(crate) leases: BTreeMap<u32, IpNet>,
}

/// Who made something happen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    Engine,
    Outside,
}

impl Vm {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub fn name(&self) -> &str {
        self.get("name").unwrap_or_default()
    }

    pub fn is_template(&self) -> bool {
        self.get("template") == Some("1")
    }

    /// Whether it starts with its CPU halted, so that its guest does not boot.
    pub(crate) fn is_frozen(&self) -> bool {
        self.get("freeze") == Some("1")
    }

    /// The cloud-init keys, decoded.
    pub fn ssh_keys(&self) -> Option<String> {
        Some(percent_decode_str(self.get("sshkeys")?).decode_utf8_lossy().into_owned())
    }

    /// The address that cloud-init gives this NIC.
    pub fn static_address(&self, nic: u32) -> Option<IpNet> {
        let settings = Properties::parse(self.get(&format!("ipconfig{nic}"))?, "").ok()?;
        ["ip", "ip6"].iter().find_map(|key| settings.get(*key)?.parse().ok())
    }

    pub(crate) fn set(&mut self, key: &str, value: impl ToString) {
        self.config.insert(key.to_owned(), value.to_string());
    }

    /// The options as they will be after the next start.
    pub(crate) fn intended(&self) -> BTreeMap<String, String> {
        let mut config = self.config.clone();
        for (key, value) in &self.pending {
            match value {
                Some(value) => config.insert(key.clone(), value.clone()),
                None => config.remove(key),
            };
        }
        config
    }

    pub(crate) fn digest(&self) -> String {
        let text = format!("{:?}{:?}", self.config, self.pending);
        poolwright_model::text::sha256(text)[..40].to_owned()
    }

    pub(crate) fn check_digest(&self, digest: Option<&str>) -> Outcome<()> {
        if digest.is_some_and(|digest| digest != self.digest()) {
            return Err(Refusal::failed("checksum mismatch (file change by other user?)"));
        }
        Ok(())
    }

    pub(crate) fn keep_unused(&mut self, volume: String) {
        let mut slots = (0..).map(|n| format!("unused{n}"));
        let free = slots.find(|slot| !self.config.contains_key(slot));
        self.config.extend(free.map(|slot| (slot, volume)));
    }

    pub(crate) fn cores(&self) -> u64 {
        let number = |key| self.get(key).and_then(|n| n.parse::<u64>().ok()).unwrap_or(1);
        number("cores").saturating_mul(number("sockets"))
    }

    pub(crate) fn memory(&self) -> u64 {
        let mib = self.get("memory").and_then(|m| m.trim_start_matches("current=").parse().ok());
        mib.unwrap_or(512u64).saturating_mul(MIB)
    }

    pub(crate) fn drives(&self) -> impl Iterator<Item = (&str, Drive)> {
        let drives = self.config.iter().filter(|(key, _)| is_drive(key));
        drives.filter_map(|(key, value)| Some((key.as_str(), Drive::parse(value).ok()?)))
    }

    pub(crate) fn nics(&self) -> impl Iterator<Item = (u32, Properties)> {
        self.config.iter().filter_map(|(key, value)| {
            Some((numbered(key, "net")?, Properties::parse_nic(value).ok()?))
        })
    }

    pub(crate) fn uuids(&self) -> impl Iterator<Item = Uuid> {
        let description = self.get("description").unwrap_or_default();
        let words = description.split(|c: char| !c.is_ascii_hexdigit() && c != '-');
        words.filter(|word| word.len() >= 32).filter_map(|word| word.parse().ok())
    }

    pub(crate) fn check_unlocked(&self) -> Outcome<()> {
        self.get("lock")
            .map_or(Ok(()), |lock| Err(Refusal::failed(format!("VM is locked ({lock})"))))
    }
}

impl World {
    pub fn add_vm(&mut self, vmid: u32, host: &str) -> &mut Vm {
        let serial = self.next_serial();
        let vm = self.vms.get_or_default(vmid);
        *vm = Vm { vmid, serial, host: host.to_owned(), ..Vm::default() };
        vm
    }

    /// The VM, as `host` sees it: one that is elsewhere does not exist.
    pub fn vm(&self, host: &str, vmid: u32) -> Outcome<&Vm> {
        self.vms.get(&vmid).filter(|vm| vm.host == host).ok_or_else(|| missing(host, vmid))
    }

    pub fn vm_mut(&mut self, host: &str, vmid: u32) -> Outcome<&mut Vm> {
        self.vms.get_mut(&vmid).filter(|vm| vm.host == host).ok_or_else(|| missing(host, vmid))
    }

    pub fn new_mac(&mut self) -> String {
        let [.., a, b, c] = self.next_serial().to_be_bytes();
        format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}")
    }

    /// Whether its operating system is up.
    pub fn has_booted(&self, vm: &Vm) -> bool {
        let boot_ms = self.faults.boot_ms;
        vm.running
            && !vm.hung
            && !vm.paused
            && self.is_online(&vm.host)
            && (boot_ms == 0 || now_ms() >= vm.started_ms.saturating_add(boot_ms))
    }

    pub fn power_on(&mut self, vmid: u32) {
        self.apply_pending(vmid);
        if let Some(vm) = self.vms.get_mut(&vmid) {
            (vm.running, vm.paused) = (true, vm.is_frozen());
            vm.boots += u32::from(!vm.paused);
            vm.started_ms = now_ms();
        }
    }

    pub fn power_off(&mut self, vmid: u32, author: Author) {
        let Some(serial) = self.vms.get(&vmid).filter(|vm| vm.running).map(|vm| vm.serial) else {
            return;
        };
        self.guest_goes_down(serial, author);
        if let Some(vm) = self.vms.get_mut(&vmid) {
            (vm.running, vm.hung, vm.paused) = (false, false, false);
        }
    }

    /// Removes the VM and the disks that it owns and, unless `unreferenced`, also refers to.
    pub fn remove_vm(&mut self, vmid: u32, unreferenced: bool) {
        let Some(vm) = self.vms.remove(&vmid) else { return };
        let values =
            vm.config.iter().chain(vm.pending.iter().filter_map(|(k, v)| Some((k, v.as_ref()?))));
        let referenced: HashSet<String> = values
            .filter(|(key, _)| is_drive(key) || numbered(key, "unused").is_some())
            .filter_map(|(_, value)| Some(Drive::parse(value).ok()?.volume))
            .collect();
        let doomed = self.volumes_of(vmid, &vm.host);
        let doomed = doomed.filter(|volume| unreferenced || referenced.contains(&volume.id));
        for volume in doomed.cloned().collect::<Vec<_>>() {
            self.drop_volume(&volume);
        }
        self.remove_ha_resource(&sid(vmid));
        self.access.forget_vm(vmid);
        self.forget_guest(vm.serial);
    }

    /// The NIC's static address, or else its lease, which is made on first use.
    pub fn address(&mut self, vmid: u32, nic: u32) -> Option<IpNet> {
        let vm = self.vms.get(&vmid)?;
        if let Some(known) = vm.static_address(nic).or(vm.leases.get(&nic).copied()) {
            return Some(known);
        }
        let (_, settings) = vm.nics().find(|(index, _)| *index == nic)?;
        let network = self.dhcp_network(&settings);
        let taken: HashSet<IpAddr> = self
            .vms
            .values()
            .flat_map(|vm| vm.leases.values().copied().chain(vm.static_address(nic)))
            .map(|address| address.addr())
            .collect();
        // Gateways and static ranges tend to sit at the two ends.
        let mut pool = network.hosts().skip(99).chain(network.hosts().take(99).skip(1));
        let lease = IpNet::new(pool.find(|a| !taken.contains(a))?, network.prefix_len()).ok()?;
        self.vms.get_mut(&vmid)?.leases.insert(nic, lease);
        Some(lease)
    }

    /// The configured network, or that of a neighbour with a static address.
    fn dhcp_network(&self, nic: &Properties) -> IpNet {
        const BENCHMARKING: IpNet =
            IpNet::new_assert(IpAddr::V4(std::net::Ipv4Addr::new(198, 18, 0, 0)), 15);
        let same_link =
            |other: &Properties| ["bridge", "tag"].iter().all(|k| other.get(*k) == nic.get(*k));
        let neighbour = || {
            self.vms.values().find_map(|vm| {
                vm.nics()
                    .filter(|(_, other)| same_link(other))
                    .find_map(|(n, _)| vm.static_address(n))
            })
        };
        let configured = nic.get("bridge").and_then(|bridge| self.dhcp.get(bridge)).copied();
        configured.or(self.default_dhcp).or_else(neighbour).unwrap_or(BENCHMARKING).trunc()
    }
}

fn missing(host: &str, vmid: u32) -> Refusal {
    Refusal::failed(format!(
        "Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist"
    ))
}
