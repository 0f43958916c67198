//! A control plane that starts afresh around data that exists: a backup's, or that of an external
//! datastore which has outlived every control plane.

use poolwright_model::Problem;
use poolwright_model::blueprint::{role, versions};
use poolwright_model::intent::Goal;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::state::{Life, MachineRecord, Phase, Refounding, State};
use poolwright_model::version::Version;
use poolwright_model::wit::bootstrap::{Blueprint, Datastore};
use poolwright_model::wit::offers::Operation;
use poolwright_model::wit::steps::Moment;
use poolwright_model::wit::{CONTROL_PLANE, KUBERNETES};
use serde_json::Value;
use uuid::Uuid;

use crate::case::Case;
use crate::draft::Draft;
use crate::offers::lacks;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::roster::call_roll;

pub const RESTORE: &str = "set the cluster back to a backup with `engine restore FILE`, or start afresh \
                       with `engine destroy` and `engine run`";

pub fn all_control_planes_gone() -> Problem {
    Problem::new("/pools", "every control plane is gone; a new one would be a new cluster")
        .help(RESTORE)
}

/// The state as it will be once the control planes are wiped, if this run does that. Planning from
/// there, they arrive as any unfinished machine does.
pub fn state_after_reset(request: &Request<'_>) -> Result<Option<State>, Refusal> {
    let Some((state, refounding)) = request.state.zip(wanted(request)?) else { return Ok(None) };
    let mut state = state.clone();
    let installing = versions(&state.cluster.blueprint);
    for record in state.machines.values_mut().filter(|record| record.machine.is_control_plane()) {
        if record.phase() >= Phase::Leaving {
            record.life = Life::Deleting;
        } else if record.phase() >= Phase::Joining || record.reset.is_some() {
            record.note_reset(Uuid::nil());
            if record.versions.is_empty() && !record.machine.was_recovered() {
                record.versions.clone_from(&installing);
            }
        }
    }
    state.cluster.refounding = Some(refounding);
    Ok(Some(state))
}

fn wanted(request: &Request<'_>) -> Result<Option<Refounding>, Refusal> {
    let Some(record) = request.record() else { return Ok(None) };
    let afresh = |backup| Ok(Some(Refounding { backup, serving: false }));
    let refuse = |message: &str, help: &str| Err(Problem::new("", message).help(help).into());
    let may_build = matches!(request.goal, Goal::Converge | Goal::Replace { .. })
        && !request.options.skip_bootstrap;
    match (request.goal, &record.refounding) {
        (Goal::Restore { taken }, Some(Refounding { backup, serving: true }))
            if backup.as_ref() == Some(taken) && request.observation.nodes.known().is_some() =>
        {
            Ok(None)
        }
        (Goal::Restore { taken }, _) => afresh(Some(taken.clone())),
        (_, Some(Refounding { backup: Some(taken), serving: false })) => refuse(
            &format!(
                "a restore of the backup from {taken} was cut short, and no control plane has its data"
            ),
            "run `engine restore` again, with that backup's file or `--before-upgrade`, or with another",
        ),
        (_, Some(Refounding { serving: false, .. })) if !may_build => refuse(
            "an earlier run began to build the control planes anew",
            "finish that with `engine run`",
        ),
        (_, Some(Refounding { serving: false, .. })) => afresh(None),
        _ if may_build
            && request.initialised()
            && record.blueprint.datastore == Datastore::External
            && are_all_lost(request)? =>
        {
            afresh(None)
        }
        _ => Ok(None),
    }
}

fn are_all_lost(request: &Request<'_>) -> Result<bool, Refusal> {
    Ok(call_roll(request)?.values().all(|known| {
        let machine = &known.record.machine;
        let may_serve = known.is_member() || machine.was_recovered();
        !machine.is_control_plane() || !may_serve || known.is_lost()
    }))
}

/// Whether it may have a datastore of its own, which must not outlive the reset.
pub fn may_hold_old_data(record: &MachineRecord) -> bool {
    record.machine.is_control_plane()
        && (record.reset.is_some()
            || record.phase() >= Phase::Joining
            || record.machine.was_recovered())
}

