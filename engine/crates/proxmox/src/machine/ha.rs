//! Putting a machine under high availability or taking it out, and keeping its rules in step.

use reqwest::Method;

use super::Worker;
use crate::api::wire::Power;
use crate::api::{Outcome, Params};
use crate::ha::{self, Configuration, Member, Subject};
use crate::options::ProxmoxHardware;
use crate::vm::{Vm, mark};

impl Worker<'_> {
    /// A resource that someone else made stays as it is.
    pub(super) async fn settle_ha(&self, vm: &Vm) -> Outcome<()> {
        if !self.uses_ha() {
            return Ok(());
        }
        let _turn = self.proxmox.ha_turn.lock().await;
        let (machine, sid) = (self.job.machine, ha::sid(vm.id));
        let (wanted, found) = (machine.hardware.proxmox().ha, self.read_ha().await?);
        if wanted && !found.has(vm.id) {
            let (owner, pool) = (self.job.owner.clone(), machine.pool.clone());
            let member = Member { owner, pool, control_plane: machine.is_control_plane() };
            // Proxmox acts on the state at once.
            let state = if self.power(vm).await? == Power::Off { "stopped" } else { "started" };
            let params = Params::of("sid", &sid).with("state", state);
            let params = params.with("comment", mark::line(&member));
            self.api.send(Method::POST, ha::RESOURCES, params).await?;
        }
        let leaves = !wanted && found.is_member(vm.id);
        self.write_rules(self.subjects(), leaves.then_some(vm.id)).await?;
        if leaves {
            let path = format!("{}/{sid}", ha::RESOURCES);
            self.api.send(Method::DELETE, &path, Params::none()).await?;
        }
        Ok(())
    }

    /// After the machine has moved or gone.
    pub(super) async fn settle_ha_rules(&self) -> Outcome<()> {
        if !self.uses_ha() {
            return Ok(());
        }
        let _turn = self.proxmox.ha_turn.lock().await;
        self.write_rules(self.subjects(), None).await
    }

    /// The layout may have had no host for a control plane but another's.
    pub(super) async fn stop_keeping_apart(&self, vm: &Vm) -> Outcome<()> {
        if !self.uses_ha() || !self.job.machine.is_control_plane() {
            return Ok(());
        }
        let _turn = self.proxmox.ha_turn.lock().await;
        self.write_rules(vec![Subject::ControlPlanes], Some(vm.id)).await
    }

    /// Any other cluster needs no privilege for high availability.
    fn uses_ha(&self) -> bool {
        let Ok(relocator) = self.proxmox.relocator(self.job.owner) else {
            return self.job.machine.hardware.proxmox().ha;
        };
        relocator.ha.concerns(self.job.machine)
    }

    fn subjects(&self) -> Vec<Subject> {
        let machine = self.job.machine;
        Subject::of(&machine.pool, machine.is_control_plane()).collect()
    }

    async fn read_ha(&self) -> Outcome<Configuration> {
        let catalogue = self.proxmox.catalogue_for(&self.job.machine.hardware).await?;
        Configuration::read(self.api, catalogue.version, self.job.owner).await
    }

    async fn write_rules(&self, subjects: Vec<Subject>, without: Option<u32>) -> Outcome<()> {
        let (found, guests) = futures::try_join!(self.read_ha(), self.api.guests())?;
        let guests = guests.iter().filter(|guest| Some(guest.vmid.small()) != without);
        let hosts = guests.map(|guest| (guest.vmid.small(), guest.node.as_str())).collect();
        let allowed = self.proxmox.relocator(self.job.owner).ok();
        let allowed = allowed.map(|relocator| relocator.ha.allowed.clone()).unwrap_or_default();
        for subject in subjects {
            let wanted = found.wanted(&subject, &hosts, &allowed);
            found.write(self.api, self.job.owner, &subject, wanted).await?;
        }
        Ok(())
    }
}
