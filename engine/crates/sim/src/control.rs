//! What tests do to the site behind the engine's back, and what they ask about it.
//!
//! Changes skip every check of the API, and panic if their VM or host does not exist.

use ipnet::IpNet;
use poolwright_model::wit::steps::KubernetesObject;
use uuid::Uuid;

use crate::faults::{StepMatches, Tally};
use crate::guests::{StoredObject, patch};
use crate::pve::{CloneOrder, Drive, Statistics, is_drive};
use crate::site::{Capacity, Container, GIB, Host, Storage};
use crate::vm::Author;
use crate::volumes::storage_of;
use crate::world::World;
use crate::{Age, Faults, Limits, Node, Request, Sim, Step, Violation, Vm, Volume};

/// The VMID under which the Proxmox CSI driver keeps its disks.
const CSI_OWNER: u32 = 9999;

pub(crate) fn existing(world: &mut World, vmid: u32) -> &mut Vm {
    world.vms.get_mut(&vmid).unwrap_or_else(|| panic!("there is no VM {vmid}"))
}

pub(crate) fn host_mut<'a>(world: &'a mut World, name: &str) -> &'a mut Host {
    world.hosts.get_mut(name).unwrap_or_else(|| panic!("there is no host {name}"))
}

const ON_VMS: &[&str] = &[
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
];

/// For [`Sim::set_privileges`]: the least that builds a cluster in the resource pool `k8s`.
pub const POOL_SCOPED: [(&str, &[&str]); 5] = [
    ("/pool/k8s", ON_VMS),
    ("/vms/9001", &["VM.Audit", "VM.Clone"]),
    ("/storage/local-lvm", &["Datastore.AllocateSpace"]),
    ("/sdn/zones/localnetwork/vmbr0", &["SDN.Use"]),
    ("/nodes", &["Sys.Audit"]),
];

/// Faults.
impl Sim {
    /// Replaces the fault profile. Injections count from here.
    pub fn set_faults(&self, faults: Faults) {
        self.shared.stalled.send_replace(false);
        self.shared.with(|world| {
            world.faults = faults;
            world.apply_host_faults();
            world.apply_certificate_faults();
            world.tally = Tally::default();
            world.step_matches = StepMatches::default();
            world.statistics = Statistics::gather(world);
        });
    }

    /// From now on, going past these is a [`Violation`].
    pub fn set_limits(&self, limits: Limits) {
        self.shared.with(|world| world.limits = limits);
    }

    /// Waits until no task is running.
    pub async fn settle(&self) {
        self.shared.running_tasks.wait().await;
    }

    /// Waits until every client has hung up, so that no request is still on its way.
    pub async fn deserted(&self) {
        self.shared.connections.wait().await;
    }

    /// Waits until a stalling injection of the current profile has hit a request.
    pub async fn stalled(&self) {
        self.shared.stalled.subscribe().wait_for(|stalled| *stalled).await.ok();
    }

    /// An offline host answers with status 595, and its guests cannot be reached.
    pub fn set_online(&self, host: &str, online: bool) {
        self.shared.with(|world| host_mut(world, host).online = online);
    }

    /// A host whose `pvestatd` is down still answers, and has no figures in the cluster's listing.
    pub fn set_measured(&self, host: &str, measured: bool) {
        self.shared.with(|world| host_mut(world, host).settings.measured = measured);
    }

    /// Limits every login to these privileges, by ACL path. They propagate.
    pub fn set_privileges(&self, acl: &[(&str, &[&str])]) {
        self.shared.with(|world| world.access.restrict(acl));
    }

    pub fn expire_tickets(&self) {
        self.shared.with(|world| world.access.expire_tickets());
    }

    /// Like [`Faults::certificates`], but also for those that have been renewed.
    pub fn age_certificates(&self, age: Age) {
        self.for_each_cluster(|world, cluster| world.age_certificates(cluster, age));
    }

    fn for_each_cluster(&self, change: impl Fn(&mut World, Uuid)) {
        self.shared.with(|world| {
            for cluster in world.clusters.keys().copied().collect::<Vec<_>>() {
                change(world, cluster);
            }
        });
    }
}