/// A reset keeps what is installed, so a control plane with other or unknown versions is built anew.
pub fn unfit(request: &Request<'_>, blueprint: &Blueprint, case: &Case<'_>) -> Vec<Difference> {
    let record = case.kept().map(|known| known.record);
    let Some(record) = record.filter(|record| request.refounds() && may_hold_old_data(record))
    else {
        return Vec::new();
    };
    let differing = versions(blueprint).into_iter().filter_map(|(component, to)| {
        let from = record.versions.get(&component).filter(|_| record.reset.is_some());
        let from = from.map_or("unknown", String::as_str);
        (from != to)
            .then(|| Difference::new(format!("version of {component}"), from, to, Impact::Replace))
    });
    differing.collect()
}

/// Whether the datastore lives on machines of this role, so that a restore fills them again.
pub fn holds_datastore(blueprint: &Blueprint, name: &str) -> bool {
    let watched =
        role(blueprint, CONTROL_PLANE).is_some_and(|r| r.watches.iter().any(|w| w == name));
    let holds_data = role(blueprint, name).is_some_and(|role| role.holds_data);
    match blueprint.datastore {
        Datastore::External => watched && holds_data,
        _ => name == CONTROL_PLANE,
    }
}

pub fn refusals(request: &Request<'_>, draft: &Draft<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for case in draft.control_planes() {
        let Some(known) = case.old.as_ref().map(|old| &old.known) else { continue };
        if let Some(reason) = known.unseen().filter(|_| case.outgoing().is_none()) {
            let message = format!(
                "{} may still run the old cluster, and cannot be seen: {reason}",
                case.name()
            );
            problems.push(Problem::new("/pools", message).help(known.if_unseen()));
        }
    }
    let Some(backup) = request.backup else {
        let is_datastore =
            |case: &Case<'_>| holds_datastore(&draft.blueprint, &case.machine().role);
        let emptied = draft.cases.iter().any(|case| is_datastore(case) && case.creates());
        if emptied || !draft.offers(Moment::Reset) {
            problems.push(all_control_planes_gone());
        }
        return problems;
    };
    if !draft.offers(Moment::Reset) || !draft.offers(Moment::Restore) {
        problems.push(lacks(request, Operation::Restore));
    }
    for (component, to) in versions(&draft.blueprint) {
        let from = backup.cluster.versions.get(&component);
        let Some((from, (old, new))) =
            from.and_then(|from| Some((from, Version::parse(from).zip(Version::parse(&to))?)))
        else {
            continue;
        };
        if new < old || new.major != old.major || new.minor > old.minor + 1 {
            let message = format!("{component} {to} cannot start from a backup of {from}");
            let help = format!("set the version to {from}, restore, and then upgrade");
            problems.push(Problem::new("/flavour/version", message).help(help));
        }
    }
    problems
}

/// What the user gives up by this run, in words.
pub fn loss(request: &Request<'_>, blueprint: &Blueprint) -> Option<String> {
    let Goal::Restore { taken } = request.goal else { return None };
    let extra: Value = serde_json::from_str(&blueprint.extra).unwrap_or_default();
    let more = extra["restore-also-loses"].as_str().map(|more| format!("; {more}"));
    request.refounds().then(|| {
        format!(
            "every change to the cluster's objects since {taken} is lost, and its API is down \
             meanwhile{}. What is in volumes is not set back",
            more.unwrap_or_default()
        )
    })
}

/// Kubernetes does not support a kubelet that is newer than its API server.
pub fn workers_ahead(request: &Request<'_>, draft: &Draft<'_>) -> Option<String> {
    let wanted = versions(&draft.blueprint).remove(KUBERNETES).filter(|_| request.restores())?;
    let is_ahead = |case: &&Case<'_>| {
        let record =
            case.old.as_ref().filter(|_| case.outgoing().is_none()).map(|o| o.known.record);
        let running = record.and_then(|record| Version::parse(record.versions.get(KUBERNETES)?));
        running > Version::parse(&wanted)
    };
    let names = Vec::from_iter(draft.cases.iter().filter(is_ahead).map(Case::name)).join(" ");
    (!names.is_empty()).then(|| {
        format!(
            "some workers run a newer version than {wanted}, and are kept: afterwards upgrade \
             again, or set them back with `engine replace {names}`"
        )
    })
}
