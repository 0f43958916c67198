//! How a machine would be made on a host, or what keeps it from there.

use poolwright_model::Problem;
use poolwright_model::grants::allows;
use poolwright_model::hardware::{Artefact, Hardware, ImageSource, NicSpec};
use poolwright_model::text::suggest;
use poolwright_model::units::Size;
use poolwright_model::wit::placing::DiskDemand;

use crate::CloneMode;
use crate::api::wire::{Resource, Storage};
use crate::catalogue::{Catalogue, Host, is_called};
use crate::options::ProxmoxGrants;
use crate::options::{Balloon, PciDevice, ProxmoxHardware, ScsiController};
use crate::route::Route;
use crate::shared::image::Content;
use crate::version::Version;
use crate::vm::{Drive, Vm, disks, firmware, pci};

/// About what a cloud image or an installer writes. Planning fetches nothing, so it cannot know.
const USUAL_IMAGE: Size = Size::gib(4);

pub struct Placement<'a> {
    pub origin: Origin<'a>,
    /// Where the root disk ends up.
    pub root: &'a Storage,
    /// What each declared disk takes at first.
    pub disks: Vec<DiskDemand>,
    pub devices: Vec<PciDevice>,
}

pub enum Origin<'a> {
    Template {
        template: &'a Vm,
        /// For a clone that has to be migrated from the template's host. Proxmox clones to another
        /// host only from shared storage to shared storage.
        route: Option<Route<'a>>,
    },
    File {
        artefact: &'a Artefact,
        content: Content,
        storage: &'a Storage,
    },
}

impl Host {
    /// Proxmox does not start a VM with more cores than its host has.
    pub fn check_cores(&self, hardware: &Hardware) -> Result<(), Problem> {
        let (wanted, most) = (hardware.cores.saturating_mul(hardware.sockets), self.cores);
        if most == 0 || wanted <= most {
            return Ok(());
        }
        let message = format!("{wanted} cores are more than the {most} of host `{}`", self.name);
        Err(Problem::new("/cores", message).help("lower `cores` or `sockets`"))
    }
}