/// Questions.
impl Sim {
    /// In order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.with(|world| world.requests.iter().cloned().collect())
    }

    pub fn mutations(&self) -> Vec<Request> {
        self.shared.with(|world| world.requests.iter().filter(|r| r.mutating).cloned().collect())
    }

    pub fn mutations_of(&self, vmid: u32) -> Vec<Request> {
        self.mutations().into_iter().filter(|request| request.vmid == Some(vmid)).collect()
    }

    pub fn clear_requests(&self) {
        self.shared.with(|world| world.requests.clear());
    }

    /// The requests that Proxmox's own schema does not allow.
    pub fn schema_violations(&self) -> Vec<String> {
        self.shared.with(|world| world.schema_violations.clone())
    }

    /// Without templates.
    pub fn vms(&self) -> Vec<Vm> {
        self.shared.with(|w| w.vms.values().filter(|vm| !vm.is_template()).cloned().collect())
    }

    pub fn vm(&self, vmid: u32) -> Option<Vm> {
        self.shared.with(|world| world.vms.get(&vmid).cloned())
    }

    /// Without templates' disks.
    pub fn volumes(&self) -> Vec<Volume> {
        self.shared.with(|world| {
            let of_template = |volume: &&Volume| {
                volume.owner.and_then(|vmid| world.vms.get(&vmid)).is_some_and(Vm::is_template)
            };
            world.volumes.values().filter(|volume| !of_template(volume)).cloned().collect()
        })
    }

    /// What guests were asked to do, in order.
    pub fn steps(&self) -> Vec<Step> {
        self.shared.with(|world| world.steps.values().cloned().collect())
    }

    /// The Nodes of every cluster.
    pub fn nodes(&self) -> Vec<Node> {
        self.for_each_cluster(World::register_booted);
        self.shared.with(|world| world.nodes.values().map(|n| world.with_readiness(n)).collect())
    }

    /// The control planes that the endpoint sends no requests. A run that succeeds leaves none.
    pub fn withdrawn(&self) -> Vec<String> {
        self.shared.with(|world| {
            let guests = world.clusters.values().flat_map(|cluster| &cluster.withdrawn);
            guests.filter_map(|guest| Some(world.guests.get(guest)?.machine.clone())).collect()
        })
    }

    /// The control planes that belong to a cluster, by name.
    pub fn members(&self) -> Vec<String> {
        self.shared.with(|w| w.clusters.values().flat_map(|c| c.members.keys().cloned()).collect())
    }

    /// The objects that have been applied and not deleted.
    pub fn objects(&self) -> Vec<KubernetesObject> {
        self.shared.with(|world| world.objects.values().map(|object| object.id.clone()).collect())
    }

    /// Of the first object of this name. Its secrets are digests.
    pub fn object(&self, name: &str) -> Option<serde_json::Value> {
        let named = |object: &&StoredObject| object.id.name == name;
        self.shared.with(|world| world.objects.values().find(named).map(|it| it.body.clone()))
    }

    /// The lines of a guest's `authorized_keys`, once it has been reached.
    pub fn authorized_keys(&self, vmid: u32) -> Option<Vec<String>> {
        self.shared.with(|w| w.guests.get(&w.vms.get(&vmid)?.serial)?.authorized_keys.clone())
    }

    /// What the engine did to a cluster and should not have. A `destroy` takes a cluster's quorum
    /// and stops its members together, and that is listed too.
    pub fn violations(&self) -> Vec<Violation> {
        self.shared.with(|world| world.violations.values().cloned().collect())
    }
}

/// Changes to the site.
impl Sim {
    pub fn add_pool(&self, name: &str) {
        self.shared.with(|world| world.pools.insert(name.to_owned(), String::new()));
    }

    pub fn set_dns(&self, host: &str, search_domain: Option<&str>, nameservers: &[&str]) {
        self.shared.with(|world| {
            let settings = &mut host_mut(world, host).settings;
            settings.search_domain = search_domain.map(str::to_owned);
            settings.nameservers = nameservers.iter().map(|&server| server.into()).collect();
        });
    }

