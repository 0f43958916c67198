//! The bookkeeping that every layout shares.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::capacity::{Capacity, Demand, Free};
use super::{addressing, topology_labels};
use crate::common::Host;
use crate::placing::{LayoutRequest, Placement, Pool};
use crate::{Answer, CONTROL_PLANE, Problem, label};

/// How many hosts a refusal describes.
const MOST_EXPLAINED: usize = 5;

/// Places machines, given only a way to rank hosts.
///
/// - Machines that exist keep their host and address. On a shrink the highest ordinals leave.
/// - New machines get the lowest ordinals that are free and not retired.
/// - Machine N gets its pool's Nth address if that is free. No address is used twice.
/// - Only hosts with enough memory, storage and devices left are ranked. Cores may be overcommitted.
/// - Control planes are placed first, then the pools that need devices, then those with the fewest
///   hosts to choose from, then those with the largest machines. The order of pools in the document does not matter.
/// - Nodes get the [`topology_labels`] of their host.
pub struct Placer<'a> {
    request: &'a LayoutRequest,
    domain_label: Option<&'a str>,
    /// The reason, by pool and host.
    excluded: Exclusions<'a>,
}

type Exclusions<'a> = BTreeMap<&'a str, BTreeMap<&'a str, String>>;

/// A host with room for the next machine of a pool.
#[derive(Debug, Clone, Copy)]
pub struct Choice<'a> {
    pub pool: &'a Pool,
    pub host: &'a Host,
    /// Bytes left before this machine, counting those placed so far.
    pub free_memory: u64,
    pub on_host: Counts,
    /// The same as `on_host` without [`Placer::domains_by`].
    pub in_domain: Counts,
}

/// Machines that stay or have been placed so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Of the pool that is being placed.
    pub pool: u32,
    /// Of every pool with its role.
    pub role: u32,
    /// Of the whole cluster.
    pub cluster: u32,
}

impl Counts {
    fn add(&mut self, placing: &Pool, of: &Pool) {
        self.pool += u32::from(placing.name == of.name);
        self.role += u32::from(placing.role == of.role);
        self.cluster += 1;
    }
}

impl<'a> Placer<'a> {
    /// A placer for which each host is a failure domain of its own.
    pub fn new(request: &'a LayoutRequest) -> Self {
        Self { request, domain_label: None, excluded: Exclusions::new() }
    }

    /// Makes hosts with the same value of this label one failure domain, and copies the label to
    /// their nodes. The hosts that lack it are one domain together.
    #[must_use]
    pub fn domains_by(self, label: impl Into<Option<&'a str>>) -> Self {
        Self { domain_label: label.into(), ..self }
    }

    /// Keeps a pool's new machines off each host for which `why` gives a reason. A refusal shows it
    /// after the host's name, as in "is reserved".
    #[must_use]
    pub fn exclude(mut self, why: impl Fn(&Pool, &Host) -> Option<String>) -> Self {
        for pool in &self.request.pools {
            let hosts = self.request.inventory.hosts.iter();
            let found = hosts.filter_map(|host| Some((host.name.as_str(), why(pool, host)?)));
            self.excluded.entry(&pool.name).or_default().extend(found);
        }
        self
    }

