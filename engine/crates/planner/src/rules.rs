//! Requests for which there can be no plan.

use poolwright_model::cluster::Endpoint;
use poolwright_model::intent::Goal;
use poolwright_model::plan::Impact;
use poolwright_model::state::{ClusterRecord, Phase};
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::offers::Operation;
use poolwright_model::{Labels, Problem};

use crate::case::{Case, Fate};
use crate::draft::Draft;
use crate::offers::{declares, lacks};
use crate::refound::{RESTORE, all_control_planes_gone};
use crate::refusal::BUILT_ON_IT;
use crate::request::Request;
use crate::roster::Known;
use crate::{endpoint, refound};

pub fn broken_by(request: &Request<'_>, draft: &Draft<'_>) -> Vec<Problem> {
    let mut problems =
        Vec::from_iter(draft.cases.iter().filter_map(|case| machine_rule(request, case)));
    let Some(record) = request.record() else { return problems };
    problems.extend(fixed_values(request, draft, record));
    problems.extend(endpoint::refusal(request, draft));
    if request.initialised() && request.goal.builds() && !request.restores() {
        problems.extend(crate::versions::refused_steps(request, draft));
    }
    if request.refounds() {
        problems.extend(refound::refusals(request, draft));
    } else if request.initialised() && !request.options.skip_bootstrap {
        problems.extend(control_plane(request, draft));
    }
    problems
}

/// Refuses a run whose operation the flavour leaves out of those that it declares.
pub fn undeclared_operation(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    let wanted = match request.goal {
        Goal::Backup => Operation::Backup,
        Goal::Restore { .. } => Operation::Restore,
        Goal::Renew => Operation::Renew,
        Goal::Reboot { update_packages: true, .. } => Operation::UpdatePackages,
        goal if goal.builds() && draft.upgrade_pending(request) => Operation::Upgrade,
        _ => return None,
    };
    (declares(&draft.blueprint, "operations", wanted) == Some(false))
        .then(|| lacks(request, wanted))
}

fn machine_rule(request: &Request<'_>, case: &Case<'_>) -> Option<Problem> {
    let known = &case.old.as_ref()?.known;
    let (record, name) = (known.record, case.name());
    let pool = request.cluster.pools.get(&record.machine.pool);
    let path = pool.map_or("/pools", |pool| &pool.path);
    let refuse = |message: String, help: &str| Some(Problem::new(path, message).help(help));
    let goes = case.outgoing().is_some();

    if let Some(pool) = pool.filter(|pool| pool.role != record.machine.role) {
        let message =
            format!("pool `{}` has machines of the role `{}`", pool.name, record.machine.role);
        return refuse(message, "add a pool with the new role, and empty this one");
    }
    if let Some(reason) = known.unseen().filter(|_| goes) {
        return refuse(
            format!("{name} would be deleted, but it cannot be seen: {reason}"),
            &format!("what is unseen may still be running: {}", known.if_unseen()),
        );
    }
    let protected = record.machine.protect && pool.is_none_or(|pool| pool.protect);
    if goes
        && protected
        && known.exists()
        && !known.abandoned
        && (Phase::Created..Phase::Leaving).contains(&record.phase())
    {
        let message = format!("{name} would be deleted, and its pool has `protect: true`");
        return refuse(message, "set `protect: false` on the pool to allow it");
    }
    if let Some(Endpoint::Address { host, .. }) = &request.cluster.endpoint
        && goes
        && known.is_alive()
        && record.nic(0).address.is_some_and(|address| host.parse() == Ok(address))
    {
        return refuse(
            format!("{name} would be deleted, and its address is the cluster's endpoint"),
            "keep it; or give it another address and serve this one from a balancer, then run \
             `engine release` and `engine adopt`",
        );
    }
    let in_service = record.phase() >= Phase::Joining;
    if request.options.skip_bootstrap && in_service && (goes || case.impact() > Some(Impact::Live))
    {
        let message = format!("{name} is in the cluster, and has to be drained for this change");
        return refuse(message, "run without --skip-bootstrap");
    }
    None
}

