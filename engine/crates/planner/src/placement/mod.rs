//! Asks the layout where machines go, and keeps account of what they take.

mod addresses;
mod choices;
mod guests;
mod inventory;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use poolwright_model::state::Phase;
use poolwright_model::wit::common::{Host, Inventory};
use poolwright_model::wit::placing::{self, LayoutRequest, Placement};
use serde_json::json;

pub use self::addresses::hands_out;
use self::choices::Choices;
pub use self::inventory::visible_inventory;
use crate::check::check_layout;
use crate::names::Names;
use crate::neighbours::Neighbours;
use crate::refusal::Refusal;
use crate::request::{Allocation, Request};
use crate::roster::{Known, Roster};

pub struct Placer<'a> {
    request: &'a Request<'a>,
    roster: &'a Roster<'a>,
    pub names: Names<'a>,
    /// With everything placed so far counted as used.
    pub inventory: Inventory,
    host_index: HashMap<String, usize>,
    /// By pool.
    choices: BTreeMap<&'a str, Choices<'a>>,
}

impl<'a> Placer<'a> {
    pub fn new(request: &'a Request<'a>, roster: &'a Roster<'a>) -> Self {
        let inventory = inventory::for_layout(request);
        let neighbours = Neighbours::of(request);
        let choices = request.cluster.pools.iter().map(|(name, pool)| {
            (name.as_str(), Choices::new(request, roster, &inventory, &neighbours, pool))
        });
        let choices = choices.collect();
        let host_index =
            inventory.hosts.iter().enumerate().map(|(i, host)| (host.name.clone(), i)).collect();
        Self { request, roster, names: Names::new(request), inventory, host_index, choices }
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.inventory.hosts.get(*self.host_index.get(name)?)
    }

    /// Warnings of the hosts and addresses that `pool` may use and cannot.
    pub fn left_out(&self, pool: &str) -> Vec<String> {
        self.choices.get(pool).map_or_else(Vec::new, |it| it.left_out(self.request.evacuated()))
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
        if !self.is_wanted(known) || known.is_evacuated(self.request) {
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
        let choices = self.choices.get(placement.pool.as_str());
        (choices.zip(self.host(&placement.host)))
            .is_some_and(|(choices, host)| choices.include(host, address, needs_room))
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
            let choices = &self.choices[name.as_str()];
            let size = pool.size + surge.get(name).unwrap_or(&0);
            let own = Vec::from_iter(current.iter().filter(|p| p.pool == *name));
            problems.extend(choices.unusable(&self.inventory.hosts, size as usize > own.len()));
            let addresses = addresses::without(addresses::of(pool), &held);
            let addresses = choices.without_foreign(addresses, size, &own);
            let addresses = addresses.map_err(|problem| problems.push(problem)).unwrap_or_default();
            let mut retired = pool.retired.clone();
            retired.extend(outgoing.iter().filter(|m| m.pool == *name).map(|m| m.ordinal));
            let mut asked = placing::Pool {
                name: name.clone(),
                role: pool.role.clone(),
                size,
                retired: retired.into_iter().collect(),
                candidates: choices.candidates.values().cloned().collect(),
                addresses: addresses.iter().map(addresses::as_text).collect(),
                labels: pool.labels.clone().into_iter().collect(),
                extra: "{}".to_owned(),
            };
            asked.set_devices(&choices.devices);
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

    /// Counts what `placements` take as used.
    fn take(&mut self, placements: &[Placement]) {
        let mut shared = HashMap::<String, u64>::new();
        for placement in placements {
            let Some(choices) = self.choices.get(placement.pool.as_str()) else { continue };
            let demand = choices.candidates.get(&placement.host);
            let Some((demand, &index)) = demand.zip(self.host_index.get(&placement.host)) else {
                continue;
            };
            let host = &mut self.inventory.hosts[index];
            host.used_cores = host.used_cores.saturating_add(demand.cores);
            host.used_memory = host.used_memory.saturating_add(demand.memory);
            for (kind, taken) in &choices.devices {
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
