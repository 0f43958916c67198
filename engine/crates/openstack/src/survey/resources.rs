//! The changes that give a region the shared resources that the cluster needs, and no others.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use poolwright_model::hardware::{ImageSource, NicSpec};
use poolwright_model::machine::Machine;
use poolwright_model::plan::Verb;
use poolwright_model::provider::{ResourceChange, Wanted};
use poolwright_model::text::count;

use super::differences::listed;
use super::region::Region;
use super::{Snapshot, candidate, subnets};
use crate::api::objects::{Port, Subnet};
use crate::machine::wiring::floating_access;
use crate::mark::Owned;
use crate::options::OpenstackKeys;
use crate::shared::{Change, Kind, Link, NetworkRef, Task};
use crate::{firewall, keys, region_of};

pub fn changes(
    snapshot: &Snapshot,
    region: &Region,
    wanted: Option<&Wanted<'_>>,
) -> Vec<ResourceChange> {
    let mut draft = Draft { region, kept: BTreeSet::new(), changes: Vec::new() };
    let here = |machine: &&Machine| region_of(machine) == region.name();
    // A machine's own ports come and go with it.
    let recorded = snapshot.recorded.iter().filter(|(_, its)| *its == region.name());
    let mut machines: HashSet<&str> = recorded.map(|(name, _)| name.as_str()).collect();

    if let Some(wanted) = wanted {
        let all = wanted.machines.iter().chain(wanted.creating).copied();
        machines.extend(all.clone().filter(here).map(|machine| machine.name.as_str()));
        // Machines of a pool differ only where some were made before an edit.
        let owner = &region.catalogue.owner;
        let links = |m: &Machine| {
            m.hardware.nics.iter().map(|n| keys::subnet(owner, n)).collect::<Vec<_>>()
        };
        let samples: BTreeMap<_, _> = (all.clone())
            .map(|m| {
                ((region_of(m), &m.pool, links(m), floating_access(m).is_some(), m.adopted), m)
            })
            .collect();
        let samples: Vec<&Machine> = samples.into_values().collect();

        draft.images(wanted);
        let pools = samples.iter().copied().filter(here).map(|machine| &machine.pool);
        for pool in pools.filter_map(|pool| wanted.cluster.pools.get(pool)) {
            pool.hardware.nics.iter().for_each(|nic| draft.network(wanted, nic));
        }
        // An adopted server keeps what others made for it.
        let is_own = |machine: &&Machine| here(machine) && !machine.adopted;
        for machine in samples.iter().copied().filter(is_own) {
            draft.keep_wiring(machine);
            draft.endpoint(wanted.cluster, machine);
        }
        all.clone().filter(is_own).for_each(|machine| draft.server_group(machine));
        draft.keep_spare_groups(all.filter(here));
        draft.security_groups(wanted, &samples);
    }
    // A machine's volumes go with it. Only `destroy` deletes those of one that the state has lost.
    let volumes = region.storage.volumes.iter().filter_map(|it| region.catalogue.key_of(it));
    let is_recorded = |key: &&str| {
        keys::owner_of_volume(key).is_some_and(|(its, _)| snapshot.instances.contains(&its))
    };
    draft
        .kept
        .extend(volumes.filter(|key| wanted.is_some() || is_recorded(key)).map(str::to_owned));
    draft.removals(&machines, wanted.is_some());
    draft.changes
}

pub struct Draft<'a> {
    pub region: &'a Region,
    /// The keys of everything that should exist.
    kept: BTreeSet<String>,
    changes: Vec<ResourceChange>,
}

/// A change, before it has its place among the others.
pub struct Step<'a> {
    pub key: &'a str,
    pub verb: Verb,
    pub reason: String,
    pub task: Task,
    pub uses: &'a [(&'a str, u64)],
    /// Keys, whether or not they have a change.
    pub after: &'a [&'a str],
}

impl<'a> Step<'a> {
    pub fn new(key: &'a str, exists: bool, reason: impl Into<String>, task: Task) -> Self {
        let verb = if exists { Verb::Update } else { Verb::Create };
        Self { key, verb, reason: reason.into(), task, uses: &[], after: &[] }
    }
}

