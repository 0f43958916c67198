//! All that the checker knows beside the actions: how things stand before the run.

use std::collections::BTreeMap;

use poolwright_model::blueprint::role;
use poolwright_model::provider::Sighting;
use poolwright_model::state::Phase;
use poolwright_model::wit::bootstrap::{Datastore, EndpointKind};

use crate::case::Case;
use crate::draft::Draft;
use crate::request::Request;
use crate::{refound, upkeep};

pub struct Facts<'a> {
    pub(super) initialised: bool,
    /// The control planes start afresh, so none is a member and no node is in service.
    pub(super) refounds: bool,
    /// False under `--skip-bootstrap`, when no machine can be asked how it is.
    pub(super) contacts_machines: bool,
    pub(super) datastore: Datastore,
    /// The API's address is that of the one control plane.
    pub(super) direct_endpoint: bool,
    /// The document's pools.
    pub(super) pools: BTreeMap<&'a str, Pool<'a>>,
    pub(super) machines: BTreeMap<&'a str, Machine<'a>>,
}

pub(super) struct Pool<'a> {
    pub path: &'a str,
    pub max_unavailable: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    ControlPlane,
    Worker,
    /// A balancer, a database and the like.
    Outside,
}

/// A machine's name. What is said of an instance is said of the one that exists before the run.
pub(super) struct Machine<'a> {
    pub pool: &'a str,
    pub role: Role,
    /// The pool has a place for it, if only for the length of a roll.
    pub wanted: bool,
    pub stand_in: bool,
    pub in_service: bool,
    /// It has been set up to the end, so a step on it changes something that is in use.
    pub set_up: bool,
    pub running: bool,
    /// The site shows what has become of it, so it can be replaced.
    pub seen: bool,
    /// It is a control plane that the cluster counts on.
    pub member: bool,
    /// It is a control plane whose certificates have lapsed, with too many others for any to serve.
    pub locked_out: bool,
    /// It is a control plane that may have been part of the cluster.
    pub has_old_data: bool,
    pub data: Data,
    /// Why it goes, if it does.
    pub reason: &'a str,
}

/// What a machine holds that exists nowhere else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Data {
    None,
    OnlyCopy,
    /// The same, and an earlier run began to delete it.
    HalfDeleted,
    /// `--lose-data` names it, or a restore fills its successor.
    GivenUp,
}

impl<'a> Facts<'a> {
    pub fn new(request: &'a Request<'_>, draft: &'a Draft<'_>) -> Self {
        let pools = request.cluster.pools.iter().map(|(name, pool)| {
            let max_unavailable = pool.max_unavailable as usize;
            (name.as_str(), Pool { path: &pool.path, max_unavailable })
        });
        let locked_out = upkeep::is_locked_out(request, draft);
        let machines = draft.cases.iter().map(|case| {
            let locked_out = locked_out && case.has_lapsed(request);
            (case.name(), machine(request, draft, case, locked_out))
        });
        Self {
            initialised: request.initialised(),
            refounds: request.refounds(),
            contacts_machines: !request.options.skip_bootstrap,
            datastore: draft.blueprint.datastore,
            direct_endpoint: draft.facts.endpoint.kind == EndpointKind::Direct,
            pools: pools.collect(),
            machines: machines.collect(),
        }
    }

    /// How to end the trouble of a machine that is down.
    pub(super) fn remedy(&self, name: &str) -> String {
        match self.machines.get(name).is_some_and(|machine| machine.seen) {
            true => format!(
                "bring {name} back into service, or replace it with `engine replace --dead {name}`"
            ),
            false => format!(
                "bring back the host of {name}, which cannot be seen, or give that host up with `engine run --dead-host HOST`"
            ),
        }
    }

    /// Where a problem with the pool belongs in the document.
    pub(super) fn path_of(&self, pool: &str) -> &str {
        self.pools.get(pool).map_or("/pools", |pool| pool.path)
    }
}

fn machine<'a>(
    request: &Request<'_>,
    draft: &Draft<'_>,
    case: &'a Case<'_>,
    locked_out: bool,
) -> Machine<'a> {
    let is_restored = request.restores()
        && request.refounds()
        && refound::holds_datastore(&draft.blueprint, &case.machine().role);
    let (machine, known) = (case.machine(), case.old.as_ref().map(|old| &old.known));
    let role = match (machine.is_control_plane(), machine.is_node()) {
        (true, _) => Role::ControlPlane,
        (_, true) => Role::Worker,
        _ => Role::Outside,
    };
    Machine {
        pool: &machine.pool,
        role,
        wanted: case.new.is_some(),
        stand_in: machine.surge,
        in_service: !case.is_down(request),
        set_up: known.is_some_and(|known| known.record.phase() >= Phase::Ready),
        running: known.is_some_and(|known| known.is_alive() && !known.is_stopped()),
        seen: known.is_none_or(|known| known.unseen().is_none()),
        member: role == Role::ControlPlane
            && request.initialised()
            && known.is_some_and(|known| known.is_member()),
        locked_out,
        has_old_data: known.is_some_and(|known| refound::may_hold_old_data(known.record)),
        data: match holds_data(request, draft, case) {
            false => Data::None,
            true if is_restored || request.options.lose_data.contains(case.name()) => Data::GivenUp,
            true if known.is_some_and(|known| known.record.phase() > Phase::Ready) => {
                Data::HalfDeleted
            }
            true => Data::OnlyCopy,
        },
        reason: &case.reason,
    }
}

fn holds_data(request: &Request<'_>, draft: &Draft<'_>, case: &Case<'_>) -> bool {
    let Some(known) = case.old.as_ref().map(|old| &old.known) else { return false };
    // A flavour may drop a role together with its last pool.
    let stored = request.record().map(|record| &record.blueprint);
    let mut roles = (stored.into_iter().chain([&draft.blueprint]))
        .filter_map(|blueprint| role(blueprint, &known.record.machine.role));
    // Nobody has asked for these disks to go, and they have outlived their machine.
    let left_disks = matches!(known.sighting, Sighting::Broken { .. })
        && !known.record.machine.hardware.data_disks.is_empty();
    (left_disks || roles.any(|role| role.holds_data))
        && match known.record.phase() {
            Phase::Creating => false,
            // Also if it is gone: an empty successor would hide the loss.
            Phase::Ready => true,
            // An old or recovered record may call a machine half-made that has long been in use.
            phase if phase < Phase::Ready => known.exists() && request.initialised(),
            _ => known.exists(),
        }
}
