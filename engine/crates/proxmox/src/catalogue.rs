//! What the site has to build with: hosts, storages, bridges, templates and privileges.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::wit::common::{self, Inventory};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::api::wire::{Bridge, Resource, Storage, StorageDefinition};
use crate::api::{Api, Outcome, Params, node_path};
use crate::devices::Mappings;
use crate::prerequisites::Offer;
use crate::privileges::Permissions;
use crate::tags::TagRules;
use crate::version::Version;
use crate::vm::Vm;
use crate::{MemoryPolicy, Proxmox};

pub struct Catalogue {
    pub version: Version,
    pub grants: Grants,
    pub permissions: Permissions,
    pub hosts: BTreeMap<String, Host>,
    pub guests: BTreeMap<u32, Resource>,
    /// The names and VMIDs whose templates were read.
    pub template_names: BTreeSet<String>,
    pub templates: Vec<Vm>,
    pub tag_rules: TagRules,
    pub memory: MemoryPolicy,
    /// Read only for a cluster that has devices.
    pub mappings: Option<Mappings>,
    /// Set once the uploads that were under way when this was gathered have ended.
    pub copies_settled: OnceCell<()>,
}

pub struct Host {
    pub name: String,
    /// It answered.
    pub online: bool,
    /// Zero if the credentials may not know, or if the host reports no figures.
    pub cores: u32,
    pub memory: u64,
    /// Only those that are active.
    pub storages: Vec<Storage>,
    pub bridges: Vec<Bridge>,
    pub offer: Offer,
}

impl Host {
    pub fn storage(&self, name: &str) -> Option<&Storage> {
        self.storages.iter().find(|storage| storage.storage == name)
    }

    pub fn is_unmeasured(&self) -> bool {
        self.online && self.memory == 0
    }

    /// With its VMs as they are now: the cluster's list is up to ten seconds old.
    async fn read(api: &Api, listed: &Resource) -> Outcome<(Self, Vec<Resource>)> {
        let mut host = Self {
            name: listed.node.clone(),
            online: false,
            cores: listed.maxcpu.small(),
            memory: listed.maxmem.0,
            storages: Vec::new(),
            bridges: Vec::new(),
            offer: Offer::default(),
        };
        if listed.status == "offline" {
            return Ok((host, Vec::new()));
        }
        let paths = ["storage", "network", "qemu"].map(|rest| node_path(&host.name, rest));
        let answers = futures::try_join!(
            api.get::<Vec<Storage>>(&paths[0], Params::none()),
            api.get(&paths[1], Params::of("type", "any_bridge")),
            api.get(&paths[2], Params::of("full", 1)),
        );
        let (storages, bridges, vms) = match answers {
            Err(error) if error.kind.is_silence() => return Ok((host, Vec::new())),
            answers => answers?,
        };
        (host.online, host.bridges) = (true, bridges);
        host.storages = storages.into_iter().filter(|storage| storage.active.is_set()).collect();
        host.storages.sort_by(|a, b| a.storage.cmp(&b.storage));
        host.bridges.sort_by(|a, b| a.iface.cmp(&b.iface));
        Ok((host, vms))
    }
}

impl Catalogue {
    pub async fn gather(proxmox: &Proxmox, template_names: BTreeSet<String>) -> Outcome<Self> {
        let api = &proxmox.api;
        // Alone, so that bad credentials are sent once.
        let version = Version::read(api).await?;
        let (permissions, resources, storages) = futures::try_join!(
            Permissions::read(api),
            api.get::<Vec<Resource>>("/cluster/resources", Params::none()),
            api.get::<Vec<StorageDefinition>>("/storage", Params::none()),
        )?;
        let thin: BTreeSet<_> =
            storages.iter().filter(|s| s.is_thin()).map(|s| &s.storage).collect();
        let listed_hosts = resources.iter().filter(|resource| resource.kind == "node");
        let read = try_join_all(listed_hosts.map(|listed| Host::read(api, listed))).await?;

        let guests = resources.into_iter().filter(|r| r.is_vm() || r.kind == "lxc");
        let mut guests: BTreeMap<u32, Resource> = guests.map(|g| (g.vmid.small(), g)).collect();
        let mut hosts = BTreeMap::new();
        for (mut host, vms) in read {
            host.storages.iter_mut().for_each(|s| s.thin = thin.contains(&s.storage));
            for vm in vms {
                let vm = Resource {
                    kind: "qemu".into(),
                    node: host.name.clone(),
                    maxcpu: vm.cpus,
                    hastate: guests.get(&vm.vmid.small()).and_then(|g| g.hastate.clone()),
                    ..vm
                };
                guests.insert(vm.vmid.small(), vm);
            }
            hosts.insert(host.name.clone(), host);
        }

        let mut catalogue = Self {
            version,
            grants: proxmox.grants.clone(),
            permissions,
            hosts,
            guests,
            template_names,
            templates: Vec::new(),
            tag_rules: TagRules::default(),
            memory: proxmox.memory,
            mappings: None,
            copies_settled: OnceCell::new(),
        };
        let wanted = catalogue.listed_templates().filter(|template| {
            catalogue.is_online(&template.node)
                && catalogue.template_names.iter().any(|name| is_called(template, name))
        });
        let reads = wanted.map(|t| Vm::read(api, &t.node, t.vmid.small()));
        let reads: Vec<_> = reads.collect();
        catalogue.templates = try_join_all(reads).await?;
        Ok(catalogue)
    }