    pub fn set_mtu(&self, host: &str, bridge: &str, mtu: u32) {
        self.shared.with(|world| host_mut(world, host).settings.mtus.insert(bridge.into(), mtu));
    }

    /// Adding it to a VM or removing it then takes `Sys.Modify` on `/`.
    pub fn register_tag(&self, tag: &str) {
        self.shared.with(|world| world.datacenter.registered_tags.insert(tag.to_owned()));
    }

    /// The CPU type `custom-NAME`.
    pub fn add_cpu_type(&self, name: &str) {
        self.shared.with(|world| world.datacenter.cpu_types.insert(format!("custom-{name}")));
    }

    /// `id` is `STORAGE:snippets/NAME`.
    pub fn add_snippet(&self, host: &str, id: &str) {
        self.shared.with(|world| {
            world.put_volume(Volume {
                id: id.to_owned(),
                host: world.home(host, storage_of(id)),
                content: "snippets".to_owned(),
                size: 0,
                virtual_size: None,
                owner: None,
                base: None,
            });
        });
    }

    /// An SDN VNet in the zone `simulated`. It is not VLAN aware.
    pub fn add_vnet(&self, name: &str) {
        self.shared.with(|world| world.vnets.insert(name.to_owned()));
    }

    /// Gives NICs on `bridge` that have no static address a lease in `network`.
    pub fn serve_dhcp(&self, bridge: &str, network: IpNet) {
        self.shared.with(|world| world.dhcp.insert(bridge.to_owned(), network));
    }

    /// A storage of 4 TiB on every host. `kind` is Proxmox's type, such as `lvm` or `nfs`.
    pub fn add_storage(&self, name: &str, kind: &str, shared: bool, content: &[&str]) {
        self.shared.with(|world| {
            world.storages.insert(name.to_owned(), Storage::new(kind, shared, content));
            for host in world.hosts.keys().cloned().collect::<Vec<_>>() {
                let host = world.hosts.get_mut(&host).expect("a host");
                host.storages.insert(name.to_owned(), Capacity::DEFAULT);
            }
        });
    }

    pub fn remove_storage(&self, host: &str, name: &str) {
        self.shared.with(|world| host_mut(world, host).storages.remove(name));
    }

    /// A cloud image of 3 GiB.
    pub fn add_template(&self, vmid: u32, host: &str, name: &str, storage: &str) {
        let added = self.shared.with(|w| w.add_template(vmid, host, name, storage, 3 * GIB));
        added.expect("a storage for disks on that host");
    }

    /// A stopped VM with exactly these options.
    pub fn add_vm(&self, vmid: u32, host: &str, config: &[(&str, &str)]) {
        self.shared.with(|world| {
            assert!(!world.vms.contains_key(&vmid), "VM {vmid} exists");
            let vm = world.add_vm(vmid, host);
            config.iter().for_each(|(key, value)| vm.set(key, value));
        });
    }

    /// A stopped container with one NIC, such as `bridge=vmbr0,ip=192.0.2.7/24`.
    pub fn add_container(&self, id: u32, host: &str, nic: &str) {
        let container = Container { host: host.to_owned(), nic: nic.to_owned() };
        self.shared.with(|world| world.containers.insert(id, container));
    }

    /// The DHCP server has given the VM's first NIC this address.
    pub fn set_lease(&self, vmid: u32, address: IpNet) {
        self.shared.with(|world| existing(world, vmid).leases.insert(0, address));
    }

    /// A full clone, which inherits the description and the tags.
    pub fn copy_vm(&self, from: u32, to: u32) {
        self.shared.with(|world| {
            assert!(!world.vms.contains_key(&to), "VM {to} exists");
            let host = existing(world, from).host.clone();
            let order = CloneOrder { source: from, newid: to, full: true, ..CloneOrder::default() };
            world.add_vm(to, &host);
            order.copy(world, &host).expect("a VM that can be cloned");
            existing(world, to).config.remove("lock");
        });
    }

    pub fn delete_vm(&self, vmid: u32) {
        self.shared.with(|world| {
            existing(world, vmid);
            world.power_off(vmid, Author::Outside);
            world.remove_vm(vmid, false);
        });
    }