impl Catalogue {
    /// The problems' paths start at the pool.
    pub fn place<'a>(
        &'a self,
        hardware: &'a Hardware,
        host: &str,
    ) -> Result<Placement<'a>, Vec<Problem>> {
        let host = self.host(host).map_err(|problem| vec![problem])?;
        let mut problems: Vec<Problem> =
            hardware.nics.iter().filter_map(|nic| self.check_nic(host, nic).err()).collect();
        problems.extend(host.check_cores(hardware).err());
        problems.extend(self.check_options(host, hardware).err());
        problems.extend(self.check_stated_snippet(host, hardware).err());
        problems.extend(self.check_cpu_type(host, &hardware.proxmox().cpu_type).err());
        if let Some(pool) = &hardware.proxmox().resource_pool
            && !allows(self.grants.resource_pools(), pool)
        {
            problems
                .push(not_granted("/proxmox/resource-pool", &format!("resource pool `{pool}`")));
        }
        let named = disks::declared(hardware).enumerate().map(|(index, disk)| match index {
            0 => ("/storage".to_owned(), &disk.storage),
            _ => (format!("/data-disks/{}/storage", index - 1), &disk.storage),
        });
        let cloud_init = &hardware.proxmox().cloud_init_storage;
        for (path, name) in named.chain([("/proxmox/cloud-init-storage".to_owned(), cloud_init)]) {
            let checked = name.as_ref().map(|name| self.storage(host, name, "images", &path));
            problems.extend(checked.and_then(Result::err));
        }

        let placed = match &hardware.image.source {
            ImageSource::Template(name) => self.place_clone(hardware, host, name),
            ImageSource::Disk(artefact) => self.place_file(hardware, host, artefact, Content::Disk),
            ImageSource::Iso(artefact) => self.place_file(hardware, host, artefact, Content::Iso),
        };
        let template = match placed {
            Ok((Origin::Template { template, .. }, _)) => Some(template),
            _ => None,
        };
        let (devices, is_q35) =
            (pci::of_new(hardware, template), firmware::will_be_q35(hardware, template));
        problems.extend(self.check_pci(&host.name, &devices, is_q35 || placed.is_err()).err());
        match placed {
            Ok((origin, root)) if problems.is_empty() => {
                let image =
                    template.and_then(Vm::boot_disk).map_or(USUAL_IMAGE, |disk| disk.size());
                let disks = disks::declared(hardware).map(|disk| {
                    let own = disk.storage.as_ref().and_then(|name| host.storage(name));
                    let (storage, written) =
                        (own.unwrap_or(root), if disk.slot == 0 { image.0 } else { 0 });
                    let size = storage.taken_by(disk.size.0, written);
                    DiskDemand { storage: storage.storage.clone(), size }
                });
                Ok(Placement { origin, root, disks: disks.collect(), devices })
            }
            placed => {
                problems.extend(placed.err().filter(|problem| !problems.contains(problem)));
                Err(problems)
            }
        }
    }

    /// Options that rule out one another, or that the host cannot give.
    pub fn check_options(&self, host: &Host, hardware: &Hardware) -> Result<(), Problem> {
        let (options, memory) = (hardware.proxmox(), hardware.memory);
        let refuse = |path, message: String, help| Err(Problem::new(path, message).help(help));
        let room = Size(self.unreserved_memory(host));
        let has_other_controller =
            firmware::stated_controller(hardware) != Some(ScsiController::VirtioScsiSingle);
        let nests = options.cpu_flags.iter().flatten().any(|flag| flag.ends_with("nested-virt"));
        // Without overcommit, the layout says so.
        if self.memory.overcommit > 1.0 && !host.is_unmeasured() && memory > room {
            let message =
                format!("{memory} is more than the {} of host `{}`", room.rounded(), host.name);
            refuse("/memory", message, "overcommit lets no single machine be larger than its host")
        } else if matches!(options.balloon, Some(Balloon::Minimum(least)) if least > memory || least < Size::mib(1))
        {
            let message =
                format!("the balloon's minimum is not between 1MiB and the memory, {memory}");
            refuse("/proxmox/balloon", message, "to take the device out, write `balloon: false`")
        } else if firmware::needs_own_controllers(hardware) && has_other_controller {
            let message = "a SCSI disk with `iothread` needs `virtio-scsi-single`".to_owned();
            refuse("/proxmox/scsi-controller", message, "leave one of the two out")
        } else if nests && self.version < Version(9, 1) {
            let message = format!("Proxmox VE {} has no CPU flag `nested-virt`", self.version);
            refuse("/proxmox/cpu-flags", message, "use `cpu-type: host`")
        } else if options.console_password_secret.is_some() && hardware.image.os == "talos" {
            let message = "Talos has no login that could have a password".to_owned();
            refuse("/proxmox/console-password-secret", message, "leave it out")
        } else {
            Ok(())
        }
    }

    pub fn host(&self, name: &str) -> Result<&Host, Problem> {
        let Some(host) = self.hosts.get(name) else {
            let known = self.hosts.keys().filter(|name| allows(&self.grants.hosts, *name));
            return Err(Problem::new("/hosts", format!("there is no host `{name}`"))
                .help(suggest(name, known.map(String::as_str))));
        };
        if !allows(&self.grants.hosts, &host.name) {
            return Err(not_granted("/hosts", &format!("host `{name}`")));
        }
        if !host.online {
            return Err(Problem::new("/hosts", format!("host `{name}` is offline")));
        }
        Ok(host)
    }

    pub fn storage<'a>(
        &self,
        host: &'a Host,
        name: &str,
        content: &str,
        path: &str,
    ) -> Result<&'a Storage, Problem> {
        if !allows(&self.grants.storages, name) {
            return Err(not_granted(path, &format!("storage `{name}`")));
        }
        let others = || self.storages_for(host, content).map(|storage| storage.storage.as_str());
        match host.storage(name) {
            Some(storage) if storage.holds(content) => Ok(storage),
            Some(storage) => {
                let message =
                    format!("storage `{name}` does not take the content type `{content}`");
                Err(Problem::new(path, message).help(format!(
                    "run `pvesm set {name} --content {},{content}`, or name another storage",
                    storage.content
                )))
            }
            None => {
                let (acl, help) = (format!("/storage/{name}"), suggest(name, others()));
                let message = format!("host `{}` has no active storage `{name}`", host.name);
                let help = self.permissions.or_hidden(help, &acl, "Datastore.AllocateSpace");
                Err(Problem::new(path, message).help(help))
            }
        }
    }

    pub fn check_nic(&self, host: &Host, nic: &NicSpec) -> Result<(), Problem> {
        let known = || self.bridges(host).map(|bridge| bridge.iface.as_str());
        let Some(bridge) = &nic.network.bridge else {
            let message = format!("network `{}` names no `bridge`", nic.name);
            return Err(Problem::new("/network", message).help(suggest("", known())));
        };
        let vlan = nic.network.vlan.unwrap_or(0);
        if !allows(&self.grants.networks, bridge) {
            Err(not_granted("/network", &format!("bridge `{bridge}`")))
        } else if !allows(&self.grants.vlans, &vlan) {
            Err(not_granted("/network", &format!("VLAN {vlan}")))
        } else if let Some(found) = self.bridges(host).find(|found| found.iface == *bridge) {
            if vlan != 0 && found.vlanaware.is_some_and(|aware| !aware.is_set()) {
                let message = format!("VNet `{bridge}` takes no NIC with a VLAN");
                let help = "leave `vlan` out, or make the VNet VLAN aware";
                return Err(Problem::new("/network", message).help(help));
            }
            host.check_mtu(nic)
        } else {
            let acl = format!("/sdn/zones/localnetwork/{bridge}");
            let help = self.permissions.or_hidden(suggest(bridge, known()), &acl, "SDN.Use");
            let message = format!("host `{}` has no bridge `{bridge}`", host.name);
            Err(Problem::new("/network", message).help(help))
        }
    }

    fn place_file<'a>(
        &'a self,
        hardware: &Hardware,
        host: &'a Host,
        artefact: &'a Artefact,
        content: Content,
    ) -> Result<(Origin<'a>, &'a Storage), Problem> {
        if content == Content::Disk && self.version < Version(8, 4) {
            let message = format!("Proxmox VE {} cannot import a disk image", self.version);
            return Err(Problem::new("/image", message).help("use 8.4 or later, or a template"));
        }
        let Some(root) = &hardware.root.storage else {
            let known = self.storages_for(host, "images").map(|storage| storage.storage.as_str());
            let message = "a machine that is not cloned from a template needs `storage`";
            return Err(Problem::new("/storage", message).help(suggest("", known)));
        };
        let root = self.storage(host, root, "images", "/storage")?;
        let kind = content.name();
        let storage = match &hardware.image.storage {
            Some(name) => self.storage(host, name, kind, "/image/storage")?,
            None => {
                let rank = |storage: &&Storage| {
                    let acl = format!("/storage/{}", storage.storage);
                    let writable = self.permissions.has(&acl, "Datastore.AllocateTemplate");
                    (!writable, !storage.shared.is_set())
                };
                self.storages_for(host, kind).min_by_key(rank).ok_or_else(|| {
                    let message = format!(
                        "no storage of host `{}` takes the content type `{kind}`",
                        host.name
                    );
                    let help = format!("add `{kind}` to the content of a storage such as `local`");
                    let help =
                        self.permissions.or_hidden(help, "/storage/local", "Datastore.Audit");
                    Problem::new("/image", message).help(help)
                })?
            }
        };
        Ok((Origin::File { artefact, content, storage }, root))
    }

    fn place_clone<'a>(
        &'a self,
        hardware: &Hardware,
        host: &'a Host,
        name: &str,
    ) -> Result<(Origin<'a>, &'a Storage), Problem> {
        let template = self.template(name, &host.name)?;
        let boot = check_disks(template, name, hardware)?;
        let own = boot.storage().unwrap_or_default();
        let root = hardware.root.storage.as_deref().unwrap_or(own);
        let root = self.storage(host, root, "images", "/storage")?;
        match hardware.proxmox().vendor_snippet {
            Some(_) => self.check_snippets(host, &template.without("cicustom"))?,
            None => self.check_snippets(host, template)?,
        }
        check_devices(template, name, host)?;
        let source = self.hosts.get(&template.host);
        let sees_root = source.is_some_and(|source| source.storage(&root.storage).is_some());
        let reaches = template.host == host.name
            || (self.is_shared(template) && root.shared.is_set() && sees_root);

        if hardware.proxmox().clone == CloneMode::Linked {
            let why_not = if root.storage != own {
                format!("it stays on the template's storage `{own}`, not on `{}`", root.storage)
            } else if root.kind == "lvm" {
                format!("`{own}` is plain LVM")
            } else if !reaches {
                format!("the template is on the local storage of `{}`", template.host)
            } else {
                return Ok((Origin::Template { template, route: None }, root));
            };
            let message =
                format!("`{name}` cannot have a linked clone on `{}`: {why_not}", host.name);
            return Err(Problem::new("/proxmox/clone", message).help("use `clone: full`"));
        }
        let route = (!reaches).then(|| self.route(template, host, root)).transpose();
        let route = route.map_err(|why| {
            let source = &template.host;
            Problem::new("/image", format!("a clone of `{name}` cannot leave `{source}`: {why}"))
                .help("give each host a template of this name, or pin the pool with `hosts`")
        })?;
        Ok((Origin::Template { template, route }, root))
    }

    /// Hosts may each have a template of one name: the host's own is best, then a shared one.
    fn template(&self, name: &str, host: &str) -> Result<&Vm, Problem> {
        let listed = || self.listed_templates().filter(|template| is_called(template, name));
        let found = || self.templates.iter().filter(|t| listed().any(|l| l.vmid.small() == t.id));
        let Some(best) = found().min_by_key(|t| (t.host != host, !self.is_shared(t), t.id)) else {
            return Err(self.no_template(name));
        };
        match found().find(|other| other.host == best.host && other.id != best.id) {
            None => Ok(best),
            Some(twin) => {
                let message =
                    format!("templates {} and {} are both called `{name}`", best.id, twin.id);
                Err(Problem::new("/image", message).help("name the template by its VMID"))
            }
        }
    }

    fn no_template(&self, name: &str) -> Problem {
        let remedy = |file: &str| {
            format!(
                "make a template of that name on another host; or, if its disks are on shared \
                 storage, run `mv {file} /etc/pve/local/qemu-server/` on one"
            )
        };
        if let Some(away) = self.listed_templates().find(|template| is_called(template, name)) {
            let message = format!("template `{name}` is on `{}`, which is offline", away.node);
            return Problem::new("/image", message).help(remedy(&self.file_of(away)));
        }
        let known = self.listed_templates().filter_map(|template| template.name.as_deref());
        let mut help = self.permissions.or_hidden(suggest(name, known), "/vms/VMID", "VM.Audit");
        // Proxmox forgets the names of guests whose host has stopped reporting them.
        let is_hidden = |guest: &&Resource| guest.name.is_none() && !self.is_online(&guest.node);
        if let Some(Resource { node, .. }) = self.guests.values().find(is_hidden) {
            let remedy = remedy(&format!("/etc/pve/nodes/{node}/qemu-server/VMID.conf"));
            help = format!("{help}; if it is on `{node}`, which is offline, {remedy}");
        }
        Problem::new("/image", format!("there is no template `{name}`")).help(help)
    }

    pub fn is_on_shared_storage(&self, vm: &Vm, drive: &Drive) -> bool {
        let storage = self.hosts.get(&vm.host).zip(drive.storage());
        storage.and_then(|(host, name)| host.storage(name)).is_some_and(|s| s.shared.is_set())
    }

    fn is_shared(&self, vm: &Vm) -> bool {
        vm.volumes().all(|drive| self.is_on_shared_storage(vm, &drive))
    }
}

