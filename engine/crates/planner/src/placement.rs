//! Asks the layout where machines go, and keeps account of what they take.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use poolwright_model::cluster::Pool;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::provider::Mobility;
use poolwright_model::state::Phase;
use poolwright_model::text::{count, suggest};
use poolwright_model::units::AddressRange;
use poolwright_model::wit::CONTROL_PLANE;
use poolwright_model::wit::common::{Host, Inventory};
use poolwright_model::wit::devices::Devices;
use poolwright_model::wit::placing::{self, Candidate, LayoutRequest, Placement};
use poolwright_model::{Labels, Problem};
use serde_json::json;

use crate::check::check_layout;
use crate::names::Names;
use crate::neighbours::Neighbours;
use crate::refusal::Refusal;
use crate::request::{Allocation, Request};
use crate::roster::{Known, Roster};

const MOST_NAMED: usize = 5;

/// What a plugin may see of the site: the granted part, with the operator's labels.
pub fn visible_inventory(
    inventory: &Inventory,
    grants: &Grants,
    host_labels: &BTreeMap<String, Labels>,
) -> Inventory {
    let mut inventory = inventory.clone();
    inventory.hosts.retain(|host| {
        allows(&grants.hosts, &host.name)
            || host.region.as_ref().is_some_and(|region| allows(&grants.hosts, region))
    });
    inventory.images.retain(|image| allows(&grants.images, image));
    for host in &mut inventory.hosts {
        host.storages.retain(|storage| allows(&grants.storages, &storage.name));
        host.networks.retain(|network| allows(&grants.networks, network));
        add_labels(host, host_labels);
    }
    inventory
}

fn add_labels(host: &mut Host, labels: &BTreeMap<String, Labels>) {
    if let Some(more) = labels.get(&host.name) {
        let merged: Labels = host.labels.drain(..).chain(more.clone()).collect();
        host.labels = merged.into_iter().collect();
    }
}

/// Whether `address` is one that `pool` would hand out.
pub fn offers(pool: &Pool, address: Option<IpAddr>) -> bool {
    let ranges = addresses_of(pool);
    address.map_or(ranges.is_empty(), |address| ranges.iter().any(|r| r.contains(address)))
}

fn addresses_of(pool: &Pool) -> &[AddressRange] {
    pool.hardware.nics.first().map_or(&[], |nic| &nic.addresses)
}

/// Why the host takes no machines, if it takes none.
fn closure(request: &Request<'_>, pool: &Pool, host: &str) -> Option<Problem> {
    if request.evacuated() == Some(host) {
        let problem = Problem::new(&pool.path, format!("{host} is being evacuated"));
        let help =
            format!("pool `{}` needs another: see its `hosts` and `host-selector`", pool.name);
        return Some(problem.help(help));
    }
    request.closed_hosts.contains(host).then(|| {
        Problem::new(&pool.path, format!("{host} takes no new machines"))
            .help(format!("the site file has `hosts.{host}.closed`"))
    })
}

/// Whether the instance lives on, and needs another host.
fn moves(request: &Request<'_>, known: &Known<'_>) -> bool {
    request.evacuated() == Some(known.host())
        && known.condemned.is_none()
        && known.unseen().is_none()
        && known.record.phase() > Phase::Creating
}

pub struct Placer<'a> {
    request: &'a Request<'a>,
    roster: &'a Roster<'a>,
    pub names: Names<'a>,
    /// With everything placed so far counted as used.
    pub inventory: Inventory,
    host_index: HashMap<String, usize>,
    /// By pool, then host.
    candidates: BTreeMap<&'a str, BTreeMap<String, Candidate>>,
    /// What one machine takes, by pool.
    devices: BTreeMap<&'a str, Devices>,
    /// The addresses in a pool's range that others have, by pool.
    foreign: BTreeMap<&'a str, BTreeMap<IpAddr, &'a str>>,
    /// Why a pool cannot use the other hosts that it may run on.
    obstacles: BTreeMap<&'a str, Vec<(String, Vec<Problem>)>>,
}

