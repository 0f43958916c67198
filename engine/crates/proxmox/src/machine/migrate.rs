//! Bringing a new VM to its host and its storage. Any step may have been done already.

use poolwright_model::Failure;
use reqwest::Method;

use super::configure::guarded;
use super::create::as_failure;
use super::{Worker, notes};
use crate::api::{Outcome, Params};
use crate::vm::{DEFAULT_CPU, Edit, Vm};

impl Worker<'_> {
    pub(super) async fn bring_to_host(&self, mut vm: Vm) -> Outcome<Vm> {
        if vm.host != self.job.machine.host {
            vm = self.migrate(&vm).await?;
        }
        if let Some(storage) = self.job.log.footprint().notes.get(notes::STORAGE) {
            let catalogue = self.proxmox.catalogue_for(&self.job.machine.hardware).await?;
            let found = catalogue.hosts.get(&vm.host).and_then(|host| host.storage(storage));
            let place = found.map_or_else(|| storage.clone(), |found| found.place(&vm.host));
            let _turn = self.proxmox.turn_to_copy(place).await;
            vm = self.move_volumes(vm, storage, false).await?;
            self.note(notes::STORAGE, None).await?;
        }
        Ok(vm)
    }

    async fn migrate(&self, vm: &Vm) -> Outcome<Vm> {
        let (machine, id) = (self.job.machine, vm.id);
        let catalogue = self.proxmox.catalogue_for(&machine.hardware).await?;
        let root = catalogue.place(&machine.hardware, &machine.host).map_err(as_failure)?.root;
        let target = catalogue.host(&machine.host).map_err(|problem| as_failure(vec![problem]))?;
        let route = catalogue
            .route(vm, target, root)
            .map_err(|why| Failure::site(format!("VM {id} cannot leave `{}`: {why}", vm.host)))?;
        let (staging, landing) = (&route.staging.storage, &route.landing.storage);
        if *landing != root.storage {
            self.note(notes::STORAGE, Some(&root.storage)).await?;
        }
        let _turn = self.proxmox.turn_to_copy(route.landing.place(&machine.host)).await;
        // The wait may have been long, and a migration takes no digest.
        let mut vm = self.read_ours(&vm.host, id).await?;
        vm = self.move_volumes(vm, staging, route.needs_raw()).await?;
        if route.live {
            vm = self.start_frozen(vm).await?;
        }
        let storage = (staging != landing).then(|| landing.clone());
        self.ask_to_migrate(&vm, &machine.host, route.live, storage).await?;
        let vm = self.read_ours(&machine.host, id).await?;
        if route.live { self.power_off(&vm).await } else { Ok(vm) }
    }

    /// Puts the VM's volumes on `storage` of its present host, and with `raw` in that format.
    async fn move_volumes(&self, mut vm: Vm, storage: &str, raw: bool) -> Outcome<Vm> {
        for drive in vm.own_volumes() {
            if drive.storage() == Some(storage) && (!raw || drive.is_raw()) {
                continue;
            }
            if drive.is_cloud_init() {
                vm = self.remove_cloud_init_drive(vm).await?;
                continue;
            }
            self.job.log.progress(&format!("moving {} to `{storage}`", drive.key));
            let params = Params::of("disk", &drive.key)
                .with("storage", storage)
                .with("delete", 1)
                .with_some("format", raw.then_some("raw"));
            self.act(Method::POST, &vm, "/move_disk", guarded(params, &vm)).await?;
            vm = self.read_ours(&vm.host, vm.id).await?;
        }
        Ok(vm)
    }

    /// Starts QEMU without letting the guest execute anything, and with nothing that one of the
    /// two hosts might lack. Setting the VM up gives it its real hardware.
    async fn start_frozen(&self, vm: Vm) -> Outcome<Vm> {
        // Even a live migration streams this drive.
        let vm = self.remove_cloud_init_drive(vm).await?;
        let mut edit = Edit::default();
        for key in ["freeze", "cores", "sockets"] {
            edit.ensure(&vm, key, Some("1"));
        }
        let devices = vm.numbered("net").chain(vm.numbered("numa"));
        for key in devices.map(|(key, _)| key).chain(["vcpus"]) {
            edit.ensure(&vm, key, None);
        }
        if vm.cpu_type() != DEFAULT_CPU {
            let mut cpu = vm.properties("cpu", "cputype");
            cpu.main = Some(DEFAULT_CPU.to_owned());
            edit.set("cpu", cpu);
        }
        let vm = self.edit(vm, edit).await?;
        self.power_on(&vm).await?;
        Ok(vm)
    }
}