    /// What is left on each host once the new machines among `placements` are made.
    pub fn free(&self, placements: &[Placement]) -> BTreeMap<&'a str, Free> {
        let Books { hosts, positions, mut capacity, .. } = Books::new(self);
        let current =
            BTreeSet::from_iter(self.request.current.iter().map(|m| (&m.pool, m.ordinal)));
        let mut demands = BTreeMap::new();
        for pool in &self.request.pools {
            let devices = pool.devices();
            for candidate in &pool.candidates {
                let host = positions.get(candidate.host.as_str());
                let demand = host.map(|&host| capacity.demand(host, candidate, &devices));
                demands.insert((&pool.name, &candidate.host), demand);
            }
        }
        for machine in placements.iter().filter(|m| !current.contains(&(&m.pool, m.ordinal))) {
            if let Some(Some(demand)) = demands.get(&(&machine.pool, &machine.host)) {
                capacity.take(demand);
            }
        }
        hosts.iter().enumerate().map(|(n, host)| (host.name.as_str(), capacity.free(n))).collect()
    }

    /// Puts each new machine on the host with the lowest `rank`, or the first of several such.
    /// `reason` says why, for the plan. A rank must depend on its choice alone.
    pub fn place<K: Ord>(
        &self,
        rank: impl Fn(&Choice) -> K,
        reason: impl Fn(&Choice) -> String,
    ) -> Answer<Vec<Placement>> {
        let mut books = Books::new(self);
        let mut pools: Vec<&Pool> = self.request.pools.iter().collect();
        pools.sort_by_cached_key(|pool| {
            let memory = pool.candidates.iter().map(|candidate| candidate.memory).max();
            let choice = (pool.devices().is_empty(), pool.candidates.len());
            (pool.role != CONTROL_PLANE, choice, Reverse(memory), &pool.name)
        });
        let mut current: BTreeMap<&str, Vec<&Placement>> = BTreeMap::new();
        for machine in &self.request.current {
            current.entry(&machine.pool).or_default().push(machine);
        }
        let kept: Vec<Vec<Placement>> = pools
            .iter()
            .map(|pool| books.keep(pool, current.remove(pool.name.as_str()).unwrap_or_default()))
            .collect();

        let (mut added, mut problems) = (Vec::new(), Vec::new());
        for (&pool, kept) in pools.iter().zip(&kept) {
            match books.add(pool, kept, &rank, &reason) {
                Ok(machines) => added.push((pool, machines)),
                Err(problem) => problems.push(problem),
            }
        }
        problems.extend(addressing::assign(&self.request.current, &mut added));
        if !problems.is_empty() {
            return Err(problems);
        }
        let added = added.into_iter().map(|(_, machines)| machines);
        let mut all: Vec<Placement> = kept.into_iter().chain(added).flatten().collect();
        all.sort_by(|a, b| (&a.pool, a.ordinal).cmp(&(&b.pool, b.ordinal)));
        Ok(all)
    }
}

/// Hosts and domains go by their position.
struct Books<'a> {
    hosts: &'a [Host],
    positions: BTreeMap<&'a str, usize>,
    domain_label: Option<&'a str>,
    /// A domain goes by the position of its first host.
    domain_of: Vec<usize>,
    capacity: Capacity<'a>,
    excluded: Exclusions<'a>,
    /// The pool and host of every machine so far.
    placed: Vec<(&'a Pool, usize)>,
}

/// The machines on each host and in each domain, as one pool sees them.
struct Tally {
    on_host: Vec<Counts>,
    in_domain: Vec<Counts>,
}

impl<'a> Books<'a> {
    fn new(&Placer { request, domain_label, ref excluded }: &Placer<'a>) -> Self {
        let hosts = &request.inventory.hosts;
        let mut firsts = BTreeMap::new();
        let domain = |(n, host): (usize, &'a Host)| match domain_label {
            Some(key) => *firsts.entry(label(&host.labels, key)).or_insert(n),
            None => n,
        };
        Self {
            hosts,
            positions: hosts.iter().enumerate().map(|(n, host)| (host.name.as_str(), n)).collect(),
            domain_label,
            domain_of: hosts.iter().enumerate().map(domain).collect(),
            capacity: Capacity::new(hosts),
            excluded: excluded.clone(),
            placed: Vec::new(),
        }
    }

    fn labels(&self, host: &Host) -> Vec<(String, String)> {
        let mut labels = topology_labels(host);
        let key = self.domain_label.filter(|key| label(&labels, key).is_none());
        labels.extend(host.labels.iter().find(|(name, _)| Some(name.as_str()) == key).cloned());
        labels
    }

    fn keep(&mut self, pool: &'a Pool, mut machines: Vec<&Placement>) -> Vec<Placement> {
        let retired: BTreeSet<&u32> = pool.retired.iter().collect();
        machines.retain(|machine| !retired.contains(&machine.ordinal));
        machines.sort_by_key(|machine| machine.ordinal);
        machines.truncate(pool.size as usize);
        let keep = |machine: &Placement| {
            let mut kept = Placement { reason: "already there".to_owned(), ..machine.clone() };
            if let Some(&host) = self.positions.get(machine.host.as_str()) {
                self.placed.push((pool, host));
                kept.labels = self.labels(&self.hosts[host]);
            }
            kept
        };
        machines.into_iter().map(keep).collect()
    }

