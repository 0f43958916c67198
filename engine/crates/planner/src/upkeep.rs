//! Work on machines that no edit asks for: reboots, moves, renewals and reconnections.

use poolwright_model::Problem;
use poolwright_model::blueprint::versions;
use poolwright_model::intent::Goal;
use poolwright_model::observation::Urgency;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::provider::Mobility;
use poolwright_model::state::Phase;
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::offers::Operation;
use poolwright_model::wit::steps::Moment;

use crate::case::{Case, Fate, Move, POWER, is_settled};
use crate::draft::Draft;
use crate::offers::{lacks, not_offered};
use crate::request::Request;

pub fn add(request: &Request<'_>, draft: &mut Draft<'_>) {
    let has_lapsed = draft.control_planes().any(|case| case.has_lapsed(request));
    let problems = match request.goal {
        Goal::Backup | Goal::Reboot { .. } | Goal::Evacuate { .. }
            if has_lapsed && is_locked_out(request, draft) =>
        {
            let problem = Problem::new("", "the control planes' certificates have lapsed");
            vec![problem.help("run `engine renew` first")]
        }
        Goal::Reboot { names, update_packages, .. } => {
            let named = draft.cases.iter_mut().filter(|case| names.contains(case.name()));
            named.filter_map(|case| reboot(request, case, *update_packages)).collect()
        }
        Goal::Evacuate { .. } => {
            draft.cases.iter_mut().filter_map(|c| relocate(request, c)).collect()
        }
        Goal::Backup if !draft.offers(Moment::Snapshot) => {
            vec![lacks(request, Operation::Backup)]
        }
        Goal::Renew if !draft.offers(Moment::Renew) => {
            vec![lacks(request, Operation::Renew)]
        }
        _ => Vec::new(),
    };
    draft.problems.extend(problems);
    if request.rejoins() {
        draft.cases.iter_mut().for_each(|case| rejoin(request, case));
    }
    if renews(request, draft) {
        renew(request, draft);
    }
    if !request.converges() {
        draft.problems.extend(draft.cases.iter().filter_map(|case| half_upgraded(request, case)));
    }
}

/// Returning it to service would make the rest of its upgrade look done.
fn half_upgraded(request: &Request<'_>, case: &Case<'_>) -> Option<Problem> {
    let record = case.kept()?.record;
    let behind = record.versions != versions(&request.record()?.blueprint);
    (record.machine.is_node() && is_settled(record) && record.disruption().is_some() && behind)
        .then(|| {
            Problem::new("", format!("an upgrade of {} was cut short", case.name()))
                .help("finish that first, with `engine run`")
        })
}

fn reboot(request: &Request<'_>, case: &mut Case<'_>, update_packages: bool) -> Option<Problem> {
    if case.kept().is_none() || request.begun.is_some_and(|b| b.rebooted.contains(case.name())) {
        return None;
    }
    if update_packages {
        if !case.has(Moment::UpdatePackages) {
            let problem = not_offered(request, &format!("update the packages of {}", case.name()));
            return Some(problem.help("leave out --update-packages"));
        }
        let difference = Difference::new("packages", "as installed", "updated", Impact::Reboot);
        case.work.differences.push(difference);
    }
    (case.work.reboot, case.work.update_packages) = (true, update_packages);
    case.ask("a reboot was asked for", Difference::new(POWER, "on", "off and on", Impact::Reboot));
    None
}

fn relocate(request: &Request<'_>, case: &mut Case<'_>) -> Option<Problem> {
    let known =
        case.old.as_ref().map(|old| old.known.clone()).filter(|_| case.outgoing().is_none())?;
    let (name, from) = (known.record.machine.name.as_str(), known.host());
    if request.evacuated() != Some(from) {
        finish_move(request, case);
        return None;
    }
    let Some(to) = case.new.as_ref().map(|new| new.host.clone()).filter(|_| case.kept().is_some())
    else {
        let (state, help) = match known.unseen() {
            Some(reason) => (format!("cannot be seen: {reason}"), known.if_unseen()),
            None => ("is not set up yet".to_owned(), "finish that with `engine run`".to_owned()),
        };
        return Some(Problem::new("", format!("{name} is on {from}, and {state}")).help(help));
    };
    let is_off = known.is_stopped() && !known.is_paused();
    let (impact, reason) = match request.survey.mobility(known.record, &to) {
        Mobility::Live => (Impact::Live, format!("it migrates to {to}")),
        Mobility::WhileOff(_) if is_off => (Impact::Live, format!("it migrates to {to}")),
        Mobility::WhileOff(why) => (Impact::Reboot, format!("it moves to {to} while off: {why}")),
        Mobility::None(why) => {
            let has_data = !known.record.machine.hardware.data_disks.is_empty();
            if has_data && !request.options.lose_data.contains(name) {
                let message = format!("{name} has data disks, and cannot move to {to}: {why}");
                return Some(Problem::new("", message).help(format!(
                    "mend that, or move it by hand; or add `--lose-data {name}` to build it anew"
                )));
            }
            (Impact::Replace, format!("it cannot move to {to}: {why}"))
        }
    };
    case.ask(&reason, Difference::new("host", from, &to, impact));
    case.work.migration = Some(Move { to, while_off: impact > Impact::Live });
    case.compare_node();
    None
}

/// An earlier run moved it, and may have left settings or labels behind.
fn finish_move(request: &Request<'_>, case: &mut Case<'_>) {
    let Some(record) = case.kept().map(|known| known.record) else { return };
    if !request.has_begun_on(case.name()) || case.is_arriving() {
        return;
    }
    let mut drift = request.survey.differences(record, &record.machine).unwrap_or_default();
    drift.retain(|difference| difference.impact == Impact::Live);
    case.work.provider = case.work.provider.or((!drift.is_empty()).then_some(Impact::Live));
    case.work.differences.extend(drift);
    case.compare_node();
}

