//! Finding a machine, and telling it from whatever else may have its VMID.

use poolwright_model::machine::Machine;
use poolwright_model::mark::Owner;
use poolwright_model::state::Footprint;

use super::notes;
use crate::api::task::{Ending, Upid};
use crate::api::{Api, Kind, Outcome};
use crate::options::ProxmoxHardware;
use crate::privileges::Permissions;
use crate::vm::Vm;

pub enum Location {
    Ours(Box<Vm>),
    /// A VM with the ID is being made, and may be ours. Until that ends its name and its
    /// description prove nothing.
    Unfinished {
        host: String,
    },
    /// The ID is free, or a stranger's.
    Gone,
    /// Why nothing can be said.
    Unknown(String),
}

pub struct Search<'a> {
    pub api: &'a Api,
    pub owner: &'a Owner,
    pub machine: &'a Machine,
    pub footprint: &'a Footprint,
    pub id: u32,
}

impl Search<'_> {
    /// The running tasks that may be making the machine. They must end before it is looked for.
    pub async fn makers(&self) -> Outcome<Vec<Upid>> {
        let Some(source) = notes::in_doubt(self.footprint) else { return Ok(Vec::new()) };
        let mut tasks = match self.api.running_tasks(source).await {
            // Its tasks have ended with it.
            Err(_) if self.api.is_away(source).await? => Vec::new(),
            tasks => tasks?,
        };
        let known = notes::task(self.footprint);
        tasks.retain(|task| match (&known, task.kind.as_str()) {
            (Some(known), _) => known == task,
            // A clone's task does not say which VM it makes.
            (None, "qmclone") => true,
            (None, kind) => kind == "qmcreate" && task.subject == self.id.to_string(),
        });
        Ok(tasks)
    }

    pub async fn run(&self) -> Outcome<Location> {
        let (id, expected) = (self.id, &self.footprint.host);
        let miss = match Vm::read(self.api, expected, id).await {
            Ok(vm) => return Ok(self.judge(vm)),
            Err(miss) => miss,
        };
        let guests = self.api.guests().await?;
        let Some(listed) = guests.iter().find(|guest| guest.vmid.small() == id) else {
            return self.unlisted().await;
        };
        if !listed.is_vm() {
            return Ok(Location::Gone);
        }
        if listed.node == *expected && miss.kind != Kind::NoSuchVm {
            return Err(miss);
        }
        Ok(self.judge(Vm::read(self.api, &listed.node, id).await?))
    }

    pub fn judge(&self, vm: Vm) -> Location {
        let id = self.id;
        let mark = vm.stamp.as_ref().map(|stamp| &stamp.mark);
        let is_ours = mark.is_some_and(|mark| {
            mark.owner == *self.owner && mark.instance == self.machine.instance
        });
        let being_made = matches!(vm.get("lock"), Some("clone" | "create"));

        if being_made && (is_ours || notes::in_doubt(self.footprint) == Some(&vm.host)) {
            Location::Unfinished { host: vm.host }
        } else if is_ours && vm.flag("template") {
            Location::Unknown(format!("VM {id} has been turned into a template"))
        } else if is_ours {
            Location::Ours(Box::new(vm))
        } else if mark.is_none() && vm.has_mac_of(self.footprint) {
            // Building it again would put two machines on one address.
            Location::Unknown(format!(
                "VM {id} has this machine's MAC but no mark in its notes; put the notes back from \
                 a backup, or delete the VM"
            ))
        } else {
            Location::Gone
        }
    }

    /// Proxmox leaves out of its lists, without a word, what the credentials may not see.
    pub async fn unlisted(&self) -> Outcome<Location> {
        if !self.api.is_taken(self.id).await? || self.lost_to_a_stranger().await? {
            return Ok(Location::Gone);
        }
        let (id, who) = (self.id, self.api.principal());
        Ok(Location::Unknown(format!("VM {id} exists, but `{who}` lacks VM.Audit on /vms/{id}")))
    }

    /// Had the VM that we asked for been made, we would see it. So a hidden one is not ours.
    async fn lost_to_a_stranger(&self) -> Outcome<bool> {
        if notes::in_doubt(self.footprint).is_none() {
            return Ok(false);
        }
        if let Some(task) = notes::task(self.footprint) {
            return Ok(matches!(self.api.ending_so_far(&task).await?, Some(Ending::Failed(_))));
        }
        let pool = self.machine.hardware.proxmox().resource_pool.as_deref();
        let permissions = Permissions::read(self.api).await?;
        Ok(permissions.has_on_vm(&self.id.to_string(), pool, "VM.Audit"))
    }
}