impl<'a> Placer<'a> {
    pub fn new(request: &'a Request<'a>, roster: &'a Roster<'a>) -> Self {
        let mut inventory =
            visible_inventory(request.survey.inventory(), request.grants, request.host_labels);
        for host in &mut inventory.hosts {
            // The provider's and the site's win over the document's.
            let own = request.cluster.host_labels.get(&host.name).cloned().unwrap_or_default();
            host.labels = Labels::from_iter(own.into_iter().chain(host.labels.drain(..)))
                .into_iter()
                .collect();
        }
        crate::guests::add(request, &mut inventory);

        let (mut candidates, mut obstacles) = (BTreeMap::new(), BTreeMap::new());
        for (name, pool) in &request.cluster.pools {
            let (mut usable, mut problems) = (BTreeMap::new(), Vec::new());
            for host in inventory.hosts.iter().filter(|host| host.online && pool.admits(host)) {
                let candidate = match closure(request, pool, &host.name) {
                    Some(problem) => Err(vec![problem]),
                    None => request.survey.candidate(pool, &host.name),
                };
                match candidate {
                    Ok(candidate) => drop(usable.insert(host.name.clone(), candidate)),
                    Err(more) => problems.push((host.name.clone(), more)),
                }
            }
            // Control planes stay apart first of all, and are cheap to build anew.
            let moving =
                || roster.values().filter(|k| k.record.machine.pool == *name && moves(request, k));
            let takes_all = |host: &String| {
                moving()
                    .all(|k| !matches!(request.survey.mobility(k.record, host), Mobility::None(_)))
            };
            if request.evacuated().is_some()
                && pool.role != CONTROL_PLANE
                && usable.keys().any(takes_all)
            {
                usable.retain(|host, _| takes_all(host));
            }
            candidates.insert(name.as_str(), usable);
            obstacles.insert(name.as_str(), problems);
        }
        let host_index =
            inventory.hosts.iter().enumerate().map(|(i, host)| (host.name.clone(), i)).collect();
        let (pools, neighbours) = (&request.cluster.pools, Neighbours::of(request));
        let foreign = pools.iter().map(|(name, pool)| (&**name, neighbours.passed_over(pool)));
        let devices = pools.iter().map(|(name, pool)| {
            // Hosts may each have a template of their own.
            let mut most = Devices::new();
            let hosts = candidates.get(name.as_str()).into_iter().flat_map(BTreeMap::keys);
            for (kind, count) in hosts.flat_map(|host| request.survey.devices(pool, host)) {
                most.entry(kind).and_modify(|most| *most = count.max(*most)).or_insert(count);
            }
            (name.as_str(), most)
        });
        Self {
            request,
            roster,
            names: Names::new(request),
            inventory,
            host_index,
            devices: devices.collect(),
            foreign: foreign.collect(),
            candidates,
            obstacles,
        }
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.inventory.hosts.get(*self.host_index.get(name)?)
    }

    /// Warnings of the hosts and addresses that `pool` may use and cannot.
    pub fn left_out(&self, pool: &str) -> Vec<String> {
        let hosts = self.obstacles.get(pool).into_iter().flatten();
        let hosts =
            Vec::from_iter(hosts.filter(|(host, _)| self.request.evacuated() != Some(host)));
        let named = hosts.iter().take(MOST_NAMED).filter_map(|(host, problems)| {
            let Problem { message, help, .. } = problems.first()?;
            let help = help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
            Some(format!("pool `{pool}` leaves out {host}: {message}{help}"))
        });
        let more = hosts.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
        let more = more.map(|n| format!("pool `{pool}` leaves out {}", count(n, "more host")));
        let foreign = self.foreign_addresses(pool);
        let foreign = foreign.map(|list| format!("pool `{pool}` passes over {list}"));
        named.chain(more).chain(foreign).collect()
    }

    fn foreign_addresses(&self, pool: &str) -> Option<String> {
        let foreign = self.foreign.get(pool).filter(|foreign| !foreign.is_empty())?;
        let named =
            foreign.iter().take(MOST_NAMED).map(|(address, by)| format!("{address} ({by})"));
        let more = if foreign.len() > MOST_NAMED { " and more" } else { "" };
        Some(format!("addresses that others have: {}{more}", Vec::from_iter(named).join(", ")))
    }

    /// What one machine of `pool` takes on `host`, if it can run there.
    fn demand(&self, pool: &str, host: &str) -> Option<&Candidate> {
        self.candidates.get(pool)?.get(host)
    }

