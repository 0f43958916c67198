//! Making a VM: claiming an ID, cloning or creating it, and bringing it to its host.

use std::sync::atomic::Ordering;

use poolwright_model::machine::Nic;
use poolwright_model::mark::Mark;
use poolwright_model::provider::Login;
use poolwright_model::state::Footprint;
use poolwright_model::{Failure, Labels, Problem};
use reqwest::Method;

use super::{Worker, notes};
use crate::CloneMode;
use crate::api::wire::{Number, Power};
use crate::api::{Error, Kind, Outcome, Params, node_path};
use crate::catalogue::Catalogue;
use crate::options::ProxmoxHardware;
use crate::placement::{Origin, Placement};
use crate::shared::image::{Content, StorageFolder};
use crate::vm::firmware::USUAL_CONTROLLER;
use crate::vm::first_boot::INSTALLER_DRIVE;
use crate::vm::mark::Stamp;
use crate::vm::property::Properties;
use crate::vm::{Vm, disks, inherited};
use crate::vmids;

const MOST_COLLISIONS: usize = 100;
const WIDEST_SPREAD: u128 = 256;
/// How many IDs that look free are asked about, for credentials that do not see every guest.
const MOST_PROBES: usize = 1000;

/// The call that makes a VM, but for its ID and its mark.
struct Order {
    /// The host that is asked.
    source: String,
    /// The host that has the VM afterwards.
    landing: String,
    /// The storage that is copied to.
    place: String,
    path: String,
    id_key: &'static str,
    params: Params,
    inherited: Vec<String>,
    original: Labels,
}

