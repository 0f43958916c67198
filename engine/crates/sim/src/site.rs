//! Hosts, storages and templates: the built-in site, or a copy of a real one.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Result};
use poolwright_proxmox::MemoryPolicy;
use serde::{Deserialize, Serialize};

use crate::pve::Refusal;
use crate::world::World;

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;
pub(crate) const MOST_HOSTS: usize = 10_000;
pub(crate) const LARGEST_MTU: u32 = 65520;
const FIRST_TEMPLATE: u32 = 9000;
/// The VMs that stand for a real site's existing load.
const FIRST_BALLAST: u32 = 900_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Host {
    pub online: bool,
    pub cores: u32,
    pub memory: u64,
    pub bridges: BTreeSet<String>,
    pub storages: BTreeMap<String, Capacity>,
    #[serde(default)]
    pub settings: HostSettings,
}

impl Host {
    pub fn has_figures(&self) -> bool {
        self.online && self.settings.measured
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostSettings {
    pub search_domain: Option<String>,
    pub nameservers: Vec<String>,
    /// The bridges that do not have the usual MTU.
    pub mtus: BTreeMap<String, u32>,
    /// Its `pvestatd` runs.
    pub measured: bool,
    pub processor: String,
    /// How many PCI devices each resource mapping has on it.
    pub devices: BTreeMap<String, u32>,
    /// It is no member of the cluster any more.
    pub removed: bool,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self {
            search_domain: Some("site.test".to_owned()),
            nameservers: vec!["192.0.2.53".to_owned()],
            mtus: BTreeMap::new(),
            measured: true,
            processor: "Simulated CPU".to_owned(),
            devices: [("gpu".to_owned(), 2)].into(),
            removed: false,
        }
    }
}

pub(crate) struct Container {
    pub host: String,
    pub nic: String,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Capacity {
    pub total: u64,
    /// What is in use apart from the volumes that the simulation knows.
    pub taken: u64,
}

impl Capacity {
    pub const DEFAULT: Self = Self { total: 4 * TIB, taken: 0 };
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Storage {
    /// Proxmox's storage type, such as `dir`, `lvm`, `lvmthin` or `rbd`.
    pub kind: String,
    pub shared: bool,
    pub content: BTreeSet<String>,
}

impl Storage {
    pub fn new(kind: &str, shared: bool, content: &[&str]) -> Self {
        Self { kind: kind.to_owned(), shared, content: content.iter().map(|&c| c.into()).collect() }
    }

    fn local() -> Self {
        Self::new("dir", false, &["backup", "import", "iso", "snippets", "vztmpl"])
    }

    pub fn holds_files(&self) -> bool {
        matches!(self.kind.as_str(), "dir" | "nfs" | "cifs" | "cephfs")
    }
}

impl World {
    /// Adds whatever the built-in site has and this one lacks.
    pub fn build_default_site(&mut self, hosts: usize) -> Result<()> {
        if !(1..=MOST_HOSTS).contains(&hosts) {
            let message = format!("a simulated site has 1 to {MOST_HOSTS} hosts, not {hosts}");
            return Err(Failure::invalid(message));
        }
        let fresh = self.hosts.is_empty();
        if fresh {
            let disks = ["images", "rootdir"];
            self.storages.insert("local".into(), Storage::local());
            self.storages.insert("local-lvm".into(), Storage::new("lvmthin", false, &disks));
            self.storages.insert("ceph".into(), Storage::new("rbd", true, &disks));
        }
        for name in (1..=hosts).map(|n| format!("pve{n}")) {
            if !self.hosts.contains_key(&name) {
                let storages = [("local", 100 * GIB), ("local-lvm", 4 * TIB), ("ceph", 1024 * TIB)]
                    .map(|(name, total)| (name.to_owned(), Capacity { total, taken: 0 }));
                let host = Host {
                    online: true,
                    cores: 64,
                    memory: 256 * GIB,
                    bridges: ["vmbr0".to_owned()].into(),
                    storages: storages.into(),
                    settings: HostSettings::default(),
                };
                self.hosts.insert(name, host);
            }
        }
        if fresh {
            self.add_template(FIRST_TEMPLATE, "pve1", "ubuntu-24.04", "ceph", 3584 * MIB)?;
            self.add_template(FIRST_TEMPLATE + 1, "pve1", "debian-12", "ceph", 3 * GIB)?;
        }
        Ok(())
    }

