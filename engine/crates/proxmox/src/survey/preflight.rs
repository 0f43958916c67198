//! What would make a run fail, as far as that can be known before it starts.

use std::collections::HashSet;

use poolwright_model::Problem;
use poolwright_model::cluster::Endpoint;
use poolwright_model::hardware::NicSpec;
use poolwright_model::machine::Machine;
use poolwright_model::plan::Impact;
use poolwright_model::provider::{Mobility, Sighting, Work};

use super::{Seen, Snapshot, about, capacity};
use crate::api::wire::Power;
use crate::catalogue::Catalogue;
use crate::machine::notes;
use crate::options::ProxmoxHardware;
use crate::placement::Origin;
use crate::privileges::{self, MissingPrivileges};
use crate::shared::Change;
use crate::shared::image::{self, Content};
use crate::tags::{self, Verdict};
use crate::vm::settings::discovers;
use crate::vm::{Vm, disks, firmware, first_boot, pci, split_key};
use crate::{devices, ha};

#[derive(Default)]
pub struct Found {
    pub problems: Vec<Problem>,
    /// Those of them that are somebody else's locks.
    pub locks: Vec<Problem>,
}

struct Check<'a> {
    snapshot: &'a Snapshot,
    catalogue: &'a Catalogue,
    lacking: MissingPrivileges<'a>,
    found: Found,
    /// Machines of a pool share most problems.
    reported: HashSet<(String, String)>,
}

pub fn check(snapshot: &Snapshot, work: &Work<'_>) -> Found {
    let catalogue = &*snapshot.catalogue;
    let lacking = MissingPrivileges::new(&catalogue.permissions);
    let mut check =
        Check { snapshot, catalogue, lacking, found: Found::default(), reported: HashSet::new() };

    if work.cluster.is_some_and(|cluster| {
        cluster.public_endpoint.is_some()
            || matches!(cluster.endpoint, Some(Endpoint::LoadBalancer(_)))
    }) {
        let problem =
            Problem::new("/endpoint", "Proxmox has no load balancers or floating addresses");
        check.found.problems.push(problem.help("give only a `vip`, a `balancer` or an `address`"));
    }
    let mut kinds = HashSet::new();
    for machine in work.create.iter().chain(&work.replace) {
        check.own_privileges(machine);
        if kinds.insert((&machine.pool, &machine.host)) {
            check.placement(machine);
        }
    }
    work.update.iter().for_each(|machine| check.update(machine));
    work.migrate.iter().for_each(|(machine, host)| check.migration(machine, host));
    for (machine, problem) in capacity::shortages(snapshot, work) {
        check.report(machine, problem);
    }
    work.delete.iter().for_each(|machine| check.deletion(machine));
    let replaced: HashSet<&str> =
        work.replace.iter().map(|machine| machine.name.as_str()).collect();
    for old in snapshot.recorded().filter(|old| replaced.contains(old.name.as_str())) {
        check.deletion(old);
    }
    let touched = work.create.iter().chain(&work.replace).chain(&work.update).chain(&work.delete);
    for machine in touched.chain(work.migrate.iter().map(|(machine, _)| machine)) {
        if snapshot.relocator.ha.concerns(machine) {
            ha::PRIVILEGES.iter().for_each(|privilege| check.need(machine, "/".into(), privilege));
        }
    }
    for change in work.resources.iter().filter_map(|change| Change::of(change).ok()) {
        check.resource(&change);
    }
    check.found.problems.extend(check.lacking.into_problems());
    check.found
}

pub fn hidden_capacity(catalogue: &Catalogue, host: &str) -> Problem {
    let mut lacking = MissingPrivileges::new(&catalogue.permissions);
    lacking.need("", format!("/nodes/{host}"), "Sys.Audit");
    let unreported = || {
        Problem::new("", format!("host `{host}` reports no figures for its memory and cores"))
            .help(format!("run `systemctl restart pvestatd` on {host}"))
    };
    lacking.into_problems().pop().unwrap_or_else(unreported)
}