impl Draft<'_> {
    /// Whether this is the first time that it is asked for.
    pub fn keep(&mut self, key: &str) -> bool {
        self.kept.insert(key.to_owned())
    }

    pub fn push(&mut self, step: Step<'_>) {
        let region = self.region.name();
        let after = step.after.iter().map(|key| format!("{region}/{key}"));
        let after = after.filter(|name| self.changes.iter().any(|c| c.resource == *name)).collect();
        let change = Change {
            region: region.to_owned(),
            key: step.key.to_owned(),
            task: step.task,
            uses: step.uses.iter().map(|(quota, n)| ((*quota).to_owned(), *n)).collect(),
        };
        self.changes.push(ResourceChange {
            resource: format!("{region}/{}", step.key),
            verb: step.verb,
            reason: step.reason,
            after,
            data: serde_json::json!(change),
        });
    }

    /// An image is uploaded when a machine is to boot from it, and kept while one runs on it.
    fn images(&mut self, wanted: &Wanted<'_>) {
        let (region, catalogue) = (self.region, &self.region.catalogue);
        let creating: HashSet<&str> = wanted.creating.iter().map(|m| m.name.as_str()).collect();
        let mut staying = HashSet::new();
        for machine in wanted.creating.iter().chain(wanted.machines) {
            if region_of(machine) != region.name() {
                continue;
            }
            let is_new = creating.contains(machine.name.as_str());
            if !is_new {
                staying.insert(machine.name.as_str());
            }
            let image = &machine.hardware.image;
            let ImageSource::Disk(artefact) = &image.source else { continue };
            let key = keys::image(artefact, &image.properties);
            if self.keep(&key) && is_new && matches!(catalogue.image(image), Ok(None)) {
                let properties = image.properties.clone();
                let task = Task::Image { artefact: artefact.clone(), properties };
                self.push(Step::new(&key, false, format!("from {}", artefact.location), task));
            }
        }
        let servers =
            region.own_servers().filter(|(mark, _)| staying.contains(&*mark.machine_name()));
        let in_use: HashSet<&str> =
            servers.map(|(mark, server)| region.storage.image_of(mark.instance, server)).collect();
        let in_use = catalogue.images.iter().filter(|image| in_use.contains(image.id()));
        self.kept.extend(in_use.filter_map(|image| catalogue.key_of(image)).map(str::to_owned));
    }

    /// Keeps what the machine was made with, though the document may have moved on.
    fn keep_wiring(&mut self, machine: &Machine) {
        let (region, owner) = (self.region, &self.region.catalogue.owner);
        for (index, nic) in machine.hardware.nics.iter().enumerate() {
            if self.keep(&keys::subnet(owner, nic)) || floating_access(machine).is_some() {
                self.keep(&keys::interface(owner, nic));
                self.kept.extend(nic.network.openstack().router.as_deref().map(keys::router));
            }
            let exists = region.servers_of(machine.instance).next().is_some();
            let port = region.port(&keys::nic_port(&machine.name, index));
            let Some(port) = port.filter(|_| exists) else { continue };
            let catalogue = &region.catalogue;
            let networks = catalogue.networks.iter().filter(|n| n.id() == port.network_id);
            let subnets = catalogue.subnets.iter().filter(|s| port.address_in(s.id()).is_some());
            let ours =
                networks.map(|n| catalogue.key_of(n)).chain(subnets.map(|s| catalogue.key_of(s)));
            self.kept.extend(ours.flatten().map(str::to_owned));
        }
    }

    /// None if the network's name leads nowhere, which `candidate` reports.
    pub fn link(&self, nic: &NicSpec) -> Option<Link> {
        let network = match nic.network.openstack().network {
            Some(_) => NetworkRef::Id(self.region.catalogue.network(nic).ok()??.id().to_owned()),
            None => NetworkRef::Key(keys::network(nic)),
        };
        Some(Link { network, cidr: nic.network.cidr.trunc() })
    }

    fn network(&mut self, wanted: &Wanted<'_>, nic: &NicSpec) {
        let catalogue = &self.region.catalogue;
        let (network_key, subnet_key) = (keys::network(nic), keys::subnet(&catalogue.owner, nic));
        // A network that cannot be had is refused as soon as a machine is to be made on it.
        if candidate::network(catalogue, nic).is_err() {
            return;
        }
        let (true, Some(link)) = (self.keep(&subnet_key), self.link(nic)) else { return };
        let name = format!("{}-{}", catalogue.owner.cluster, nic.name);
        let purpose = format!("for network `{}`", nic.name);

        let network = catalogue.network(nic).ok().flatten();
        if let NetworkRef::Key(key) = &link.network {
            self.keep(key);
            let task = Task::Network { name: name.clone(), mtu: nic.network.mtu };
            match (network, nic.network.mtu) {
                (None, _) => self.push(Step {
                    uses: &[("network", 1)],
                    ..Step::new(key, false, &purpose, task)
                }),
                (Some(network), Some(mtu)) if network.mtu != Some(mtu.into()) => {
                    self.push(Step::new(key, true, format!("its MTU becomes {mtu}"), task));
                }
                _ => {}
            }
        }

        let subnet = catalogue.subnet(nic).ok().flatten();
        // What is ours stays, also when the document has come to know it by another name.
        let ours =
            [network.and_then(|n| catalogue.key_of(n)), subnet.and_then(|s| catalogue.key_of(s))];
        self.kept.extend(ours.into_iter().flatten().map(str::to_owned));
        let settings = subnets::settings(wanted.cluster, nic);
        let outdated = subnet.is_some_and(|s| subnets::sorted(s.settings.clone()) != settings);
        let task = Task::Subnet { name, link: link.clone(), settings };
        match (subnet, ours[1]) {
            (None, _) => self.push(Step {
                uses: &[("subnet", 1)],
                after: &[&network_key],
                ..Step::new(&subnet_key, false, purpose, task)
            }),
            (_, Some(key)) if outdated => {
                let reason = "its gateway, name servers, routes or DHCP settings differ";
                self.push(Step::new(key, true, reason, task));
            }
            _ => {}
        }
        self.router(nic, link, subnet);
    }

    fn router(&mut self, nic: &NicSpec, link: Link, subnet: Option<&Subnet>) {
        let (region, catalogue) = (self.region, &self.region.catalogue);
        let (Some(name), Some(address)) = (&nic.network.openstack().router, nic.network.gateway)
        else {
            return;
        };
        let (router_key, key) = (keys::router(name), keys::interface(&catalogue.owner, nic));
        let is_first = self.keep(&router_key);
        self.keep(&key);
        let Ok(external) = catalogue.external("", name) else { return };
        let router = catalogue.own(&region.routers, &router_key);
        if is_first && !router.is_some_and(|router| router.leads_to(external.id())) {
            let task = Task::Router { external_id: external.id().to_owned() };
            let step =
                Step::new(&router_key, router.is_some(), format!("a way out to {name}"), task);
            self.push(Step { uses: &[("router", router.is_none().into())], ..step });
        }
        let port = region.port(&key);
        let plugged = |port: &&Port| router.is_some_and(|router| router.id() == port.device_id);
        if !is_at(port.filter(plugged), subnet, address) {
            let task = Task::Interface { router: router_key.clone(), link, address };
            self.push(Step {
                uses: &[("port", port.is_none().into())],
                after: &[&router_key, &keys::subnet(&catalogue.owner, nic)],
                ..Step::new(&key, port.is_some(), format!("the gateway at {address}"), task)
            });
        }
    }

    fn server_group(&mut self, machine: &Machine) {
        let (catalogue, size) = (&self.region.catalogue, self.region.quotas.group_size());
        let Some(key) = keys::server_group(machine, size) else { return };
        if self.keep(&key) && catalogue.own(&catalogue.server_groups, &key).is_none() {
            let policy = keys::policy(machine).name();
            let step =
                Step::new(&key, false, policy, Task::ServerGroup { policy: policy.to_owned() });
            self.push(Step { uses: &[("server_group", 1)], ..step });
        }
    }

    /// The group after a machine's own may have been made for a stand-in, and one from before a
    /// change of the quota still has members.
    fn keep_spare_groups<'m>(&mut self, machines: impl Iterator<Item = &'m Machine>) {
        let (region, size) = (self.region, self.region.quotas.group_size());
        let mut staying = HashSet::new();
        for machine in machines {
            let next = u64::from(machine.ordinal) + size.unwrap_or(0);
            self.kept.extend(keys::server_group_of(machine, next, size));
            staying.extend(region.servers_of(machine.instance).map(|server| &server.id));
        }
        let groups = region.catalogue.server_groups.iter();
        let in_use = groups.filter(|group| group.members.iter().any(|id| staying.contains(id)));
        self.kept
            .extend(in_use.filter_map(|group| region.catalogue.key_of(group)).map(str::to_owned));
    }

    fn security_groups(&mut self, wanted: &Wanted<'_>, samples: &[&Machine]) {
        let catalogue = &self.region.catalogue;
        let cluster = catalogue.own(&catalogue.security_groups, keys::CLUSTER_GROUP).map(Owned::id);
        for (key, rules) in firewall::groups(wanted, samples, self.region.name()) {
            self.keep(&key);
            let group = catalogue.own(&catalogue.security_groups, &key);
            let present = group.map(|group| firewall::rules_of(group, cluster)).unwrap_or_default();
            let (new, stale) = (&rules - &present, &present - &rules);
            let reason = match (group, new.is_empty(), stale.is_empty()) {
                (None, ..) => count(rules.len(), "rule"),
                (_, true, true) => continue,
                (_, false, true) => format!("allows {}", listed(&new)),
                (_, true, false) => format!("no longer allows {}", listed(&stale)),
                _ => format!("allows {}; no longer {}", listed(&new), listed(&stale)),
            };
            self.push(Step {
                uses: &[
                    ("security_group", group.is_none().into()),
                    ("security_group_rule", new.len() as u64),
                ],
                after: &[keys::CLUSTER_GROUP],
                ..Step::new(&key, group.is_some(), reason, Task::SecurityGroup { rules })
            });
        }
    }

    fn removals(&mut self, machines: &HashSet<&str>, cluster_stays: bool) {
        let mut doomed: Vec<(Kind, &str)> =
            owned(self.region).map(|(kind, key, _)| (kind, key)).collect();
        doomed.retain(|(_, key)| {
            !self.kept.contains(*key) && keys::machine_of(key).is_none_or(|m| !machines.contains(m))
        });
        // The other groups have rules that name the cluster's, so it goes last.
        doomed.sort_by_key(|&(kind, key)| (kind, key == keys::CLUSTER_GROUP, key));
        doomed.dedup();
        let reason =
            if cluster_stays { "nothing needs it any more" } else { "the cluster is destroyed" };
        for (at, &(kind, key)) in doomed.iter().enumerate() {
            let first = doomed[..at].iter().filter(|(other, _)| {
                kind.is_deleted_after(*other) || (key == keys::CLUSTER_GROUP && kind == *other)
            });
            let after: Vec<&str> = first.map(|(_, key)| *key).collect();
            let step = Step::new(key, true, reason, Task::Remove(kind));
            self.push(Step { verb: Verb::Delete, after: &after, ..step });
        }
    }
}