impl Worker<'_> {
    pub async fn create(&self, login: Option<&Login>) -> Outcome<()> {
        let log = self.job.log;
        let mut vm = match self.find().await? {
            None => self.make().await?,
            Some(vm) if self.power(&vm).await? == Power::Off => vm,
            // It was started only to be migrated.
            Some(vm) if notes::is_unfinished(&log.footprint()) && vm.flag("freeze") => {
                self.power_off(&vm).await?
            }
            Some(vm) => {
                self.remember_finished(&vm).await?;
                return self.settle_ha(&vm).await;
            }
        };
        if notes::in_doubt(&log.footprint()).is_some() {
            self.note(notes::SEEN, Some("yes")).await?;
        }
        if notes::is_unfinished(&log.footprint()) {
            vm = self.bring_to_host(vm).await?;
        }
        let vm = self.set_up(vm, login).await?;
        self.remember_finished(&vm).await?;
        self.proxmox.rivals.rule_out(self.proxmox, self.job.owner).await?;
        self.power_on(&vm).await?;
        self.settle_ha(&vm).await
    }

    async fn remember_finished(&self, vm: &Vm) -> Outcome<()> {
        let before = self.job.log.footprint();
        let mut footprint = Footprint { host: vm.host.clone(), ..before.clone() };
        footprint.notes.retain(|key, _| !notes::WHILE_UNFINISHED.contains(&&**key));
        if footprint.nics.is_empty() {
            footprint.nics =
                vm.nics().into_iter().map(|nic| Nic { mac: nic.mac, ..Nic::default() }).collect();
        }
        if footprint != before {
            self.job.log.remember(footprint).await?;
        }
        Ok(())
    }

    async fn make(&self) -> Outcome<Vm> {
        let (log, machine) = (self.job.log, self.job.machine);
        let catalogue = self.proxmox.catalogue_for(&machine.hardware).await?;
        let placement = catalogue.place(&machine.hardware, &machine.host).map_err(as_failure)?;
        let order = self.order(&catalogue, &placement).await?;
        log.progress(&format!("waiting for a turn on {}", order.place));
        let _turn = self.proxmox.turn_to_copy(order.place.clone()).await;

        let mut lost = Vec::new();
        while lost.len() < MOST_COLLISIONS {
            let id = self.choose_id(&lost).await?;
            let before = log.footprint();
            let asked_before =
                notes::vmid(&before) == Some(id) && notes::in_doubt(&before).is_some();
            let error = match self.ask(&order, id).await? {
                Ok(()) => return self.read_ours(&order.landing, id).await,
                Err(error) if error.kind == Kind::Lost => return Err(error),
                Err(error) => error,
            };
            let collided = error.mentions("already exists") || error.mentions("File exists");
            // What has the ID may be ours after all: from a slow earlier call, or left by this one.
            if (asked_before || !collided) && self.api.is_taken(id).await? {
                return Err(Error { kind: Kind::Busy, ..error });
            }
            log.remember(Footprint { host: machine.host.clone(), ..Footprint::default() }).await?;
            if !collided || machine.hardware.proxmox().first_vmid.is_some() {
                return Err(error);
            }
            lost.push(id);
        }
        Err(Failure::site(format!("others took {MOST_COLLISIONS} VMIDs in a row first"))
            .help("give the pool a range of its own with `proxmox.vmids`")
            .into())
    }

    /// Returns what Proxmox made of the order. It fails itself only if the journal does.
    async fn ask(&self, order: &Order, id: u32) -> Result<Outcome<()>, Failure> {
        let (log, machine) = (self.job.log, self.job.machine);
        let mut footprint = Footprint {
            id: Some(id.to_string()),
            host: machine.host.clone(),
            ..Footprint::default()
        };
        footprint.notes.insert(notes::SOURCE.into(), order.source.clone());
        footprint.notes.extend(notes::ancestry(&machine.hardware).map(|(k, v)| (k.to_owned(), v)));
        log.remember(footprint.clone()).await?;

        let stamp = Stamp {
            mark: Mark::new(self.job.owner, machine, Some(id.to_string())),
            role: Some(machine.role.clone()),
            disks: disks::declared(&machine.hardware).map(disks::key).collect(),
            inherited: order.inherited.clone(),
            original: order.original.clone(),
            used: false,
        };
        let params = (order.params.clone())
            .with(order.id_key, id)
            .with("name", &machine.name)
            .with("description", stamp.description())
            .with_some("pool", machine.hardware.proxmox().resource_pool.as_ref());
        log.progress(&format!("making VM {id} on {}", order.landing));
        let task = match self.api.send(Method::POST, &order.path, params).await {
            Ok(task) => task,
            Err(error) => return Ok(Err(error)),
        };
        if let Some(task) = &task {
            footprint.notes.insert(notes::TASK.into(), task.to_string());
            log.remember(footprint).await?;
        }
        Ok(self.api.finish(task, log).await)
    }

    async fn order(&self, catalogue: &Catalogue, placement: &Placement<'_>) -> Outcome<Order> {
        let (host, hardware) = (&self.job.machine.host, &self.job.machine.hardware);
        let root_key = disks::key(&hardware.root);
        match placement.origin {
            Origin::Template { template, route } => {
                let landing = if route.is_some() { &template.host } else { host };
                let storage = route.map_or(placement.root, |route| route.staging);
                let raw = route.is_some_and(|route| route.needs_raw());
                let full = hardware.proxmox().clone == CloneMode::Full;
                let boot = template.boot_disk().map(|disk| disk.key);
                let declared: Vec<String> = disks::declared(hardware).map(disks::key).collect();
                let others = template.disks().map(|disk| disk.key);
                Ok(Order {
                    source: template.host.clone(),
                    landing: landing.clone(),
                    place: storage.place(landing),
                    path: template.path("/clone"),
                    id_key: "newid",
                    params: Params::of("full", u8::from(full))
                        .with_some("storage", full.then_some(&storage.storage))
                        .with_some("format", raw.then_some("raw"))
                        .with_some("target", (*landing != template.host).then_some(landing)),
                    inherited: others
                        .filter(|key| boot.as_ref() != Some(key) && !declared.contains(key))
                        .collect(),
                    original: inherited::original_values(template, hardware),
                })
            }
            Origin::File { artefact, content, storage } => {
                let folder =
                    StorageFolder { host: host.clone(), storage: storage.storage.clone(), content };
                let image = folder.ready(self.api, catalogue, self.job, artefact).await?;
                let params = Params::of("ostype", "l26").with("scsihw", USUAL_CONTROLLER);
                let mut root = disks::allocation(&hardware.root, &placement.root.storage);
                let params = match content {
                    Content::Disk => {
                        root.main = Some(format!("{}:0", placement.root.storage));
                        root.set("import-from", Some(image));
                        params.with("boot", format!("order={root_key}"))
                    }
                    // The disk comes first, so the installer boots only while the disk is empty.
                    Content::Iso => {
                        let mut installer = Properties::of(image);
                        installer.set("media", Some("cdrom"));
                        let boot = format!("order={root_key};{INSTALLER_DRIVE}");
                        params.with(INSTALLER_DRIVE, installer).with("boot", boot)
                    }
                };
                Ok(Order {
                    source: host.clone(),
                    landing: host.clone(),
                    place: placement.root.place(host),
                    path: node_path(host, "qemu"),
                    id_key: "vmid",
                    params: params.with(&root_key, root),
                    inherited: Vec::new(),
                    original: Labels::new(),
                })
            }
        }
    }

    /// An ID that is free now and not among the `lost` ones. Asking reserves nothing.
    async fn choose_id(&self, lost: &[u32]) -> Outcome<u32> {
        let (machine, grants) = (self.job.machine, &self.proxmox.grants);
        let options = machine.hardware.proxmox();
        if let Some(id) = vmids::pinned(options, machine.ordinal) {
            if self.api.is_taken(id).await? {
                let failure = Failure::site(format!("the pinned VMID {id} is taken"));
                return Err(failure.help("free it, or change `proxmox.first-vmid`").into());
            }
            return Ok(id);
        }
        let preferred = notes::vmid(&self.job.log.footprint())
            .or(Some(self.fallback_id.load(Ordering::Relaxed)).filter(|id| *id != 0))
            .or_else(|| machine.id.as_ref()?.parse().ok())
            .filter(|id| !lost.contains(id) && vmids::is_allowed(options, grants, *id));
        if let Some(id) = preferred
            && !self.api.is_taken(id).await?
        {
            self.proxmox.claimed.claim(id);
            return Ok(id);
        }

        let lowest: Number = self.api.get("/cluster/nextid", Params::none()).await?;
        let mut used: Vec<u32> = self.api.guests().await?.iter().map(|g| g.vmid.small()).collect();
        used.sort_unstable();
        let ranges = vmids::ranges(options, grants, lowest.small());
        let free = ranges.into_iter().flatten().filter(|id| used.binary_search(id).is_err());
        // Many runs that all take the lowest would go on colliding, so they spread out.
        let spread = (lost.len().max(1) as u128).pow(4).min(WIDEST_SPREAD);
        let skipped = (machine.instance.as_u128() % spread) as usize;
        let mut probes = 0;
        for id in free.clone().skip(skipped).chain(free.take(skipped)) {
            if !self.proxmox.claimed.claim(id) {
                continue;
            }
            if !self.api.is_taken(id).await? {
                self.fallback_id.store(id, Ordering::Relaxed);
                return Ok(id);
            }
            probes += 1;
            if probes == MOST_PROBES {
                break;
            }
        }
        let failure = Failure::site(format!("no free VMID was found for {}", machine.name));
        Err(failure.help("give the pool a range with room in `proxmox.vmids`").into())
    }
}

pub fn as_failure(problems: Vec<Problem>) -> Failure {
    problems.into_iter().next().map_or_else(|| Failure::site("it cannot be placed"), refusal)
}

pub fn refusal(problem: Problem) -> Failure {
    Failure { help: problem.help, ..Failure::invalid(problem.message) }
}
