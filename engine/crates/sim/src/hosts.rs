//! Hosts that lose their power, return or leave, and what makes a migration hard.

use crate::Sim;
use crate::control::{existing, host_mut};
use crate::pve::{HaEntry, HaList, sid};
use crate::vm::Author;
use crate::world::World;

impl World {
    fn vms_on(&self, host: &str) -> Vec<u32> {
        self.vms.values().filter(|vm| vm.host == host).map(|vm| vm.vmid).collect()
    }

    fn switch_off(&mut self, host: &str) {
        for vmid in self.vms_on(host) {
            self.power_off(vmid, Author::Outside);
        }
        if let Some(host) = self.hosts.get_mut(host) {
            host.online = false;
        }
        self.vms_on(host).into_iter().for_each(|vmid| self.fail_over(vmid));
    }

    fn switch_on(&mut self, name: &str) {
        let Some(host) = self.hosts.get_mut(name).filter(|host| !host.online) else { return };
        host.online = true;
        for vmid in self.vms_on(name) {
            if self.vms.get(&vmid).is_some_and(|vm| !vm.running && vm.get("onboot") == Some("1")) {
                self.power_on(vmid);
            }
        }
    }

    pub(crate) fn apply_host_faults(&mut self) {
        self.faults.switch_off.clone().iter().for_each(|host| self.switch_off(host));
        self.faults.switch_on.clone().iter().for_each(|host| self.switch_on(host));
    }
}

impl Sim {
    /// The host goes offline, and its VMs stop. High availability starts its own elsewhere.
    pub fn switch_off(&self, host: &str) {
        self.shared.with(|world| world.switch_off(host));
    }

    /// It starts those of its VMs that have `onboot`.
    pub fn switch_on(&self, host: &str) {
        self.shared.with(|world| world.switch_on(host));
    }

    /// As `pvecm delnode` does. Its VMs stay in the cluster's lists.
    pub fn remove_host(&self, host: &str) {
        self.shared.with(|world| {
            world.switch_off(host);
            host_mut(world, host).settings.removed = true;
        });
    }

    pub fn remove_bridge(&self, host: &str, bridge: &str) {
        self.shared.with(|world| host_mut(world, host).bridges.remove(bridge));
    }

    pub fn set_processor(&self, host: &str, model: &str) {
        self.shared.with(|world| host_mut(world, host).settings.processor = model.to_owned());
    }

    /// Gives the resource mapping that many PCI devices on `host`.
    pub fn map_devices(&self, host: &str, mapping: &str, count: u32) {
        self.shared.with(|world| {
            let devices = &mut host_mut(world, host).settings.devices;
            devices.insert(mapping.to_owned(), count);
            devices.retain(|_, count| *count > 0);
        });
    }

    /// From now on, a call to start, stop or migrate it only files a request.
    pub fn make_highly_available(&self, vmid: u32) {
        self.shared.with(|world| {
            let running = existing(world, vmid).running;
            world.ha.insert((HaList::Resources, sid(vmid)), [("sid".into(), sid(vmid))].into());
            world.request_ha_state(vmid, running);
        });
    }

    /// The VM stops, and high availability gives it up, as after a start that failed everywhere.
    pub fn fail_ha_resource(&self, vmid: u32) {
        self.shared.with(|world| {
            world.power_off(vmid, Author::Outside);
            let resource = world.ha.get_mut(&(HaList::Resources, sid(vmid))).expect("a resource");
            resource.insert("state".into(), "error".into());
        });
    }

    pub fn ha_entries(&self, list: HaList) -> Vec<HaEntry> {
        self.shared.with(|world| world.ha_entries(list).cloned().collect())
    }

    pub fn replicate_vm(&self, vmid: u32, target: &str) {
        self.shared.with(|world| existing(world, vmid).replicas.insert(target.to_owned()));
    }
}