    /// Places the document's machines.
    pub fn place(&mut self) -> Result<Vec<Placement>, Refusal> {
        if !self.request.goal.builds() {
            // A lost machine with nowhere to go must not stand in the way of a backup.
            let placed = self.roster.values().filter(|known| self.is_wanted(known));
            return Ok(placed.map(|known| known.placement()).collect());
        }
        let (mut current, mut unmade) = (BTreeMap::new(), Vec::new());
        for (name, known) in self.roster.iter().filter(|(_, known)| self.keeps_place(known)) {
            let placement = known.placement();
            unmade.extend((!known.exists()).then(|| placement.clone()));
            current.insert(*name, placement);
        }
        for (name, Allocation { placement, .. }) in self.request.allocations {
            let address = placement.address.as_ref().and_then(|address| address.parse().ok());
            if !current.contains_key(name.as_str()) && self.suits(placement, address, true) {
                unmade.push(placement.clone());
                current.insert(name, placement.clone());
            }
        }
        self.take(&unmade);

        let mut placed = self.ask(current.values().cloned().collect(), &BTreeMap::new())?;
        for placement in &mut placed {
            if let Some(earlier) = current.get(self.names.of(placement).as_str()) {
                placement.reason.clone_from(&earlier.reason);
            }
        }
        if let Some(host) = self.request.evacuated() {
            self.give_to_evacuees(host, &mut placed, &current);
        }
        Ok(placed)
    }

    /// The layout was asked as if they were gone. They take the hosts that it chose for new
    /// machines, and keep their own names and addresses.
    fn give_to_evacuees(
        &self,
        host: &str,
        placed: &mut Vec<Placement>,
        current: &BTreeMap<&str, Placement>,
    ) {
        let name = |p: &Placement| self.names.of(p);
        let new =
            placed.extract_if(.., |placement| !current.contains_key(name(placement).as_str()));
        let mut new: Vec<_> = new.collect();
        for known in self.roster.values().filter(|k| k.host() == host && self.is_wanted(k)) {
            let own = known.placement();
            if current.contains_key(known.record.machine.name.as_str()) {
                continue;
            }
            let of_pool = new.iter().enumerate().filter(|(_, chosen)| chosen.pool == own.pool);
            let best = of_pool.min_by_key(|(_, chosen)| chosen.ordinal != own.ordinal);
            let Some((index, _)) = best else { continue };
            let chosen = new.remove(index);
            placed.push(Placement { ordinal: own.ordinal, address: own.address, ..chosen });
        }
        // An earlier run deleted these, and did not get to make their successors.
        let taken: HashSet<_> = placed.iter().map(name).collect();
        placed.extend(
            new.into_iter()
                .filter(|p| self.request.has_begun_on(&name(p)) && !taken.contains(&name(p))),
        );
    }

    /// Whether the document still has a place for it.
    fn is_wanted(&self, known: &Known<'_>) -> bool {
        let machine = &known.record.machine;
        let pool = self.request.cluster.pools.get(&machine.pool);
        !machine.surge && pool.is_some_and(|pool| !pool.retired.contains(&machine.ordinal))
    }

    /// Places further machines for the length of a roll, and returns those alone.
    pub fn place_surge(
        &mut self,
        settled: &[Placement],
        surge: &BTreeMap<String, u32>,
    ) -> Result<Vec<Placement>, Refusal> {
        let earlier = self.roster.values().filter(|known| {
            let machine = &known.record.machine;
            machine.surge && surge.contains_key(&machine.pool) && known.condemned.is_none()
        });
        let earlier = earlier.map(|known| known.placement());
        let current = settled.iter().cloned().chain(earlier).collect();
        let mut placed = self.ask(current, surge)?;
        let settled: HashSet<_> = settled.iter().map(|p| (&p.pool, p.ordinal)).collect();
        placed.retain(|placement| !settled.contains(&(&placement.pool, placement.ordinal)));
        Ok(placed)
    }

    /// An instance that lives on keeps its place, short of an evacuation. Its successor does if the
    /// place still suits.
    fn keeps_place(&self, known: &Known<'_>) -> bool {
        let machine = &known.record.machine;
        if !self.is_wanted(known) || moves(self.request, known) {
            return false;
        }
        let unmade = known.record.phase() == Phase::Creating && !known.exists();
        if known.condemned.is_none() && !unmade {
            return true;
        }
        self.suits(&known.placement(), machine.address(), !known.exists())
    }