    pub fn is_online(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|host| host.online)
    }

    /// What is left of a host's memory once it has its own share.
    pub fn unreserved_memory(&self, host: &Host) -> u64 {
        host.memory.saturating_sub(self.memory.reserved.0)
    }

    pub fn is_ha_managed(&self, vmid: u32) -> bool {
        let state = self.guests.get(&vmid).and_then(|guest| guest.hastate.as_deref());
        state.is_some_and(|state| state != "ignored")
    }

    /// The path of a VM's configuration, on any host. It goes into commands.
    pub fn file_of(&self, vm: &Resource) -> String {
        let path = format!("/etc/pve/nodes/{}/qemu-server/{}.conf", vm.node, vm.vmid.0);
        shlex::try_quote(&path).unwrap_or_default().into_owned()
    }

    /// The templates that the site grants.
    pub fn listed_templates(&self) -> impl Iterator<Item = &Resource> {
        self.guests.values().filter(|guest| {
            let granted = |names: &Vec<String>| names.iter().any(|name| is_called(guest, name));
            guest.is_vm()
                && guest.template.is_set()
                && self.grants.images.as_ref().is_none_or(granted)
        })
    }

    /// The granted storages of `host` that hold `content`.
    pub fn storages_for<'a>(
        &'a self,
        host: &'a Host,
        content: &'a str,
    ) -> impl Iterator<Item = &'a Storage> {
        let granted = |storage: &Storage| allows(&self.grants.storages, &storage.storage);
        host.storages.iter().filter(move |storage| storage.holds(content) && granted(storage))
    }

    pub fn bridges<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Bridge> {
        host.bridges.iter().filter(|bridge| allows(&self.grants.networks, &bridge.iface))
    }

    /// A stopped guest takes nothing, unless it is among `ours`, which a run would start.
    pub fn inventory(&self, ours: &BTreeSet<u32>) -> Inventory {
        let mut used: HashMap<&str, (u32, u64)> = HashMap::new();
        for (id, guest) in &self.guests {
            if guest.is_running() || ours.contains(id) {
                let (cores, memory) = used.entry(&guest.node).or_default();
                *cores = cores.saturating_add(guest.maxcpu.small());
                *memory = memory.saturating_add(guest.maxmem.0);
            }
        }
        let hosts = self.hosts.values().filter(|host| allows(&self.grants.hosts, &host.name));
        let images = self.listed_templates().filter_map(|template| template.name.clone());
        Inventory {
            provider: "proxmox".to_owned(),
            hosts: hosts
                .map(|host| self.describe(host, used.get(&*host.name).copied().unwrap_or_default()))
                .collect(),
            images: images.collect::<BTreeSet<_>>().into_iter().collect(),
            extra: json!({ "version": self.version.to_string() }).to_string(),
        }
    }

    fn describe(&self, host: &Host, (used_cores, used_memory): (u32, u64)) -> common::Host {
        let storages = self.storages_for(host, "images").map(|storage| common::Storage {
            name: storage.storage.clone(),
            total: storage.total.0,
            free: storage.avail.0,
            shared: storage.shared.is_set(),
        });
        let bridges: BTreeMap<_, _> = self
            .bridges(host)
            .map(|bridge| {
                (&bridge.iface, json!({ "cidr": bridge.cidr, "gateway": bridge.gateway }))
            })
            .collect();
        let mut described = common::Host {
            name: host.name.clone(),
            region: None,
            zone: None,
            online: host.online,
            cores: host.cores,
            memory: (self.unreserved_memory(host) as f64 * self.memory.overcommit) as u64,
            used_cores,
            used_memory,
            labels: Vec::new(),
            storages: storages.collect(),
            networks: bridges.keys().map(|name| (*name).clone()).collect(),
            extra: json!({ "bridges": bridges }).to_string(),
        };
        if let Some(mappings) = &self.mappings {
            described.set_devices(&mappings.counts_on(&host.name));
        }
        described
    }
}

/// A template goes by its name and by its VMID.
pub fn is_called(template: &Resource, name: &str) -> bool {
    template.name.as_deref() == Some(name) || name.parse() == Ok(template.vmid.0)
}
