//! Writing a VM's configuration. Each call carries the digest of the configuration whose mark was
//! checked, so Proxmox refuses it if anything has changed since.

use poolwright_model::Failure;
use poolwright_model::provider::Login;
use reqwest::Method;

use super::create::refusal;
use super::{Worker, notes};
use crate::api::wire::Power;
use crate::api::{Kind, Outcome, Params, node_path};
use crate::options::ProxmoxHardware;
use crate::shared::image;
use crate::tags;
use crate::vm::dns::{self, HostDns};
use crate::vm::drift::{Drift, Goal};
use crate::vm::mark::Stamp;
use crate::vm::{Edit, Vm, disks, first_boot};

impl Worker<'_> {
    pub async fn update(&self) -> Outcome<()> {
        let vm = self.restore_cloud_init_drive(self.find_existing().await?).await?;
        let (vm, drift) = self.prepare_edit(vm).await?;
        let edit = match self.power(&vm).await? {
            Power::Off => drift.edit,
            Power::Paused | Power::On => drift.edit_while_running(),
        };
        self.edit(vm, edit).await.map(drop)
    }

    /// Takes the ISO out and leaves the drive, which needs no restart.
    pub async fn eject_installer(&self) -> Outcome<()> {
        let vm = self.find_existing().await?;
        let mut edit = Edit::default();
        for drive in vm.drives().filter(|drive| image::is_ours(self.job.owner, drive.volume())) {
            edit.set(&drive.key, "none,media=cdrom");
        }
        self.edit(vm, edit).await.map(drop)
    }

    pub async fn mark_used(&self) -> Outcome<()> {
        let vm = self.find_existing().await?;
        match vm.stamp.clone().filter(|stamp| !stamp.used) {
            Some(stamp) => self.restamp(vm, &Stamp { used: true, ..stamp }).await.map(drop),
            None => Ok(()),
        }
    }

    async fn restamp(&self, vm: Vm, stamp: &Stamp) -> Outcome<Vm> {
        let description = stamp.rewrite(vm.get("description").unwrap_or_default());
        self.edit(vm, Edit::setting("description", description)).await
    }

    /// Everything between a VM's making and its first start. Any step may have been done already.
    pub(super) async fn set_up(&self, vm: Vm, login: Option<&Login>) -> Outcome<Vm> {
        let machine = self.job.machine;
        self.job.log.progress(&format!("configuring VM {}", vm.id));
        let listed = vm.stamp.as_ref().and_then(|stamp| stamp.disks.first().cloned());
        let root = listed.unwrap_or_else(|| disks::key(&machine.hardware.root));

        let mut vm = self.unprotect(vm).await?;
        if vm.get(&root).is_none() {
            vm = self.move_root_disk(vm, &root).await?;
        }
        if let Some((drive, storage)) =
            vm.cloud_init_drive().zip(machine.hardware.proxmox().cloud_init_storage.as_deref())
            && drive.storage() != Some(storage)
        {
            vm = self.remove_cloud_init_drive(vm).await?;
        }
        let (vm, Drift { mut edit, .. }) = self.prepare_edit(vm).await?;
        let footprint = self.job.log.footprint();
        let former_drive = footprint.notes.get(notes::CLOUD_INIT_DRIVE).map(String::as_str);
        first_boot::prepare(&mut edit, &vm, &root, former_drive, machine, login);
        // One that has been set up before may have booted.
        if notes::is_unfinished(&footprint)
            && first_boot::needs_cloud_init(&machine.hardware, login.is_some())
        {
            let needs_host = dns::is_incomplete(&vm, &machine.hardware);
            let host = if needs_host { self.host_dns(&vm).await? } else { HostDns::default() };
            dns::prepare(&mut edit, &vm, &machine.hardware, &host);
        }
        self.edit(vm, edit).await
    }

    async fn host_dns(&self, vm: &Vm) -> Outcome<HostDns> {
        match self.api.get(&node_path(&vm.host, "dns"), Params::none()).await {
            Err(error) if error.kind == Kind::Denied => {
                self.job.log.warn(&format!("it gets none of its host's DNS: {}", error.failure));
                Ok(HostDns::default())
            }
            answer => answer,
        }
    }

    /// Setting the VM up makes a new one in the same place, where its guest looks for it.
    pub(super) async fn remove_cloud_init_drive(&self, vm: Vm) -> Outcome<Vm> {
        let Some(drive) = vm.cloud_init_drive() else { return Ok(vm) };
        self.note(notes::CLOUD_INIT_DRIVE, Some(&drive.key)).await?;
        let vm = self.unprotect(vm).await?;
        self.edit(vm, Edit::removing(&drive.key)).await
    }

    /// A clone inherits its template's protection.
    pub(super) async fn unprotect(&self, vm: Vm) -> Outcome<Vm> {
        if vm.flag("protection") {
            self.edit(vm, Edit::setting("protection", 0)).await
        } else {
            Ok(vm)
        }
    }

    /// For a template that has its disk on another bus. A clone starts with no detached volume, so
    /// one that is there is the root disk, halfway.
    async fn move_root_disk(&self, mut vm: Vm, root: &str) -> Outcome<Vm> {
        if let Some(boot) = vm.boot_disk().filter(|_| vm.detached().next().is_none()) {
            vm = self.edit(vm, Edit::removing(&boot.key)).await?;
        }
        let Some(detached) = vm.detached().next() else {
            return Err(Failure::site(format!("VM {} has no disk to boot from", vm.id)).into());
        };
        self.edit(vm, Edit::setting(root, detached.volume())).await
    }

    /// Grows disks, writes tags and lists new disks in the mark. The drift's edit does the rest.
    async fn prepare_edit(&self, mut vm: Vm) -> Outcome<(Vm, Drift)> {
        // First, because an edit that waits for a restart would bring the old size back with it.
        for (key, size) in self.drift(&vm).await?.grow {
            self.job.log.progress(&format!("growing {key} to {size}"));
            let params =
                Params::of("disk", key).with("size", format!("{}M", disks::mebibytes(size)));
            self.act(Method::PUT, &vm, "/resize", guarded(params, &vm)).await?;
            vm = self.read_ours(&vm.host, vm.id).await?;
        }
        let mut drift = self.drift(&vm).await?;
        if let Some(tags) = drift.tags.take() {
            vm = self.write_tags(vm, tags).await?;
        }
        if let Some(mut stamp) = vm.stamp.clone() {
            let unlisted: Vec<String> =
                drift.new_disks.iter().filter(|key| !stamp.lists(key)).cloned().collect();
            if !unlisted.is_empty() {
                stamp.disks.extend(unlisted);
                vm = self.restamp(vm, &stamp).await?;
            }
        }
        Ok((vm, drift))
    }

    /// Not all credentials can foresee which tags are restricted, and no machine fails for one.
    async fn write_tags(&self, vm: Vm, mut wanted: Vec<String>) -> Outcome<Vm> {
        loop {
            if tags::shown(&wanted) == tags::shown(&vm.tags()) {
                return Ok(vm);
            }
            let mut edit = Edit::default();
            edit.ensure(&vm, "tags", (!wanted.is_empty()).then_some(&wanted.join(";")));
            let error = match self.edit(vm.clone(), edit).await {
                Err(error) => error,
                written => return written,
            };
            // Each round leaves one more tag as it is.
            let refused = tags::refused_in(&error).map(str::to_owned);
            let changes = |tag: &String| wanted.contains(tag) != vm.tags().contains(&tag.as_str());
            let Some(tag) = refused.filter(changes) else { return Err(error) };
            let problem = tags::restricted(&tag, self.api.principal());
            let help = problem.help.unwrap_or_default();
            self.job.log.warn(&format!("{}, so it is left as it is; {help}", problem.message));
            if wanted.contains(&tag) {
                wanted.retain(|other| *other != tag);
            } else {
                wanted.push(tag);
            }
        }
    }

    async fn drift(&self, vm: &Vm) -> Result<Drift, Failure> {
        let (tag_rules, footprint) = (&self.proxmox.tag_rules().await, self.job.log.footprint());
        let goal = Goal { machine: self.job.machine, born_with: &footprint.nics, tag_rules };
        Drift::of(vm, goal).map_err(refusal)
    }

    pub(super) async fn edit(&self, vm: Vm, edit: Edit) -> Outcome<Vm> {
        if edit.is_empty() {
            return Ok(vm);
        }
        self.act(Method::POST, &vm, "/config", guarded(edit.into_params(), &vm)).await?;
        self.read_ours(&vm.host, vm.id).await
    }
}

pub(super) fn guarded(params: Params, vm: &Vm) -> Params {
    params.with_some("digest", vm.get("digest"))
}