impl Check<'_> {
    fn report(&mut self, machine: &Machine, problem: Problem) {
        let problem = self.snapshot.placed(machine, problem);
        if self.reported.insert((problem.path.clone(), problem.message.clone())) {
            self.found.problems.push(problem);
        }
    }

    fn lock(&mut self, machine: &Machine, vm: &Vm) {
        if let Some(lock) = vm.foreign_lock().map(|lock| about(machine, lock)) {
            self.found.locks.push(self.snapshot.placed(machine, lock.clone()));
            self.report(machine, lock);
        }
    }

    fn need(&mut self, machine: &Machine, path: String, privilege: &'static str) {
        self.lacking.need(self.snapshot.pool_path(machine), path, privilege);
    }

    fn need_on_new_vm(&mut self, machine: &Machine, privilege: &'static str) {
        let (id, pool) =
            (machine.id.as_deref(), machine.hardware.proxmox().resource_pool.as_deref());
        self.lacking.need_on_vm(
            self.snapshot.pool_path(machine),
            id.unwrap_or("*"),
            pool,
            privilege,
        );
    }

    fn need_on_vm(&mut self, machine: &Machine, id: u32, privilege: &'static str) {
        let pool = machine.hardware.proxmox().resource_pool.as_deref();
        self.lacking.need_on_vm(self.snapshot.pool_path(machine), &id.to_string(), pool, privilege);
    }

    fn need_space(&mut self, machine: &Machine, storage: &str) {
        self.need(machine, format!("/storage/{storage}"), "Datastore.AllocateSpace");
    }

    /// A VNet's zone is not listed, so any grant has to do for one.
    fn need_bridge(&mut self, machine: &Machine, host: &str, bridge: &str, vlan: Option<&str>) {
        let mut bridges = self.catalogue.hosts.get(host).into_iter().flat_map(|host| &host.bridges);
        if !bridges.any(|listed| listed.iface == bridge && listed.kind == "vnet") {
            let vlan = vlan.map(|vlan| format!("/{vlan}")).unwrap_or_default();
            self.need(machine, format!("/sdn/zones/localnetwork/{bridge}{vlan}"), "SDN.Use");
        } else if !self.catalogue.permissions.has_anywhere("SDN.Use") {
            self.need(machine, "/sdn/zones".to_owned(), "SDN.Use");
        }
    }

    fn need_network(&mut self, machine: &Machine, host: &str, nic: &NicSpec) {
        if let Some(bridge) = &nic.network.bridge {
            let vlan = nic.network.vlan.map(|vlan| vlan.to_string());
            self.need_bridge(machine, host, bridge, vlan.as_deref());
        }
    }

    fn need_cpu_type(&mut self, machine: &Machine, cpu_type: &str) {
        if let Some((path, privilege)) = privileges::to_use_cpu(self.catalogue.version, cpu_type) {
            self.need(machine, path, privilege);
        }
    }

    /// Cloning takes the right to use all that the template has.
    fn need_template(&mut self, machine: &Machine, template: &Vm) {
        self.need(machine, format!("/vms/{}", template.id), "VM.Clone");
        self.need_cpu_type(machine, &template.cpu_type());
        for (key, _) in template.numbered("net") {
            let nic = template.properties(key, "model");
            if let Some(bridge) = nic.get("bridge") {
                self.need_bridge(machine, &template.host, bridge, nic.get("tag"));
            }
        }
        for (name, kind) in [("hostpci", "pci"), ("usb", "usb")] {
            for (key, _) in template.numbered(name) {
                if let Some(mapping) = template.properties(key, "host").get("mapping") {
                    self.need(machine, format!("/mapping/{kind}/{mapping}"), "Mapping.Use");
                }
            }
        }
    }

    /// For a VM that has the tags `live`.
    fn new_tags(&mut self, machine: &Machine, live: &[&str]) {
        for tag in tags::missing(live, &machine.hardware.tags) {
            if self.catalogue.tag_rules.verdict(&tag) == Verdict::Restricted {
                self.report(
                    machine,
                    tags::restricted(&tag, self.catalogue.permissions.principal()),
                );
            }
        }
    }

    fn own_privileges(&mut self, machine: &Machine) {
        let hardware = &machine.hardware;
        let cloud_init = first_boot::needs_cloud_init(hardware, hardware.image.os != "talos");
        let more = [
            cloud_init.then_some("VM.Config.Cloudinit"),
            discovers(hardware).then_some(privileges::to_ask_agent(self.catalogue.version)),
        ];
        for privilege in privileges::TO_CREATE.into_iter().chain(more.into_iter().flatten()) {
            self.need_on_new_vm(machine, privilege);
        }
    }

    fn placement(&mut self, machine: &Machine) {
        let (hardware, host) = (&machine.hardware, &machine.host);
        let placement = match self.catalogue.place(hardware, host) {
            Ok(placement) => placement,
            Err(problems) => return problems.into_iter().for_each(|p| self.report(machine, p)),
        };
        placement.disks.iter().for_each(|disk| self.need_space(machine, &disk.storage));
        hardware.nics.iter().for_each(|nic| self.need_network(machine, host, nic));
        self.need_cpu_type(machine, &hardware.proxmox().cpu_type);
        if let Some(storage) = &hardware.proxmox().cloud_init_storage {
            self.need_space(machine, storage);
        }
        match placement.origin {
            Origin::Template { template, route } => {
                self.need_template(machine, template);
                self.new_tags(machine, &template.tags());
                if let Some(route) = route {
                    self.need_space(machine, &route.staging.storage);
                    self.need_space(machine, &route.landing.storage);
                    self.need_on_new_vm(machine, "VM.Migrate");
                }
            }
            Origin::File { artefact, content, .. } => {
                self.new_tags(machine, &[]);
                if let Some(&size) = self.snapshot.image_sizes.get(&artefact.checksum)
                    && content == Content::Disk
                    && disks::is_larger(size, hardware.root.size)
                {
                    let failure = image::too_small(hardware.root.size, size, artefact);
                    let problem = Problem::new("/disk", failure.message);
                    self.report(machine, Problem { help: failure.help, ..problem });
                }
            }
        }
    }

    fn update(&mut self, machine: &Machine) {
        let Some((vm, Ok(drift))) = self.snapshot.drift(machine) else { return };
        let Ok(host) = self.catalogue.host(&vm.host) else { return };
        let hardware = &machine.hardware;
        let devices = drift.pci.as_deref().unwrap_or_default();
        let checks = [
            host.check_cores(hardware),
            self.catalogue.check_options(host, hardware),
            self.catalogue.check_pci(&vm.host, devices, firmware::has_q35(vm)),
        ];
        checks
            .into_iter()
            .filter_map(Result::err)
            .for_each(|problem| self.report(machine, problem));
        // Taking a device out needs the right to use it too.
        for device in drift.pci.iter().flat_map(|_| pci::mapped(vm)) {
            self.need(machine, devices::acl_path(&device.mapping), "Mapping.Use");
        }
        if drift.tags.is_some() {
            self.need_on_vm(machine, vm.id, privileges::to_set("tags"));
            self.new_tags(machine, &vm.tags());
        }
        if drift.edit.set.contains_key("cpu") {
            match self.catalogue.check_cpu_type(host, &hardware.proxmox().cpu_type) {
                Ok(()) => self.need_cpu_type(machine, &hardware.proxmox().cpu_type),
                Err(problem) => self.report(machine, problem),
            }
        }
        for key in drift.edit.keys() {
            self.need_on_vm(machine, vm.id, privileges::to_set(key));
            if let Some(("net", index)) = split_key(key)
                && let Some(nic) = hardware.nics.get(usize::from(index))
            {
                match self.catalogue.check_nic(host, nic) {
                    Ok(()) => self.need_network(machine, &vm.host, nic),
                    Err(problem) => self.report(machine, problem),
                }
            }
        }
        for storage in drift.storages.keys() {
            self.need_on_vm(machine, vm.id, "VM.Config.Disk");
            match self.catalogue.storage(host, storage, "images", "/storage") {
                Ok(_) => self.need_space(machine, storage),
                Err(problem) => self.report(machine, problem),
            }
        }
        if !drift.new_disks.is_empty() || !drift.original.is_empty() {
            self.need_on_vm(machine, vm.id, privileges::to_set("description"));
        }
        let power = self.catalogue.guests.get(&vm.id).map_or(Power::On, |guest| guest.power());
        let reboots = drift.differences.iter().any(|change| change.impact == Impact::Reboot);
        if reboots || power != Power::On {
            self.need_on_vm(machine, vm.id, "VM.PowerMgmt");
        }
        if reboots {
            self.lock(machine, vm);
        }
        // The host may have changed since the VM last started.
        if reboots || power == Power::Off {
            let mtus = hardware.nics.iter().map(|nic| host.check_mtu(nic));
            let checks = mtus.chain([self.catalogue.check_snippets(host, vm)]);
            for problem in checks.filter_map(Result::err).collect::<Vec<_>>() {
                self.report(machine, problem);
            }
        }
    }

    fn migration(&mut self, machine: &Machine, host: &str) {
        let (vm, relocation) = match self.snapshot.relocation(machine, host) {
            Ok(found) => found,
            Err(why) => return self.report(machine, about(machine, Problem::new("", why))),
        };
        let cargo = &relocation.cargo;
        self.need_on_vm(machine, vm.id, "VM.Migrate");
        if relocation.mobility(self.snapshot.is_running(vm)) != Mobility::Live {
            self.need_on_vm(machine, vm.id, "VM.PowerMgmt");
        }
        for storage in cargo.storages.values() {
            self.need_on_vm(machine, vm.id, "VM.Config.Disk");
            self.need_space(machine, storage);
        }
        if let Some(storage) = &cargo.cloud_init_storage {
            self.need_on_vm(machine, vm.id, "VM.Config.CDROM");
            self.need_on_vm(machine, vm.id, "VM.Config.Cloudinit");
            self.need_space(machine, storage);
        }
        let noted = self.snapshot.finished(machine).map(|(_, footprint)| &footprint.notes);
        match vm.get("lock") {
            // The run waits for the migration that a killed one began.
            Some("migrate") if noted.is_some_and(|noted| noted.contains_key(notes::LEAVING)) => {}
            Some("suspended") => {
                let problem = Problem::new("", format!("VM {} is hibernated", vm.id));
                self.report(
                    machine,
                    about(machine, problem.help(format!("run `qm start {}`", vm.id))),
                );
            }
            _ => self.lock(machine, vm),
        }
    }

    fn deletion(&mut self, machine: &Machine) {
        // Its own VMID would pass for deleted, and the next cluster would meet the copy.
        if let Some(Seen { sighting: Sighting::Unknown { reason }, has_twin: true, .. }) =
            self.snapshot.sightings.get(&machine.instance)
        {
            self.report(machine, about(machine, Problem::new("", reason)));
        }
        let Some((vm, _)) = self.snapshot.finished(machine) else { return };
        self.need_on_vm(machine, vm.id, "VM.Allocate");
        if self.snapshot.is_running(vm) {
            self.need_on_vm(machine, vm.id, "VM.PowerMgmt");
        }
        match vm.obstacle_to_deletion() {
            Some(obstacle) => self.report(machine, about(machine, obstacle)),
            None => self.lock(machine, vm),
        }
    }

    fn resource(&mut self, change: &Change) {
        let (path, needed): (_, &[&str]) = match change {
            Change::CreatePool { name } => {
                (format!("/pool/{name}"), &["Pool.Allocate", "Pool.Audit"])
            }
            Change::UploadImage { folder, .. } => {
                (format!("/storage/{}", folder.storage), &["Datastore.AllocateTemplate"])
            }
            // Only those that are permitted are planned.
            Change::DeletePool { .. } | Change::DeleteImage { .. } => return,
        };
        needed.iter().for_each(|privilege| self.lacking.need("", path.clone(), privilege));
    }
}