/// Values that a running cluster is built on.
pub fn fixed_values(
    request: &Request<'_>,
    draft: &Draft<'_>,
    record: &ClusterRecord,
) -> Vec<Problem> {
    fn list<T: ToString>(items: &[T]) -> String {
        items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
    let (old, new) = (&record.spec, request.cluster);
    let records = || request.state.iter().flat_map(|state| state.machines.values());
    let mut values = Vec::new();
    if records().any(|record| record.phase() > Phase::Creating) {
        let flavour = request.plugins.chain.name().to_owned();
        values.push(("/flavour/use", "the flavour".to_owned(), record.flavour.clone(), flavour));
        values.push((
            "/ssh/user",
            "the SSH user".into(),
            old.ssh.user.clone(),
            new.ssh.user.clone(),
        ));
    }
    if request.initialised() {
        let datastore = |datastore: Datastore| format!("{datastore:?}").to_lowercase();
        values.extend([
            ("/pod-ranges", "the pod range".into(), list(&old.pod_ranges), list(&new.pod_ranges)),
            (
                "/service-ranges",
                "the service range".into(),
                list(&old.service_ranges),
                list(&new.service_ranges),
            ),
            (
                "/flavour/settings",
                "the datastore".into(),
                datastore(record.blueprint.datastore),
                datastore(draft.blueprint.datastore),
            ),
        ]);
        let now: Labels = draft.blueprint.fixed.iter().cloned().collect();
        // A later build of the flavour may have learnt to change a value.
        let is_rebuilt = record.flavour_digest.as_deref()
            != Some(request.plugins.chain.flavour.digest())
            || record.extension_digests != request.plugins.chain.extension_digests();
        for (key, from) in
            record.blueprint.fixed.iter().filter(|(key, _)| !is_rebuilt || now.contains_key(key))
        {
            let to = now.get(key).cloned().unwrap_or_default();
            values.push(("/flavour/settings", format!("`{key}`"), from.clone(), to));
        }
    }
    let changed = values.into_iter().filter(|(_, _, from, to)| from != to);
    changed
        .map(|(path, what, from, to)| {
            Problem::new(path, format!("{what} cannot change from `{from}` to `{to}`"))
                .help(BUILT_ON_IT)
        })
        .collect()
}

/// A control plane from which no plan can start. What a plan does to it is for the checker to judge.
fn control_plane(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    let refuse = |message: String, help: &str| Some(Problem::new("/pools", message).help(help));
    let cases: Vec<_> = draft.control_planes().collect();
    let olds = || cases.iter().filter_map(|case| Some(&case.old.as_ref()?.known));
    let members = olds().filter(|known| known.is_member()).count();
    let left = olds().filter(|known| known.is_member() && !known.is_lost()).count();
    let datastore = draft.blueprint.datastore;
    let voting = datastore == Datastore::Voting;

    let unasked = |known: &&Known<'_>| {
        known.record.machine.was_recovered() && !known.is_member() && !known.is_lost()
    };
    let too_few = left == 0 || (voting && left <= members / 2);
    if let Some(known) = olds().find(unasked).filter(|_| too_few)
        && request.observation.nodes.known().is_none()
    {
        let name = &known.record.machine.name;
        return refuse(
            format!("{name} was recovered, and the cluster cannot be asked whether it is a member"),
            "start the control planes on the site and make them reachable; if they never answer, \
             set the cluster back with `engine restore FILE`",
        );
    }
    if left == 0 {
        return Some(all_control_planes_gone());
    }
    if voting && left <= members / 2 {
        let message =
            format!("only {left} of {members} control planes are left, which is no quorum");
        let unseen = "if they were lost, set the cluster back with `engine restore FILE`; if \
                      this state is older than the cluster, start the rest and make them \
                      reachable, so that a plan can ask them";
        let could_answer = request.observation.nodes.known().is_none();
        return refuse(message, if could_answer { unseen } else { RESTORE });
    }

    let changes_members = |case: &Case<'_>| case.is_arriving() || case.fate != Fate::Keep;
    let may_upgrade = request.converges() || matches!(request.goal, Goal::Replace { .. });
    if may_upgrade
        && draft.upgrade_pending(request)
        && cases.iter().any(|case| changes_members(case))
    {
        return refuse(
            "an upgrade cannot begin while control planes are missing, joining or leaving".into(),
            "set the version back, run, and then upgrade",
        );
    }
    None
}
