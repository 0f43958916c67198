//! Makes records for machines that the state does not know: those that the document lists, and
//! those that have the cluster's mark.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::adoption::{Found, FoundNic, Listed, unadopted};
use poolwright_model::blueprint::versions;
use poolwright_model::cluster::Pool;
use poolwright_model::hardware::NicSpec;
use poolwright_model::machine::{Machine, Nic};
use poolwright_model::provider::Marked;
use poolwright_model::state::{
    ClusterRecord, Footprint, Founding, Handover, Life, MachineRecord, Phase, State,
};
use poolwright_model::wit::placing::Placement;
use poolwright_model::wit::{CONTROL_PLANE, WORKER};

use super::{is_unfinished, with_devices};
use crate::facts;
use crate::machines::MachineBuilder;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::roster::{Roster, strays};

const REASON: &str = "it was adopted";

/// The state without the machines that no adoption has seen to the end. They are claimed afresh,
/// since the document may have been corrected.
fn confirmed(state: &State) -> State {
    let mut state = state.clone();
    state.machines.retain(|_, record| {
        let is_in_doubt = record.machine.was_recovered() && record.phase() < Phase::Joined;
        !is_unfinished(record) && !is_in_doubt
    });
    state
}

/// The IDs of the machines that [`claim`] needs described.
pub fn to_find(request: &Request<'_>) -> Result<Vec<String>, Refusal> {
    let state = request.state.map(confirmed);
    let listed = unadopted(request.cluster, state.as_ref()).into_iter().map(|it| it.id.to_owned());
    let marked = strays(state.as_ref(), request.survey).into_iter();
    Ok(listed.chain(marked.filter_map(|stray| stray.footprint.id)).collect())
}

/// The state as it would be if every machine were what the document says. The request's owner is
/// that of the marks.
pub fn claim(request: &Request<'_>, found: &[Found]) -> Result<State, Refusal> {
    with_devices(request, |request| {
        if request.record().is_some_and(|record| record.founding != Founding::Initialised) {
            let problem = Problem::new("/name", "this state has a cluster that never came up");
            return Err(problem.help("finish it with `engine run`, or use another --state").into());
        }
        let machines = records(request, found)?;
        let all = Vec::from_iter(machines.values().map(|record| &record.machine));
        let kept = request.record().filter(|it| it.can_be_asked() && it.handover.is_none());
        let facts =
            facts::cluster(request.cluster, kept, &request.survey.inventory().provider, &all);
        let peers =
            Vec::from_iter(all.iter().filter(|it| it.role != WORKER).map(|it| facts::peer(it)));
        let chain = &request.plugins.chain;
        let blueprint = facts::blueprint(request.cluster, chain, &facts, &peers, request.grants)?;
        let described = crate::new_record(request, blueprint, facts.endpoint);
        let mut cluster = match request.record() {
            Some(stored) if kept.is_some() => {
                let ClusterRecord { spec, document, .. } = described;
                ClusterRecord { spec, document, ..stored.clone() }
            }
            Some(stored) => ClusterRecord {
                units: stored.units.clone(),
                addons: stored.addons.clone(),
                abandoned: stored.abandoned.clone(),
                adopted: stored.adopted.clone(),
                credentials_for: stored.credentials_for.clone(),
                ..described
            },
            None => described,
        };
        // It runs, so it is never initialised again.
        cluster.founding = Founding::Initialised;
        let is_all_known =
            kept.is_some() && request.state.is_some_and(|it| it.machines == machines);
        cluster.handover =
            (!is_all_known || !request.options.skip_bootstrap).then_some(Handover::Adopting);
        cluster.regions.extend(all.iter().filter_map(|machine| machine.region.clone()));
        let mut state =
            State { serial: request.state.map_or(0, |it| it.serial), cluster, machines };
        for record in state.machines.values_mut().filter(|record| is_unfinished(record)) {
            record.versions = versions(&state.cluster.blueprint);
        }
        Ok(state)
    })
}

