//! The hosts and addresses that one pool can use, and why it cannot use the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::cluster::Pool;
use poolwright_model::provider::Mobility;
use poolwright_model::text::{count, suggest};
use poolwright_model::units::AddressRange;
use poolwright_model::wit::CONTROL_PLANE;
use poolwright_model::wit::common::{Host, Inventory};
use poolwright_model::wit::devices::Devices;
use poolwright_model::wit::placing::{Candidate, Placement};

use super::addresses::{hands_out, without};
use crate::neighbours::Neighbours;
use crate::request::Request;
use crate::roster::Roster;

const MOST_NAMED: usize = 5;

pub struct Choices<'a> {
    pool: &'a Pool,
    /// What one machine takes on each host that it can run on.
    pub candidates: BTreeMap<String, Candidate>,
    /// What one machine takes.
    pub devices: Devices,
    /// The addresses in the pool's range that others have.
    foreign: BTreeMap<IpAddr, &'a str>,
    /// Why it cannot use the other hosts that it may run on.
    obstacles: Vec<(String, Vec<Problem>)>,
}

impl<'a> Choices<'a> {
    pub fn new(
        request: &Request<'_>,
        roster: &Roster<'_>,
        inventory: &Inventory,
        neighbours: &Neighbours<'a>,
        pool: &'a Pool,
    ) -> Self {
        let (mut candidates, mut obstacles) = (BTreeMap::new(), Vec::new());
        for host in inventory.hosts.iter().filter(|host| host.online && pool.admits(host)) {
            let candidate = match why_closed(request, pool, &host.name) {
                Some(problem) => Err(vec![problem]),
                None => request.survey.candidate(pool, &host.name),
            };
            match candidate {
                Ok(candidate) => drop(candidates.insert(host.name.clone(), candidate)),
                Err(problems) => obstacles.push((host.name.clone(), problems)),
            }
        }
        // Control planes stay apart first of all, and are cheap to build anew.
        let moving = || {
            roster
                .values()
                .filter(|k| k.record.machine.pool == pool.name && k.is_evacuated(request))
        };
        let takes_all = |host: &String| {
            moving().all(|k| !matches!(request.survey.mobility(k.record, host), Mobility::None(_)))
        };
        if request.evacuated().is_some()
            && pool.role != CONTROL_PLANE
            && candidates.keys().any(takes_all)
        {
            candidates.retain(|host, _| takes_all(host));
        }
        // Hosts may each have a template of their own.
        let mut devices = Devices::new();
        for (kind, count) in candidates.keys().flat_map(|host| request.survey.devices(pool, host)) {
            devices.entry(kind).and_modify(|most| *most = count.max(*most)).or_insert(count);
        }
        Self { pool, candidates, devices, foreign: neighbours.passed_over(pool), obstacles }
    }

    /// Whether a new machine could go on `host` with `address`.
    pub fn include(&self, host: &Host, address: Option<IpAddr>, needs_room: bool) -> bool {
        let is_free = |demand: &Candidate| {
            let mut devices = self.devices.iter();
            host.used_memory + demand.memory <= host.memory
                && devices.all(|(kind, n)| host.devices().get(kind).is_none_or(|d| d.free() >= *n))
                && address.is_none_or(|address| !self.foreign.contains_key(&address))
        };
        hands_out(self.pool, address)
            && self.candidates.get(&host.name).is_some_and(|demand| !needs_room || is_free(demand))
    }

    /// Warnings of the hosts and addresses that the pool may use and cannot.
    pub fn left_out(&self, evacuated: Option<&str>) -> Vec<String> {
        let pool = &self.pool.name;
        let hosts =
            Vec::from_iter(self.obstacles.iter().filter(|(host, _)| evacuated != Some(host)));
        let named = hosts.iter().take(MOST_NAMED).filter_map(|(host, problems)| {
            let Problem { message, help, .. } = problems.first()?;
            let help = help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
            Some(format!("pool `{pool}` leaves out {host}: {message}{help}"))
        });
        let more = hosts.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
        let more = more.map(|n| format!("pool `{pool}` leaves out {}", count(n, "more host")));
        let foreign = self.foreign_addresses();
        let foreign = foreign.map(|list| format!("pool `{pool}` passes over {list}"));
        named.chain(more).chain(foreign).collect()
    }

    fn foreign_addresses(&self) -> Option<String> {
        let foreign = Some(&self.foreign).filter(|foreign| !foreign.is_empty())?;
        let named =
            foreign.iter().take(MOST_NAMED).map(|(address, by)| format!("{address} ({by})"));
        let more = if foreign.len() > MOST_NAMED { " and more" } else { "" };
        Some(format!("addresses that others have: {}{more}", Vec::from_iter(named).join(", ")))
    }

    /// What is left of `ranges` if the pool has the machines `own` and is to have `size`.
    pub fn without_foreign(
        &self,
        ranges: Vec<AddressRange>,
        size: u32,
        own: &[&Placement],
    ) -> Result<Vec<AddressRange>, Problem> {
        let Some(list) = self.foreign_addresses() else { return Ok(ranges) };
        let own_addresses = || own.iter().filter_map(|p| p.address.as_ref()?.parse().ok());
        let mut foreign: BTreeSet<_> = self.foreign.keys().copied().collect();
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
        Err(Problem::new(format!("{}/addresses", self.pool.path), message)
            .help("widen `addresses`"))
    }

    /// Pins that name no host, and why a pool that `grows` has nowhere to go.
    pub fn unusable(&self, hosts: &[Host], grows: bool) -> Vec<Problem> {
        let pool = self.pool;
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
        if !grows || !problems.is_empty() || !self.candidates.is_empty() {
            return problems;
        }
        problems.extend(self.obstacles.iter().flat_map(|(_, p)| p.clone()));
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
}

/// Why the host takes no machines, if it takes none.
fn why_closed(request: &Request<'_>, pool: &Pool, host: &str) -> Option<Problem> {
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
