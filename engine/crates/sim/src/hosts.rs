//! Hosts that lose their power, return or leave, and what makes a migration hard.

use crate::Sim;
use crate::control::{existing, host_mut};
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
    /// The host goes offline, and its VMs stop.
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

    /// The device mapping of this name gets no entry for `host`.
    pub fn unmap_device(&self, host: &str, mapping: &str) {
        self.shared.with(|world| host_mut(world, host).settings.unmapped.insert(mapping.into()));
    }

    /// From now on, a call to migrate it only files a request.
    pub fn make_highly_available(&self, vmid: u32) {
        self.shared.with(|world| existing(world, vmid).highly_available = true);
    }

    pub fn replicate_vm(&self, vmid: u32, target: &str) {
        self.shared.with(|world| existing(world, vmid).replicas.insert(target.to_owned()));
    }
}
