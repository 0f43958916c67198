//! Rebuilds records from the marks on a site, for a state that was lost or is out of date.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::blueprint::role;
use poolwright_model::cluster::Pool;
use poolwright_model::hardware::Addressing;
use poolwright_model::machine::Machine;
use poolwright_model::provider::{Marked, Sighting};
use poolwright_model::state::{ClusterRecord, Founding, Life, MachineRecord, SecretKey};
use poolwright_model::wit::placing::Placement;

use crate::abandoned::is_out_of_reach;
use crate::facts;
use crate::machines::MachineBuilder;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::roster::{Roster, strays};

/// The cluster's record and the machines' that state lacks. The request's owner is that of the marks.
pub fn recover(request: &Request<'_>) -> Result<(ClusterRecord, Vec<MachineRecord>), Refusal> {
    let (spec, inventory) = (request.cluster, request.survey.inventory());
    let mut builder = MachineBuilder::new(request, &Roster::new());
    let (mut records, mut given_up, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    let recorded = request.state.iter().flat_map(|state| state.machines.values());
    let mut taken: HashSet<_> = recorded.filter_map(|record| record.machine.address()).collect();
    taken.extend(request.survey.marked().iter().filter_map(|marked| marked.address));
    let machines =
        request.state.iter().flat_map(|state| state.machines.values()).map(|r| &r.machine);
    let places: HashMap<_, _> = machines.map(|m| ((&m.pool, m.ordinal), &m.name)).collect();

    for stray in strays(request.state, request.survey) {
        let (mark, name) = (&stray.mark, stray.mark.machine_name());
        let twin = request.state.and_then(|state| state.machines.get(&name));
        if mark.owner != *request.owner {
            let message = format!("the site has a {name} of another cluster than this state's");
            problems
                .push(Problem::new("/name", message).help("recover into an empty state folder"));
            continue;
        }
        if let Some(other) =
            places.get(&(&mark.pool, mark.ordinal)).filter(|other| ***other != name)
        {
            let message =
                format!("{name} has the place in its pool that the state gives to {other}");
            problems
                .push(Problem::new("/pools", message).help("recover into an empty state folder"));
            continue;
        }
        // A successor is made beside an instance that exists only when that one was given up.
        if let Some(twin) = twin.filter(|twin| request.survey.sighting(twin) != Sighting::Absent) {
            if let Some(problem) = refuse_to_give_up(request, twin, &stray) {
                problems.push(problem);
                continue;
            }
            given_up.push(twin.clone());
        }
        let Some(pool) = spec.pools.get(&mark.pool) else {
            let message = format!("{name} belongs to a pool `{}`, which is missing", mark.pool);
            problems.push(Problem::new("/pools", message).help("add the pool to the cluster file"));
            continue;
        };
        let unfinished = address_if_unfinished(request, pool, &stray, &mut taken);
        let placement = Placement {
            pool: mark.pool.clone(),
            ordinal: mark.ordinal,
            host: stray.footprint.host.clone(),
            address: stray.address.or(unfinished).map(|address| address.to_string()),
            labels: Vec::new(),
            reason: String::new(),
        };
        let host = inventory.hosts.iter().find(|host| host.name == placement.host);
        let mut machine = builder.fresh(pool, name, &placement, host, false)?;
        (machine.instance, machine.id) = (mark.instance, stray.footprint.id.clone());
        machine.adopted = mark.adopted;
        Machine::RECOVERED.clone_into(&mut machine.reason);
        for (nic, found) in machine.nics.iter_mut().zip(&stray.footprint.nics) {
            nic.mac = found.mac.or(nic.mac);
            nic.ipv6 = nic.ipv6.and(found.ipv6.or(unfinished.and(nic.ipv6)));
        }
        // How far it has come is for the cluster to say, when a plan looks at it.
        let record = MachineRecord::new(machine);
        let life = if unfinished.is_some() { Life::Creating } else { Life::Created };
        records.push(MachineRecord { life, footprint: stray.footprint, ..record });
    }
    Refusal::unless_empty(problems)?;
    records.extend(moved(request));

    let machines: Vec<_> = records.iter().map(|record| &record.machine).collect();
    let facts = facts::cluster(spec, None, &inventory.provider, &machines);
    let blueprint = facts::blueprint(spec, &request.plugins.chain, &facts, &[], request.grants)?;
    let mut record = request.record().cloned().unwrap_or_else(|| ClusterRecord {
        // It may be in use, so it is never initialised again, and its lost secrets are not remade.
        founding: Founding::Initialised,
        secrets: [SecretKey::ssh_key().name].into(),
        ..crate::new_record(request, blueprint, facts.endpoint)
    });
    record.regions.extend(machines.iter().filter_map(|machine| machine.region.clone()));
    given_up.retain(|old| !record.has_abandoned(old.machine.instance));
    record.abandoned.extend(given_up);
    Ok((record, records))
}

/// Marks do not say which of two instances is the later, so data is never staked on the guess.
fn refuse_to_give_up(
    request: &Request<'_>,
    twin: &MachineRecord,
    stray: &Marked,
) -> Option<Problem> {
    let (name, old, new) = (&twin.machine.name, &twin.footprint.host, &stray.footprint.host);
    let role = request.record().and_then(|record| role(&record.blueprint, &twin.machine.role));
    let is_off = is_out_of_reach(request.survey, twin)
        || matches!(
            request.survey.sighting(twin),
            Sighting::Present { running: false, paused: false, .. }
        );
    let help = if role.is_some_and(|role| role.holds_data) {
        format!(
            "both may hold data: delete the one that you do not want, or recover into an empty \
             state folder while {old} is offline"
        )
    } else if is_off {
        return None;
    } else {
        format!("shut down the one on {old}, which a run then deletes")
    };
    let message = format!("the site has two of {name}: this state's on {old}, and one on {new}");
    Some(Problem::new("/name", message).help(help))
}

/// A machine is given its fixed address before its first start. So one without, in a pool that has
/// had such addresses all along, was left half made, and needs one to be finished with.
fn address_if_unfinished(
    request: &Request<'_>,
    pool: &Pool,
    stray: &Marked,
    taken: &mut HashSet<IpAddr>,
) -> Option<IpAddr> {
    let state = request.state.filter(|_| stray.address.is_none() && !stray.mark.adopted)?;
    let is_fixed = |pool: &Pool| {
        pool.hardware.nics.first().is_some_and(|nic| nic.addressing == Addressing::Static)
    };
    if !is_fixed(pool) || !state.cluster.spec.pools.get(&pool.name).is_none_or(is_fixed) {
        return None;
    }
    let predecessor = state.machines.get(&stray.mark.machine_name());
    let mut offered = pool.hardware.nics.first()?.addresses.iter().flat_map(|range| range.iter());
    let inherited = predecessor.and_then(|record| record.machine.address());
    inherited.or_else(|| offered.find(|address| taken.insert(*address)))
}

/// The machines whose mark is now on another ID than the recorded one, as after a restore.
fn moved(request: &Request<'_>) -> Vec<MachineRecord> {
    let found = |marked: Marked| {
        let record = request.state?.machines.get(&marked.mark.machine_name())?;
        let is_moved = record.machine.instance == marked.mark.instance
            && record.footprint.id != marked.footprint.id
            && !matches!(request.survey.sighting(record), Sighting::Present { .. });
        is_moved.then(|| {
            let mut record = record.clone();
            record.machine.id.clone_from(&marked.footprint.id);
            (record.footprint.id, record.footprint.host) =
                (marked.footprint.id, marked.footprint.host);
            record
        })
    };
    request.survey.marked().into_iter().filter_map(found).collect()
}