pub fn is_at(port: Option<&Port>, subnet: Option<&Subnet>, address: std::net::IpAddr) -> bool {
    port.zip(subnet).is_some_and(|(port, subnet)| port.address_in(subnet.id()) == Some(address))
}

/// The kind, key and ID of everything in the region that is the cluster's, but for its servers.
pub fn owned(region: &Region) -> impl Iterator<Item = (Kind, &str, &str)> {
    fn of<'a, T: Owned>(
        region: &'a Region,
        kind: Kind,
        items: &'a [T],
    ) -> impl Iterator<Item = (Kind, &'a str, &'a str)> {
        items.iter().filter_map(move |item| {
            let key = region.catalogue.key_of(item)?;
            Some((
                if key.starts_with(keys::INTERFACE) { Kind::Interface } else { kind },
                key,
                item.id(),
            ))
        })
    }
    let catalogue = &region.catalogue;
    of(region, Kind::FloatingIp, &region.floating)
        .chain(of(region, Kind::Volume, &region.storage.volumes))
        .chain(region.balancer.iter().map(|it| (Kind::Balancer, keys::BALANCER, it.balancer.id())))
        .chain(of(region, Kind::Port, &region.ports))
        .chain(of(region, Kind::Router, &region.routers))
        .chain(of(region, Kind::Subnet, &catalogue.subnets))
        .chain(of(region, Kind::Network, &catalogue.networks))
        .chain(of(region, Kind::SecurityGroup, &catalogue.security_groups))
        .chain(of(region, Kind::ServerGroup, &catalogue.server_groups))
        .chain(of(region, Kind::Image, &catalogue.images))
}