/// What a clone inherits, and cannot have on `host` or with a token.
fn check_devices(template: &Vm, name: &str, host: &Host) -> Result<(), Problem> {
    let refusal = |key: &str, why: String| {
        Problem::new("/image", format!("{key} of template `{name}` {why}"))
            .help(format!("run `qm set {} --delete {key}`", template.id))
    };
    for (key, _) in template.numbered("hostpci").chain(template.numbered("usb")) {
        if template.properties(key, "host").main.is_some_and(|d| !d.eq_ignore_ascii_case("spice")) {
            return Err(refusal(key, "is a host's device, which only root may clone".to_owned()));
        }
    }
    let mut isos = template.volumes().filter(|drive| drive.is_cdrom() && !drive.is_cloud_init());
    match isos.find(|iso| iso.storage().and_then(|storage| host.storage(storage)).is_none()) {
        Some(iso) if template.host != host.name => {
            let why = format!("holds `{}`, which host `{}` lacks", iso.volume(), host.name);
            Err(refusal(&iso.key, why))
        }
        _ => Ok(()),
    }
}

/// Returns the template's boot disk.
fn check_disks(template: &Vm, name: &str, hardware: &Hardware) -> Result<Drive, Problem> {
    let Some(boot) = template.boot_disk() else {
        return Err(Problem::new("/image", format!("template `{name}` has no disk")));
    };
    let root_key = disks::key(&hardware.root);
    if boot.key != root_key && template.get(&root_key).is_some() {
        let message =
            format!("template `{name}` boots from {}, and {root_key} is in use", boot.key);
        return Err(Problem::new("/disk", message).help("set the disk's `bus` to the template's"));
    }
    let data = hardware.data_disks.iter().enumerate().filter_map(|(index, disk)| {
        let drive = template.drive(&disks::key(disk)).filter(|drive| drive.key != boot.key)?;
        Some((format!("/data-disks/{index}"), disk, drive))
    });
    for (path, disk, drive) in data.chain([("/disk".to_owned(), &hardware.root, boot.clone())]) {
        let size = drive.size();
        if drive.is_cdrom() {
            let message = format!("{} of template `{name}` is a CD-ROM drive", drive.key);
            return Err(Problem::new(path, message).help("give the data disk another `slot`"));
        }
        if disks::is_larger(size, disk.size) {
            let message =
                format!("a disk of {} is smaller than the {size} of template `{name}`", disk.size);
            return Err(Problem::new(path, message).help(format!("ask for at least {size}")));
        }
    }
    Ok(boot)
}

fn not_granted(path: &str, what: &str) -> Problem {
    Problem::new(path, format!("the site does not grant {what}"))
        .help("the site's operator can add it under `grants`")
}
