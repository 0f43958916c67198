//! Putting the mark on a VM that others made, and taking a mark off.

use poolwright_model::Failure;
use poolwright_model::provider::Job;
use reqwest::Method;

use super::configure::guarded;
use super::{Worker, notes};
use crate::api::Outcome;
use crate::vm::mark::Stamp;
use crate::vm::{Edit, Vm};

impl Worker<'_> {
    pub async fn mark(&self) -> Outcome<()> {
        let Job { owner, machine, .. } = *self.job;
        let refuse = |why| Failure::refused(format!("the VM of {} {why}", machine.name));
        let vm = self
            .recorded_vm()
            .await?
            .ok_or_else(|| refuse("is no longer the one that was inspected"))?;
        let (stamp, description) =
            (Stamp::for_existing(owner, machine, &vm), vm.get("description"));
        let description = match &vm.stamp {
            None => stamp.added_to(description.unwrap_or_default()),
            Some(old) if old.mark == stamp.mark => stamp.rewrite(description.unwrap_or_default()),
            Some(_) => return Err(refuse("has got another mark since the plan").into()),
        };
        self.edit(vm, Edit::setting("description", description)).await.map(drop)
    }

    pub async fn unmark(&self) -> Outcome<()> {
        let Some(vm) = self.recorded_vm().await? else { return Ok(()) };
        let Some(stamp) = vm.stamp.as_ref().filter(|stamp| stamp.mark.owner == *self.job.owner)
        else {
            return Ok(());
        };
        let (rest, mut edit) =
            (stamp.removed_from(vm.get("description").unwrap_or_default()), Edit::default());
        edit.ensure(&vm, "description", Some(&*rest).filter(|rest| !rest.is_empty()));
        self.act(Method::POST, &vm, "/config", guarded(edit.into_params(), &vm)).await
    }

    /// The VM with the footprint's VMID, if it has this machine's mark or its MAC.
    async fn recorded_vm(&self) -> Outcome<Option<Vm>> {
        let footprint = self.job.log.footprint();
        let (id, guests) = (notes::vmid(&footprint), self.api.guests().await?);
        let Some(listed) = guests.iter().find(|it| it.is_vm() && Some(it.vmid.small()) == id)
        else {
            return Ok(None);
        };
        let vm = Vm::read(self.api, &listed.node, listed.vmid.small()).await?;
        let is_marked =
            vm.stamp.as_ref().is_some_and(|it| it.mark.instance == self.job.machine.instance);
        Ok((is_marked || vm.has_mac_of(&footprint)).then_some(vm))
    }
}