    /// Whether a new instance could go where an earlier decision put one.
    fn suits(&self, placement: &Placement, address: Option<IpAddr>, needs_room: bool) -> bool {
        let pool = self.request.cluster.pools.get(&placement.pool);
        let room = self.host(&placement.host).zip(self.demand(&placement.pool, &placement.host));
        let name = placement.pool.as_str();
        let is_free = |host: &Host, demand: &Candidate| {
            let mut devices = self.devices[name].iter();
            host.used_memory + demand.memory <= host.memory
                && devices.all(|(kind, n)| host.devices().get(kind).is_none_or(|d| d.free() >= *n))
                && address.is_none_or(|address| !self.foreign[name].contains_key(&address))
        };
        pool.is_some_and(|pool| offers(pool, address))
            && room.is_some_and(|(host, demand)| !needs_room || is_free(host, demand))
    }

    fn ask(
        &mut self,
        current: Vec<Placement>,
        surge: &BTreeMap<String, u32>,
    ) -> Result<Vec<Placement>, Refusal> {
        let cluster = self.request.cluster;
        let kept: HashSet<_> = current.iter().map(|p| (p.pool.clone(), p.ordinal)).collect();
        // What a machine on its way out holds is not free until it has gone.
        let outgoing: Vec<_> = (self.roster.values().map(|known| &known.record.machine))
            .filter(|machine| !kept.contains(&(machine.pool.clone(), machine.ordinal)))
            .filter(|machine| {
                let pool = cluster.pools.get(&machine.pool);
                let retired = pool.is_none_or(|pool| pool.retired.contains(&machine.ordinal));
                retired || machine.surge || !surge.is_empty()
            })
            .collect();
        let held: BTreeSet<_> = outgoing.iter().filter_map(|machine| machine.address()).collect();

        let mut problems = Vec::new();
        let mut pools = Vec::new();
        for (name, pool) in &cluster.pools {
            let size = pool.size + surge.get(name).unwrap_or(&0);
            let own = Vec::from_iter(current.iter().filter(|p| p.pool == *name));
            problems.extend(self.unusable(pool, size as usize > own.len()));
            let addresses = without(addresses_of(pool), &held);
            let addresses = self.without_foreign(pool, addresses, size, &own);
            let addresses = addresses.map_err(|problem| problems.push(problem)).unwrap_or_default();
            let mut retired = pool.retired.clone();
            retired.extend(outgoing.iter().filter(|m| m.pool == *name).map(|m| m.ordinal));
            let mut asked = placing::Pool {
                name: name.clone(),
                role: pool.role.clone(),
                size,
                retired: retired.into_iter().collect(),
                candidates: self.candidates[name.as_str()].values().cloned().collect(),
                addresses: addresses.iter().map(as_text).collect(),
                labels: pool.labels.clone().into_iter().collect(),
                extra: "{}".to_owned(),
            };
            asked.set_devices(&self.devices[name.as_str()]);
            pools.push(asked);
        }
        Refusal::unless_empty(problems)?;

        let (layout, settings) = &self.request.plugins.layout;
        let question = LayoutRequest {
            cluster: cluster.name.clone(),
            settings: settings.to_string(),
            inventory: self.inventory.clone(),
            pools,
            current,
            extra: json!({ "grows": surge.is_empty() && self.grows() }).to_string(),
        };
        let name = &layout.description().name;
        let placed = layout.place(&question).map_err(|e| Refusal::of_plugin("layout", name, e))?;
        Refusal::unless_valid("layout", name, &check_layout(&question, &placed))?;

        let new = placed.iter().filter(|p| !kept.contains(&(p.pool.clone(), p.ordinal)));
        self.take(&new.cloned().collect::<Vec<_>>());
        Ok(placed)
    }

    /// Whether a pool is to have more machines than it has.
    fn grows(&self) -> bool {
        let mut sizes = BTreeMap::<&str, u32>::new();
        for known in self.roster.values().filter(|known| !known.record.machine.surge) {
            *sizes.entry(&known.record.machine.pool).or_default() += 1;
        }
        let mut pools = self.request.cluster.pools.values();
        self.request.converges()
            && pools.any(|pool| pool.size > *sizes.get(&*pool.name).unwrap_or(&0))
    }