    /// Moves it with its local disks. It keeps running.
    pub fn migrate_vm(&self, vmid: u32, host: &str) {
        let moved = self.shared.with(|world| world.move_vm(vmid, host, None));
        moved.expect("a VM whose storages that host has");
    }

    /// Sets or deletes an option at once, even on a running VM.
    pub fn edit_vm(&self, vmid: u32, key: &str, value: Option<&str>) {
        self.shared.with(|world| match value {
            Some(value) => existing(world, vmid).set(key, value),
            None => drop(existing(world, vmid).config.remove(key)),
        });
    }

    /// Sets or deletes an option at the VM's next start.
    pub fn edit_pending(&self, vmid: u32, key: &str, value: Option<&str>) {
        let change = (key.to_owned(), value.map(str::to_owned));
        self.shared.with(|world| existing(world, vmid).pending.extend([change]));
    }

    pub fn set_pool(&self, vmid: u32, pool: Option<&str>) {
        self.shared.with(|world| existing(world, vmid).pool = pool.map(str::to_owned));
    }

    pub fn start_vm(&self, vmid: u32) {
        self.shared.with(|world| {
            if !existing(world, vmid).running {
                world.power_on(vmid);
            }
        });
    }

    pub fn stop_vm(&self, vmid: u32) {
        self.shared.with(|world| {
            existing(world, vmid);
            world.request_ha_state(vmid, false);
            world.power_off(vmid, Author::Outside);
        });
    }

    pub fn pause_vm(&self, vmid: u32) {
        self.shared.with(|world| {
            let vm = existing(world, vmid);
            vm.paused = vm.running;
        });
    }

    /// The guest of a running VM stops answering, until its power is cut.
    pub fn hang_vm(&self, vmid: u32) {
        self.shared.with(|world| {
            let serial = existing(world, vmid).serial;
            world.guest_goes_down(serial, Author::Outside);
            let vm = existing(world, vmid);
            vm.hung = vm.running;
        });
    }

    /// As `kubectl delete node` does, or the restore of an older datastore.
    pub fn delete_node(&self, name: &str) {
        self.shared.with(|world| {
            let key = world.nodes.keys().find(|(_, node)| node == name).cloned();
            world.nodes.remove(&key.expect("a Node that exists"));
        });
    }

    /// As `kubectl patch --type merge` does, to every applied object of this name.
    pub fn patch_object(&self, name: &str, change: &serde_json::Value) {
        self.shared.with(|world| {
            let named = world.objects.iter().filter(|(_, object)| object.id.name == name);
            let named = Vec::from_iter(named.map(|(key, object)| (key.clone(), object.clone())));
            assert!(!named.is_empty(), "there is no object {name}");
            for (key, mut object) in named {
                patch(&mut object.body, change);
                world.objects.insert(key, object);
            }
        });
    }

    /// As `kubectl delete` does, to every applied object of this name.
    pub fn delete_object(&self, name: &str) {
        self.shared.with(|world| {
            let named = world.objects.keys().filter(|(_, key)| key.ends_with(&format!("/{name}")));
            let keys = Vec::from_iter(named.cloned());
            assert!(!keys.is_empty(), "there is no object {name}");
            keys.iter().for_each(|key| drop(world.objects.remove(key)));
        });
    }

    /// Attaches a disk on `ceph` in the way of the Proxmox CSI driver, and returns its ID.
    pub fn attach_foreign_disk(&self, vmid: u32, slot: &str) -> String {
        assert!(is_drive(slot), "{slot} is no disk slot");
        self.shared.with(|world| {
            let host = existing(world, vmid).host.clone();
            let name = format!("vm-{CSI_OWNER}-pvc-{}", world.next_serial());
            let id = world.allocate(&host, "ceph", CSI_OWNER, &name, "raw", GIB).expect("`ceph`");
            let drive = Drive::parse(&format!("{id},backup=0,size=1G")).expect("a drive");
            existing(world, vmid).set(slot, drive);
            id
        })
    }
}