    fn add<K: Ord>(
        &mut self,
        pool: &'a Pool,
        kept: &[Placement],
        rank: &impl Fn(&Choice) -> K,
        reason: &impl Fn(&Choice) -> String,
    ) -> Result<Vec<Placement>, Problem> {
        let wanted = pool.size as usize - kept.len();
        if wanted == 0 {
            return Ok(Vec::new());
        }
        let used: BTreeSet<u32> =
            kept.iter().map(|m| m.ordinal).chain(pool.retired.clone()).collect();
        let none = vec![Counts::default(); self.hosts.len()];
        let mut tally = Tally { on_host: none.clone(), in_domain: none };
        for &(of, host) in &self.placed {
            self.count(&mut tally, pool, of, host);
        }
        let mut domains: BTreeMap<usize, Vec<(usize, Demand)>> = BTreeMap::new();
        let devices = pool.devices();
        for candidate in pool.candidates.iter().filter(|c| self.exclusion(pool, &c.host).is_none())
        {
            let Some(&host) = self.positions.get(candidate.host.as_str()) else { continue };
            let demand = self.capacity.demand(host, candidate, &devices);
            domains.entry(self.domain_of[host]).or_default().push((host, demand));
        }

        // A placement changes ranks in its own domain only, so the queue holds each domain's best.
        let best = |books: &Self, tally: &Tally, domain: usize| {
            let ranked = domains[&domain].iter().enumerate().filter_map(|(n, (host, demand))| {
                let fits = books.capacity.fits(demand);
                fits.then(|| (rank(&books.choice(tally, pool, *host)), *host, n))
            });
            ranked.min().map(Reverse)
        };
        let mut queue: BinaryHeap<_> =
            domains.keys().filter_map(|&domain| best(self, &tally, domain)).collect();
        let mut ordinals = (1..).filter(|ordinal| !used.contains(ordinal)).take(wanted).peekable();
        let mut machines = Vec::new();
        while let Some(&ordinal) = ordinals.peek() {
            let Some(Reverse((_, host, n))) = queue.pop() else {
                return Err(self.no_room(pool, wanted, machines.len(), domains.values().flatten()));
            };
            let domain = self.domain_of[host];
            let (_, demand) = &domains[&domain][n];
            // A shared storage may have filled up since the host was ranked.
            if self.capacity.fits(demand) {
                let choice = self.choice(&tally, pool, host);
                machines.push(Placement {
                    pool: pool.name.clone(),
                    ordinal,
                    host: choice.host.name.clone(),
                    address: None,
                    labels: self.labels(choice.host),
                    reason: reason(&choice),
                });
                self.capacity.take(demand);
                self.count(&mut tally, pool, pool, host);
                self.placed.push((pool, host));
                ordinals.next();
            }
            queue.extend(best(self, &tally, domain));
        }
        Ok(machines)
    }

    fn exclusion(&self, pool: &Pool, host: &str) -> Option<&String> {
        self.excluded.get(pool.name.as_str())?.get(host)
    }

    fn count(&self, tally: &mut Tally, placing: &Pool, of: &Pool, host: usize) {
        tally.on_host[host].add(placing, of);
        tally.in_domain[self.domain_of[host]].add(placing, of);
    }

    fn choice(&self, tally: &Tally, pool: &'a Pool, host: usize) -> Choice<'a> {
        Choice {
            pool,
            host: &self.hosts[host],
            free_memory: self.capacity.free_memory(host),
            on_host: tally.on_host[host],
            in_domain: tally.in_domain[self.domain_of[host]],
        }
    }

    fn no_room<'d>(
        &self,
        pool: &Pool,
        wanted: usize,
        fitted: usize,
        candidates: impl Iterator<Item = &'d (usize, Demand)>,
    ) -> Problem {
        let explain = |(host, demand): &(usize, Demand)| {
            Some(format!("{} has {}", self.hosts[*host].name, self.capacity.shortfall(demand)?))
        };
        let excluded = (pool.candidates.iter())
            .filter_map(|c| Some(format!("{} {}", c.host, self.exclusion(pool, &c.host)?)));
        let mut reasons: Vec<String> =
            excluded.chain(candidates.filter_map(explain)).take(MOST_EXPLAINED).collect();
        match pool.candidates.len() - reasons.len() {
            _ if reasons.is_empty() => reasons.push("no online host suits it".to_owned()),
            0 => {}
            more => reasons.push(format!("and {more} more like them")),
        }
        let (name, reasons) = (&pool.name, reasons.join("; "));
        let message = format!(
            "there is room for {fitted} of the {wanted} new machines of `{name}`: {reasons}"
        );
        Problem::new(format!("/pools/{name}/size"), message)
            .help("ask for fewer or smaller machines, allow more hosts, or free some space")
    }
}