    /// Adds the hosts and templates of `inventory` that this site lacks.
    pub fn copy_site(&mut self, inventory: &Inventory) -> Result<()> {
        if inventory.provider != "proxmox" || !(1..=MOST_HOSTS).contains(&inventory.hosts.len()) {
            return Err(Failure::invalid(format!(
                "only an inventory of 1 to {MOST_HOSTS} Proxmox hosts can be simulated"
            )));
        }
        self.storages.insert("local".into(), Storage::local());
        for real in &inventory.hosts {
            let mut storages = BTreeMap::from([("local".to_owned(), Capacity::DEFAULT)]);
            for storage in &real.storages {
                // An inventory does not say what kind a storage is.
                let copy = match (storage.name.as_str(), storage.shared) {
                    ("local", _) => Storage::new("dir", false, &["images", "import", "iso"]),
                    (_, true) => Storage::new("rbd", true, &["images"]),
                    (_, false) => Storage::new("lvmthin", false, &["images"]),
                };
                self.storages.insert(storage.name.clone(), copy);
                let taken = storage.total.saturating_sub(storage.free);
                storages.insert(storage.name.clone(), Capacity { total: storage.total, taken });
            }
            if self.hosts.contains_key(&real.name) {
                continue;
            }
            let bridges = real.networks.iter().cloned().collect();
            // An inventory leaves out what a host keeps for itself.
            let memory = real.memory.saturating_add(MemoryPolicy::default().reserved.0);
            let (online, cores) = (real.online, real.cores);
            let devices = real.devices().into_iter().map(|(name, n)| (name, n.free())).collect();
            // Nor does it give a bridge's MTU, so none is too large.
            let mtus = real.networks.iter().map(|bridge| (bridge.clone(), LARGEST_MTU)).collect();
            let settings = HostSettings { mtus, devices, ..HostSettings::default() };
            let host = Host { online, cores, memory, bridges, storages, settings };
            self.hosts.insert(real.name.clone(), host);
            if real.used_cores > 0 || real.used_memory > 0 {
                let vmid = self.free_vmid(FIRST_BALLAST);
                let vm = self.add_vm(vmid, &real.name);
                vm.set("name", "existing-load");
                vm.set("cores", real.used_cores);
                vm.set("memory", real.used_memory / MIB);
                vm.running = true;
            }
        }
        let homes = inventory.hosts.iter().filter(|host| host.online);
        let homes = homes.flat_map(|host| host.storages.iter().map(move |storage| (host, storage)));
        let Some((host, storage)) = homes.min_by_key(|(_, storage)| !storage.shared) else {
            return Err(Failure::invalid("the inventory has no online host with a storage"));
        };
        for image in &inventory.images {
            if !self.vms.values().any(|vm| vm.is_template() && vm.name() == image) {
                let vmid = self.free_vmid(FIRST_TEMPLATE);
                self.add_template(vmid, &host.name, image, &storage.name, 2 * GIB)?;
            }
        }
        Ok(())
    }

    /// A cloud image, made into a template in the usual way.
    pub fn add_template(
        &mut self,
        vmid: u32,
        host: &str,
        name: &str,
        storage: &str,
        size: u64,
    ) -> Result<(), Refusal> {
        let disk =
            self.allocate(host, storage, vmid, &format!("base-{vmid}-disk-0"), "raw", size)?;
        let cloud_init = self.allocate_cloud_init(host, storage, vmid, "qcow2")?;
        let bridge = self.hosts.get(host).and_then(|host| host.bridges.first().cloned());
        let mac = self.new_mac();
        let vm = self.add_vm(vmid, host);
        vm.set("name", name);
        vm.set("template", 1);
        vm.set("memory", 2048);
        vm.set("ostype", "l26");
        vm.set("scsihw", "virtio-scsi-pci");
        vm.set("scsi0", format!("{disk},size={}", crate::pve::format_size(size)));
        vm.set("ide2", format!("{cloud_init},media=cdrom"));
        vm.set("boot", "order=scsi0");
        if let Some(bridge) = bridge {
            vm.set("net0", format!("virtio={mac},bridge={bridge}"));
        }
        Ok(())
    }

    pub fn free_vmid(&self, from: u32) -> u32 {
        let taken_in_a_row = self.vms.range(from..).zip(from..).take_while(|((id, _), n)| *id == n);
        from + taken_in_a_row.count() as u32
    }

    pub fn is_online(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| host.online)
    }

    /// The hosts that have not been removed.
    pub fn cluster_hosts(&self) -> impl Iterator<Item = (&String, &Host)> {
        self.hosts.iter().filter(|(_, host)| !host.settings.removed)
    }

    pub fn is_quorate(&self) -> bool {
        2 * self.cluster_hosts().filter(|(_, host)| host.online).count()
            > self.cluster_hosts().count()
    }
}