fn records(
    request: &Request<'_>,
    found: &[Found],
) -> Result<BTreeMap<String, MachineRecord>, Refusal> {
    let found: HashMap<_, _> = found.iter().map(|found| (found.id.as_str(), found)).collect();
    let confirmed = request.state.map(confirmed);
    let mut records =
        confirmed.iter().flat_map(|it| it.machines.clone()).collect::<BTreeMap<_, _>>();
    let mut builder = MachineBuilder::new(request, &Roster::new());
    let mut problems = Vec::new();

    let marked = strays(confirmed.as_ref(), request.survey);
    let mut claimed =
        Vec::from_iter(marked.iter().map(|it| of_mark(request, &mut builder, it, &found)));
    for listed in unadopted(request.cluster, confirmed.as_ref()) {
        let has_its_place =
            |it: &Marked| (&it.mark.pool, it.mark.ordinal) == (&listed.pool.name, listed.ordinal);
        let (id, found) = (Some(listed.id), found.get(listed.id).copied());
        let name = listed.pool.machine_name(&request.cluster.name, listed.ordinal);
        match marked.iter().find(|it| has_its_place(it)) {
            Some(it)
                if it.mark.adopted
                    && (it.footprint.id.as_deref() != id || it.mark.machine_name() != name) =>
            {
                let (id, name) =
                    (it.footprint.id.as_deref().unwrap_or_default(), it.mark.machine_name());
                let problem = Problem::new(
                    listed.path(),
                    format!("an earlier adoption marked {id} as {name} here"),
                );
                problems
                    .push(problem.help("if that was wrong, run `engine release`, and adopt again"));
            }
            Some(_) => {}
            // The pool has shrunk since it was adopted.
            None if found.is_none() && !marked.is_empty() && listed.ordinal > listed.pool.size => {}
            None => claimed.push(of_list(request, &mut builder, listed, found)),
        }
    }
    for record in claimed {
        match record.map(|record| records.insert(record.machine.name.clone(), record)) {
            Ok(None) => {}
            Ok(Some(twin)) => problems.push(
                Problem::new("/pools", format!("there are two of {}", twin.machine.name))
                    .help("if both are this cluster's, `engine recover` tells them apart"),
            ),
            Err(problem) => problems.push(problem),
        }
    }
    Refusal::unless_empty(problems)?;
    let mut stored = request.state.iter().flat_map(|state| state.machines.keys());
    if let Some(name) = stored.find(|name| !records.contains_key(*name)) {
        let message = format!("an earlier run began to adopt {name}, which is no longer listed");
        return Err(Problem::new("/pools", message).help("run `engine release` first").into());
    }
    if !records.values().any(|record| record.machine.is_control_plane()) {
        let message = "no control plane is listed, and none has this cluster's mark";
        let help = "list each pool's VMIDs or server IDs under `adopt`, as `engine import` does";
        return Err(Problem::new("/pools", message).help(help).into());
    }
    Ok(records)
}

fn of_mark<'a>(
    request: &'a Request<'a>,
    builder: &mut MachineBuilder<'a>,
    Marked { mark, footprint, .. }: &Marked,
    found: &HashMap<&str, &Found>,
) -> Result<MachineRecord, Problem> {
    let name = mark.machine_name();
    if mark.owner != *request.owner {
        let message = format!("the site has a {name} of another cluster than this state's");
        return Err(Problem::new("/name", message).help("choose another name, or another --state"));
    }
    let pool = request.cluster.pools.get(&mark.pool).ok_or_else(|| {
        let message = format!("{name} belongs to a pool `{}`, which is missing", mark.pool);
        Problem::new("/pools", message).help("add the pool to the cluster file")
    })?;
    let found = footprint.id.as_deref().and_then(|id| found.get(id));
    let found = found.ok_or_else(|| Problem::new("", format!("{name} has just gone")))?;
    let mut record = record(request, builder, pool, mark.ordinal, name, found)?;
    record.machine.instance = mark.instance;
    if !mark.adopted {
        // As after `recover`: how far it has come is for the cluster to say.
        (record.machine.adopted, record.life) = (false, Life::Created);
        Machine::RECOVERED.clone_into(&mut record.machine.reason);
        record.footprint.notes.clone_from(&footprint.notes);
    }
    Ok(record)
}

fn of_list<'a>(
    request: &'a Request<'a>,
    builder: &mut MachineBuilder<'a>,
    listed: Listed<'a>,
    found: Option<&Found>,
) -> Result<MachineRecord, Problem> {
    let Listed { pool, ordinal, id } = listed;
    let refuse = |message: String, help: &str| Err(Problem::new(listed.path(), message).help(help));
    let Some(found) = found else {
        return refuse(
            format!("the site shows no machine with the ID {id}"),
            &format!(
                "correct the ID; or, if it is gone, list {ordinal} under the pool's `retired`"
            ),
        );
    };
    if let Some(mark) = &found.mark {
        let (name, cluster) = (mark.machine_name(), &mark.owner.cluster);
        return refuse(
            format!("{id} is {name} of the cluster `{cluster}`"),
            "correct the ID, or `engine release` that cluster first",
        );
    }
    if ![CONTROL_PLANE, WORKER].contains(&pool.role.as_str()) {
        return refuse(
            format!("only Kubernetes nodes are adopted, and this pool's role is `{}`", pool.role),
            "leave the machine out; name a balancer as `endpoint.address`",
        );
    }
    let position = ordinal - u32::try_from(pool.retired.range(..ordinal).count()).unwrap_or(0);
    if position > pool.size {
        let help = format!("write `size: {position}` or more");
        return refuse(format!("the pool has no room for {id}"), &help);
    }
    let name = pool.machine_name(&request.cluster.name, ordinal);
    let record = record(request, builder, pool, ordinal, name, found)?;
    if pool.region.is_some() && record.machine.region != pool.region
        || pool.region.is_none() && found.region.is_some()
    {
        let help = "list it in a pool under that region's name in `regions`";
        return refuse(format!("{id} is in {}", found.host), help);
    }
    Ok(record)
}

