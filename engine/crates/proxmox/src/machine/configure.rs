//! Writing a VM's configuration. Each call carries the digest of the configuration whose mark was
//! checked, so Proxmox refuses it if anything has changed since.

use poolwright_model::Failure;
use poolwright_model::provider::Login;
use reqwest::Method;
use secrecy::ExposeSecret;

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
use crate::vm::{Edit, Vm, disks, firmware, first_boot};

impl Worker<'_> {
    pub async fn update(&self) -> Outcome<()> {
        let vm = self.restore_cloud_init_drive(self.find_existing().await?).await?;
        let (vm, drift) = self.prepare_edit(vm).await?;
        let edit = match self.power(&vm).await? {
            Power::Off => drift.edit,
            Power::Paused | Power::On => drift.edit_while_running(),
        };
        self.settle_ha(&self.edit(vm, edit).await?).await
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
        // One that has been set up before may have booted.
        let is_new = notes::is_unfinished(&self.job.log.footprint());
        if is_new {
            let edit = firmware::begin(&vm, &machine.hardware);
            vm = self.edit(vm, edit).await?;
        }
        let storage = machine.hardware.proxmox().cloud_init_storage.as_deref();
        if let Some(drive) = vm.cloud_init_drive()
            && (storage.is_some_and(|storage| drive.storage() != Some(storage))
                || first_boot::is_misplaced(&drive.key, &vm, &machine.hardware))
        {
            vm = self.remove_cloud_init_drive(vm).await?;
        }
        let (vm, Drift { mut edit, .. }) = self.prepare_edit(vm).await?;
        let footprint = self.job.log.footprint();
        let former_drive = footprint.notes.get(notes::CLOUD_INIT_DRIVE).map(String::as_str);
        first_boot::prepare(&mut edit, &vm, &root, former_drive, machine, login);
        if is_new && first_boot::needs_cloud_init(&machine.hardware, login.is_some()) {
            if let Some(name) = &machine.hardware.proxmox().console_password_secret {
                // Proxmox stores a hash of it.
                let secret = self.job.log.supplied_secret(name).await?;
                let password = String::from_utf8_lossy(secret.expose_secret());
                edit.set("cipassword", password.trim_end_matches(['\r', '\n']));
            }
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

    /// Grows disks, writes tags and brings the mark up to date. The drift's edit does the rest.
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
            self.note_added_tags().await?;
            vm = self.write_tags(vm, tags).await?;
        }
        if let Some(mut stamp) = vm.stamp.clone() {
            let unlisted: Vec<String> =
                drift.new_disks.iter().filter(|key| !stamp.lists(key)).cloned().collect();
            if !unlisted.is_empty() || !drift.original.is_empty() {
                stamp.disks.extend(unlisted);
                stamp.original.extend(drift.original.clone());
                vm = self.restamp(vm, &stamp).await?;
            }
        }
        Ok((vm, drift))
    }

    /// So that a tag from a run that is cut short does not pass for somebody else's.
    async fn note_added_tags(&self) -> Outcome<()> {
        let (footprint, applied) = (self.job.log.footprint(), self.job.log.applied_tags());
        let mut added = notes::own_tags(&footprint, &self.job.machine.hardware.tags);
        added.retain(|tag| !applied.contains(tag));
        let added = Vec::from_iter(tags::missing(&[], &added));
        let added = (!added.is_empty()).then(|| added.join(";"));
        if added.as_ref() != footprint.notes.get(notes::ADDED_TAGS) {
            self.note(notes::ADDED_TAGS, added.as_deref()).await?;
        }
        Ok(())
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
        let own_tags = &notes::own_tags(&footprint, &self.job.log.applied_tags());
        let (machine, born_with) = (self.job.machine, &footprint.nics);
        let goal = Goal { machine, born_with, own_tags, tag_rules };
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