fn rejoin(request: &Request<'_>, case: &mut Case<'_>) {
    let known =
        case.old.as_ref().map(|old| old.known.clone()).filter(|_| case.outgoing().is_none());
    let Some(known) = known.filter(|known| known.record.machine.is_node()) else { return };
    let (record, machine) = (known.record, &known.record.machine);
    if machine.is_control_plane() {
        if request.refounds() && record.reset.is_some() && case.fate == Fate::Keep {
            let difference = Difference::new("datastore", "as it is", "wiped", Impact::Restart);
            case.ask("it starts afresh", difference);
        }
        return;
    }
    let runs = known.is_alive() || case.kept().is_some();
    if !runs || !(Phase::Joining..Phase::Leaving).contains(&record.phase()) {
        return;
    }
    case.work.reconnect = true;
    let namesake = request.backup.and_then(|backup| backup.machines.get(&machine.name));
    case.work.has_namesake = request.refounds()
        && namesake.is_some_and(|namesake| namesake.machine.instance != machine.instance);
    let (reason, impact) = match case.work.has_namesake {
        true => ("the backup knows an earlier machine by its name", Impact::Reboot),
        false => ("it connects to the new control plane", Impact::Restart),
    };
    case.ask(reason, Difference::new("connection to the API", "old", "new", impact));
}

fn renews(request: &Request<'_>, draft: &mut Draft<'_>) -> bool {
    if !request.converges() || request.options.skip_bootstrap || request.refounds() {
        return *request.goal == Goal::Renew;
    }
    let staying =
        || draft.control_planes().filter(|case| case.old.is_some() && case.outgoing().is_none());
    let urgency = staying().map(|case| request.observation.urgency(case.name())).max();
    let owed = draft.cases.iter().any(|case| case.kept().is_some_and(|k| k.record.renewal_owed));
    if urgency <= Some(Urgency::None) && !owed {
        return false;
    }
    // No edit asks for it, so it waits where it would have the whole run refused.
    let size = draft.control_planes().filter(|case| case.new.is_some()).count();
    let stays_down = |case: &&Case<'_>| {
        let is_unfinished = case.kept().is_some_and(|known| known.record.phase() < Phase::Ready);
        let is_mended = is_unfinished || case.impact().is_some();
        case.is_left_alone() || (case.is_down(request) && !is_mended)
    };
    let obstacle = match staying().find(stays_down) {
        _ if !draft.offers(Moment::Renew) => "the flavour cannot renew them".to_owned(),
        _ if urgency == Some(Urgency::Lapsed) => return true,
        Some(case) if size > 1 => {
            format!("{} is down; a run renews them once it is back", case.name())
        }
        _ if size == 2 && draft.blueprint.datastore == Datastore::Voting => {
            "neither of two control planes can restart; grow to three".to_owned()
        }
        _ => return true,
    };
    draft.warnings.push(format!("certificates are due for renewal, but {obstacle}"));
    false
}

/// Workers are not asked for their certificates, so they follow the control planes.
fn renew(request: &Request<'_>, draft: &mut Draft<'_>) {
    let (observation, asked) = (request.observation, *request.goal == Goal::Renew);
    let urgencies = draft.control_planes().filter(|case| case.kept().is_some());
    let urgency = urgencies.map(|case| observation.urgency(case.name())).max();
    for case in draft.cases.iter_mut().filter(|case| case.has(Moment::Renew)) {
        let Some(record) = case.kept().map(|known| known.record).filter(|r| is_settled(r)) else {
            continue;
        };
        let control_plane = record.machine.is_control_plane();
        let due = match control_plane {
            true => observation.urgency(case.name()) > Urgency::None,
            false => urgency > Some(Urgency::None),
        };
        if !(asked || due || record.renewal_owed) {
            continue;
        }
        draft.owed_renewals.push(case.name().to_owned());
        // One that is down for another reason would only fail the run. It stays owed.
        let may_have_lapsed = asked || urgency == Some(Urgency::Lapsed);
        let stays_down =
            observation.is_down(case.name()) && !case.kept().is_some_and(|k| k.is_stopped());
        if !control_plane && !may_have_lapsed && stays_down {
            continue;
        }
        let expiry = observation.certificates.get(case.name());
        let from = expiry.map(|expiry| expiry.at.strftime("valid until %F %R UTC").to_string());
        let from = from.as_deref().unwrap_or("as issued");
        let reason = match expiry.map(|expiry| expiry.urgency) {
            Some(Urgency::Lapsed) => "its certificates have lapsed",
            _ if asked => "a renewal was asked for",
            _ => "the cluster's certificates are due for renewal",
        };
        case.work.renew = true;
        case.ask(reason, Difference::new("certificates", from, "renewed", Impact::Restart));
    }
}

/// Whether so many control planes have lapsed that the rest cannot serve. Renewing those then
/// costs nothing, and no health check could pass before it.
pub fn is_locked_out(request: &Request<'_>, draft: &Draft<'_>) -> bool {
    let olds = draft.control_planes().filter_map(|case| Some(&case.old.as_ref()?.known));
    let members: Vec<_> = olds.filter(|known| known.is_member()).collect();
    let valid = members.iter().filter(|known| {
        let urgency = request.observation.urgency(&known.record.machine.name);
        urgency != Urgency::Lapsed && !known.is_lost() && known.unseen().is_none()
    });
    let voting = draft.blueprint.datastore == Datastore::Voting;
    valid.count() <= if voting { members.len() / 2 } else { 0 }
}