fn record<'a>(
    request: &'a Request<'a>,
    builder: &mut MachineBuilder<'a>,
    pool: &'a Pool,
    ordinal: u32,
    name: String,
    found: &Found,
) -> Result<MachineRecord, Problem> {
    let problem = |message: String| Problem::new(&pool.path, format!("{} {message}", found.id));
    if !found.running {
        return Err(problem("is not running".into()).help("start it, so that it can be inspected"));
    }
    let mut nics = Vec::new();
    for (index, spec) in pool.hardware_on(&found.host).nics.iter().enumerate() {
        let is_on_it = |nic: &&FoundNic| in_network(spec, nic).next().is_some();
        let own = found.nics.get(index).filter(|nic| nic.addresses.is_empty() || is_on_it(nic));
        let nic = own.or_else(|| found.nics.iter().find(is_on_it)).ok_or_else(|| {
            let has = Vec::from_iter(
                found.nics.iter().flat_map(|it| &it.addresses).map(|it| it.to_string()),
            );
            problem(format!("has no NIC in {}", spec.network.cidr))
                .help(format!("check the ID and the pool's networks; it has [{}]", has.join(", ")))
        })?;
        let stated = spec.first_mac.and_then(|first| first.plus(ordinal - 1));
        let stated = stated.or_else(|| spec.macs.get(ordinal as usize - 1).copied());
        if let Some((stated, mac)) = stated.zip(nic.mac).filter(|(stated, mac)| stated != mac) {
            return Err(problem(format!("has the MAC {mac}, and not {stated}"))
                .help("check the ID, and the pool's `macs` or `first-mac`"));
        }
        // The site may not know it, and a virtual address may be on the same NIC.
        let nth = spec.addresses.iter().flat_map(|range| range.iter()).nth(ordinal as usize - 1);
        let nth =
            nth.filter(|nth| nic.addresses.is_empty() || in_network(spec, nic).any(|a| a == *nth));
        let ipv6 = nic
            .addresses
            .iter()
            .map(|it| it.addr())
            .find(|address| spec.ipv6_addresses.iter().any(|range| range.contains(*address)));
        nics.push(Nic { mac: nic.mac, address: nth.or(in_network(spec, nic).next()), ipv6 });
    }
    let Some(address) = nics.first().and_then(|nic| nic.address) else {
        return Err(problem("has no address that the site knows".into())
            .help("list the pool's `addresses` in the order of `adopt`"));
    };

    let is_fixed = |spec: &NicSpec| !spec.addresses.is_empty();
    let placement = Placement {
        pool: pool.name.clone(),
        ordinal,
        host: found.host.clone(),
        address: pool.hardware.nics.first().filter(|it| is_fixed(it)).map(|_| address.to_string()),
        labels: Vec::new(),
        reason: REASON.to_owned(),
    };
    let host = request.survey.inventory().hosts.iter().find(|host| host.name == found.host);
    let mut machine = builder.fresh(pool, name, &placement, host, false)?;
    (machine.id, machine.adopted) = (Some(found.id.clone()), true);
    let planned = machine.hardware.nics.iter().zip(&nics);
    machine.nics = Vec::from_iter(
        planned.map(|(spec, nic)| Nic { address: nic.address.filter(|_| is_fixed(spec)), ..*nic }),
    );
    let Found { id, host, public, notes, .. } = found.clone();
    let footprint = Footprint { id: Some(id), host, nics, public, notes };
    Ok(MachineRecord { life: Life::Ready, footprint, ..MachineRecord::new(machine) })
}

fn in_network<'a>(spec: &'a NicSpec, nic: &'a FoundNic) -> impl Iterator<Item = IpAddr> + 'a {
    nic.addresses.iter().map(|it| it.addr()).filter(|address| spec.network.cidr.contains(address))
}
