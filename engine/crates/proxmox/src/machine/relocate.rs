//! Moving a machine that has been set up to another host. Any step may have been done already.

use std::time::Duration;

use poolwright_model::Failure;
use reqwest::Method;

use super::{Worker, notes};
use crate::api::task::{Poll, TIME_TO_COPY};
use crate::api::wire::Power;
use crate::api::{Error, Kind, Outcome, Params};
use crate::relocation::Cargo;
use crate::vm::{Edit, Vm};

const EMPTY_DRIVE: &str = "none,media=cdrom";
/// How long high availability may take to begin a migration.
const TIME_TO_BEGIN: Duration = Duration::from_secs(180);

impl Worker<'_> {
    pub async fn relocate(&self, host: &str) -> Outcome<()> {
        let mut vm = self.after_migration().await?;
        let moved = if vm.host == host { Ok(()) } else { self.send_to(&vm, host).await };
        match moved {
            // The next attempt finds out what came of it.
            Err(error) if error.kind.is_passing() => return Err(error),
            _ => vm = self.after_migration().await?,
        }
        self.restore_cloud_init_drive(vm.clone()).await?;
        self.settle_ha_rules().await?;
        let mut footprint = self.job.log.footprint();
        footprint.notes.remove(notes::LEAVING);
        footprint.host = vm.host;
        self.job.log.remember(footprint).await?;
        moved
    }

    /// The VM, once no migration holds it. That task runs on the host that the VM leaves, and goes
    /// on after the VM has arrived.
    async fn after_migration(&self) -> Outcome<Vm> {
        let poll = Poll::for_at_most(TIME_TO_COPY);
        loop {
            let vm = self.find_existing().await?;
            let footprint = self.job.log.footprint();
            let Some(lock) = vm.foreign_lock() else { return Ok(vm) };
            let mut tasks = match footprint.notes.get(notes::LEAVING) {
                Some(source) => self.api.running_tasks(source).await?,
                None => Vec::new(),
            };
            tasks.retain(|task| task.kind == "qmigrate" && task.subject == vm.id.to_string());
            if tasks.is_empty() {
                let failure = Failure::locked(lock.message).help(lock.help.unwrap_or_default());
                return Err(Error::new(Kind::Busy, failure));
            }
            self.api.outwait(&tasks, self.job.log).await?;
            poll.pause(&format!("the migrations of VM {} to end", vm.id)).await?;
        }
    }

    async fn send_to(&self, vm: &Vm, host: &str) -> Outcome<()> {
        let (machine, id) = (self.job.machine, vm.id);
        let refusal = |why: &String| {
            Failure::site(format!("VM {id} cannot move to `{host}`: {why}"))
                .help("run the command again, and it plans for the VM as it is now")
        };
        let relocator = self.proxmox.relocator(self.job.owner)?;
        let relocation = relocator.plan(vm, machine, host).map_err(|why| refusal(&why))?;
        let Cargo { storages, bytes, cloud_init_storage, .. } = &relocation.cargo;
        let _turn = match bytes.keys().next() {
            Some(storage) => self.proxmox.turn_to_copy(format!("{host}/{storage}")).await,
            None => None,
        };
        // The wait may have been long, and a migration takes no digest.
        let mut vm = self.read_ours(&vm.host, id).await?;
        let running = self.power(&vm).await? != Power::Off;
        if let Some(why) = relocation.obstacle(running) {
            return Err(refusal(why).into());
        }
        self.note(notes::LEAVING, Some(&vm.host)).await?;
        self.stop_keeping_apart(&vm).await?;
        if let Some(drive) = vm.cloud_init_drive().filter(|_| cloud_init_storage.is_some()) {
            self.note(notes::EMPTIED_DRIVE, Some(&drive.key)).await?;
            vm = self.edit(vm, Edit::setting(&drive.key, EMPTY_DRIVE)).await?;
        }
        let pairs: Vec<String> = storages.iter().map(|(from, to)| format!("{from}:{to}")).collect();
        let pairs = (!pairs.is_empty()).then(|| pairs.join(","));
        let sent = self.ask_to_migrate(&vm, host, running, pairs).await;
        sent.map_err(|error| match error.kind {
            Kind::Other if running => {
                let help = format!(
                    "if the cause is that it runs, as with an older QEMU on `{host}`, move it \
                     while it is off, or use `engine replace {}`",
                    machine.name
                );
                Error::new(error.kind, error.failure.help(help))
            }
            _ => error,
        })?;
        if relocation.by_ha { self.await_ha(&vm, host).await } else { Ok(()) }
    }

    /// `storages` is one for all local disks, or pairs such as `from:to`.
    pub(super) async fn ask_to_migrate(
        &self,
        vm: &Vm,
        host: &str,
        live: bool,
        storages: Option<String>,
    ) -> Outcome<()> {
        let params = Params::of("target", host)
            .with("with-local-disks", 1)
            .with_some("online", live.then_some(1))
            .with_some("targetstorage", storages);
        self.job.log.progress(&format!("moving VM {} to {host}", vm.id));
        self.act(Method::POST, vm, "/migrate", params).await
    }

    /// The task has only filed a request. Finding the VM waits for the migration that follows.
    async fn await_ha(&self, vm: &Vm, host: &str) -> Outcome<()> {
        let poll = Poll::for_at_most(TIME_TO_BEGIN);
        while self.after_migration().await?.host != host {
            let awaited = format!("high availability to move VM {} to `{host}`", vm.id);
            let help = "`ha-manager status` and the task log say what keeps it";
            poll.pause(&awaited).await.map_err(|failure| failure.help(help))?;
        }
        Ok(())
    }

    /// Proxmox fills the new drive from the same settings, so the guest's instance ID stays.
    pub(super) async fn restore_cloud_init_drive(&self, mut vm: Vm) -> Outcome<Vm> {
        let footprint = self.job.log.footprint();
        let Some(key) = footprint.notes.get(notes::EMPTIED_DRIVE) else { return Ok(vm) };
        if let Some(storage) = vm.storage_for_cloud_init(&self.job.machine.hardware) {
            vm = self.edit(vm, Edit::setting(key, format!("{storage}:cloudinit"))).await?;
        }
        self.note(notes::EMPTIED_DRIVE, None).await?;
        Ok(vm)
    }
}