    /// What is left of `ranges` for a pool that has the machines `own` and is to have `size`.
    fn without_foreign(
        &self,
        pool: &Pool,
        ranges: Vec<AddressRange>,
        size: u32,
        own: &[&Placement],
    ) -> Result<Vec<AddressRange>, Problem> {
        let Some(list) = self.foreign_addresses(&pool.name) else { return Ok(ranges) };
        let own_addresses = || own.iter().filter_map(|p| p.address.as_ref()?.parse().ok());
        let mut foreign: BTreeSet<_> = self.foreign[pool.name.as_str()].keys().copied().collect();
        for address in own_addresses() {
            foreign.remove(&address);
        }
        let ranges = without(&ranges, &foreign);
        let free = without(&ranges, &own_addresses().collect());
        let free = free.iter().fold(0u128, |sum, range| sum.saturating_add(range.count()));
        let needed = (size as usize).saturating_sub(own.len());
        if free >= needed as u128 {
            return Ok(ranges);
        }
        let message = format!("{free} of the {needed} new machines get an address, for {list}");
        Err(Problem::new(format!("{}/addresses", pool.path), message).help("widen `addresses`"))
    }

    /// Pins that name no host, and why a pool that `grows` has nowhere to go.
    fn unusable(&self, pool: &Pool, grows: bool) -> Vec<Problem> {
        let hosts = &self.inventory.hosts;
        let names = || hosts.iter().flat_map(|h| [Some(&h.name), h.zone.as_ref()]).flatten();
        let mut problems: Vec<_> = (pool.hosts.iter().enumerate())
            .filter(|(_, pin)| !names().any(|name| name == *pin))
            .map(|(index, pin)| {
                Problem::new(
                    format!("{}/hosts/{index}", pool.path),
                    format!("there is no host `{pin}`"),
                )
                .help(suggest(pin, names().map(String::as_str)))
            })
            .collect();
        if !grows || !problems.is_empty() || !self.candidates[pool.name.as_str()].is_empty() {
            return problems;
        }
        problems.extend(self.obstacles[pool.name.as_str()].iter().flat_map(|(_, p)| p.clone()));
        if problems.is_empty() {
            let regions = || hosts.iter().filter_map(|host| host.region.as_deref());
            problems.push(match &pool.region {
                Some(region) if !regions().any(|known| known == region) => {
                    Problem::new(&pool.path, format!("there is no region `{region}`"))
                        .help(suggest(region, regions()))
                }
                _ => Problem::new(&pool.path, format!("no online host suits pool `{}`", pool.name))
                    .help("check its `hosts` and `host-selector`, and the site's grants"),
            });
        }
        problems
    }

    /// Counts what `placements` take as used.
    fn take(&mut self, placements: &[Placement]) {
        let mut shared = HashMap::<String, u64>::new();
        for placement in placements {
            let candidates = self.candidates.get(placement.pool.as_str());
            let demand = candidates.and_then(|hosts| hosts.get(&placement.host));
            let Some((demand, &index)) = demand.zip(self.host_index.get(&placement.host)) else {
                continue;
            };
            let host = &mut self.inventory.hosts[index];
            host.used_cores = host.used_cores.saturating_add(demand.cores);
            host.used_memory = host.used_memory.saturating_add(demand.memory);
            for (kind, taken) in self.devices.get(placement.pool.as_str()).into_iter().flatten() {
                let mut devices = host.devices();
                devices.entry(kind.clone()).and_modify(|count| count.used += taken);
                host.set_devices(&devices);
            }
            for disk in &demand.disks {
                match host.storages.iter_mut().find(|storage| storage.name == disk.storage) {
                    Some(storage) if !storage.shared => {
                        storage.free = storage.free.saturating_sub(disk.size);
                    }
                    _ => *shared.entry(disk.storage.clone()).or_default() += disk.size,
                }
            }
        }
        if !shared.is_empty() {
            let storages = self.inventory.hosts.iter_mut().flat_map(|host| &mut host.storages);
            for storage in storages.filter(|storage| storage.shared) {
                storage.free =
                    storage.free.saturating_sub(*shared.get(&storage.name).unwrap_or(&0));
            }
        }
    }
}

fn without(ranges: &[AddressRange], held: &BTreeSet<IpAddr>) -> Vec<AddressRange> {
    let mut left = Vec::new();
    for range in ranges {
        left.push(*range);
        for &address in held.range(range.first()..=range.last()) {
            let rest = left.pop().map(|last| last.without(address));
            left.extend(rest.into_iter().flatten());
        }
    }
    left
}

fn as_text(range: &AddressRange) -> placing::AddressRange {
    placing::AddressRange { first: range.first().to_string(), last: range.last().to_string() }
}
