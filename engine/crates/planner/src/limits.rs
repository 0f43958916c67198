//! Holds a run to the limits that its flavour declares. They apply to what the run adds, so a
//! cluster that is past one can still be planned, mended and shrunk.

use std::collections::BTreeMap;

use poolwright_model::Problem;
use poolwright_model::blueprint::extra;
use poolwright_model::cluster::Pool;
use poolwright_model::text::count;
use poolwright_model::units::Size;
use poolwright_model::wit::bootstrap::{Datastore, EndpointKind};
use poolwright_model::wit::{CONTROL_PLANE, WORKER};
use serde::Deserialize;

use crate::case::{Case, Fate};
use crate::draft::Draft;
use crate::request::Request;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Limits {
    /// For each pod range, the prefix length of the block that every node must get.
    node_blocks: Vec<u8>,
    /// By role.
    smallest: BTreeMap<String, SmallestMachine>,
    /// Refused until the cluster is initialised.
    founding: Vec<Problem>,
}

#[derive(Deserialize)]
struct SmallestMachine {
    cores: u32,
    memory: u64,
}

pub fn passed_by(request: &Request<'_>, draft: &Draft<'_>) -> Vec<Problem> {
    if request.options.skip_bootstrap {
        return Vec::new();
    }
    let limits: Limits = extra(&draft.blueprint.extra, "limits").unwrap_or_default();
    let mut problems = if request.initialised() { Vec::new() } else { limits.founding };
    problems.extend(too_many_nodes(request, draft, &limits.node_blocks));
    for case in &draft.cases {
        let joins = if request.initialised() { case.creates() } else { case.is_arriving() };
        if let Some(smallest) = limits.smallest.get(&case.machine().role).filter(|_| joins) {
            problems.extend(too_small(request, case, smallest));
        }
    }
    problems
}

fn too_many_nodes(request: &Request<'_>, draft: &Draft<'_>, blocks: &[u8]) -> Vec<Problem> {
    let (nodes, surge) = match request.initialised() {
        true => peak_of_run(draft),
        false => peak_of_any_roll(request, draft),
    };
    let ranges = request.cluster.pod_ranges.iter().zip(blocks);
    let problems = ranges.filter_map(|(range, &block)| {
        let room = 2u64.saturating_pow(block.saturating_sub(range.prefix_len()).into());
        if nodes <= room {
            return None;
        }
        let of_them =
            if surge > 0 { format!(", {surge} of them for `max-surge`") } else { "".into() };
        let message = format!(
            "the pod range {range} has a /{block} for {}, and there would be {nodes}{of_them}",
            count(room as usize, "node")
        );
        let help = if !request.initialised() {
            let prefix = u32::from(block).saturating_sub(nodes.next_power_of_two().ilog2());
            format!(
                "set `pod-ranges` to a /{prefix}, or wider to leave room: it cannot change later"
            )
        } else if nodes - surge <= room {
            "the range cannot change, so lower `max-surge`".to_owned()
        } else {
            "the range cannot change, so lower `size`; nodes that go make room only in the next run"
                .to_owned()
        };
        Some(Problem::new("/pod-ranges", message).help(help))
    });
    problems.collect()
}

/// The most nodes at one time and the surge machines among them, or none if the run adds no node.
fn peak_of_run(draft: &Draft<'_>) -> (u64, u64) {
    let nodes = || draft.cases.iter().filter(|case| case.machine().is_node());
    if !nodes().any(|case| case.fate == Fate::Create) {
        return (0, 0);
    }
    // Those that go keep their blocks until the new ones are Ready.
    let lingers = |case: &Case<'_>| {
        case.old.as_ref().is_some_and(|old| old.known.is_member() && old.known.is_alive())
    };
    let present = nodes().filter(|case| case.new.is_some() || lingers(case));
    present.fold((0, 0), |(all, surge), case| (all + 1, surge + u64::from(case.machine().surge)))
}

/// The same for a new cluster's later rolls, while its range can still be chosen.
fn peak_of_any_roll(request: &Request<'_>, draft: &Draft<'_>) -> (u64, u64) {
    let control_plane_can_grow = draft.blueprint.datastore != Datastore::Single
        && draft.facts.endpoint.kind != EndpointKind::Direct;
    let peak = |pool: &Pool| {
        let most = match pool.role.as_str() {
            CONTROL_PLANE => control_plane_can_grow.into(),
            WORKER => pool.size,
            _ => return None,
        };
        let surge = u64::from(pool.max_surge.min(pool.size).min(most));
        Some((u64::from(pool.size) + surge, surge))
    };
    let peaks = request.cluster.pools.values().filter_map(peak);
    peaks.fold((0, 0), |sum, pool| (sum.0 + pool.0, sum.1 + pool.1))
}

fn too_small(request: &Request<'_>, case: &Case<'_>, smallest: &SmallestMachine) -> Vec<Problem> {
    let machine = case.machine();
    let Some(pool) = request.cluster.pools.get(&machine.pool) else { return Vec::new() };
    let has = request.survey.dimensions(machine);
    let problem = |key: &str, has: String, least: String, enough: String| {
        let flavour = request.plugins.chain.name();
        let message = format!(
            "the flavour `{flavour}` needs {least} for the role `{}`, and the pool `{}` has {has}",
            pool.role, pool.name
        );
        let (key, help) = match request.survey.instance_type_key() {
            None => (key, format!("set `{key}: {enough}` or more")),
            Some(key) if case.creates() => (key, "choose a larger instance type".into()),
            Some(key) => (
                key,
                "choose a larger instance type, and `engine replace` the pool's machines".into(),
            ),
        };
        Problem::new(format!("{}/{key}", pool.path), message).help(help)
    };
    // A provider gives zero for what it does not know, and refuses that itself.
    let mut problems = Vec::new();
    if (1..smallest.cores).contains(&has.cores) {
        let cores = |number: u32| count(number as usize, "core");
        let enough = smallest.cores.to_string();
        problems.push(problem("cores", cores(has.cores), cores(smallest.cores), enough));
    }
    if (1..smallest.memory).contains(&has.memory) {
        let least = format!("{} of memory", Size(smallest.memory));
        let enough = format!("{}GiB", smallest.memory.div_ceil(Size::gib(1).0));
        problems.push(problem("memory", Size(has.memory).to_string(), least, enough));
    }
    problems
}
