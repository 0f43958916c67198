//! Holds a run to the endpoints and operations that its flavour says it has.

use poolwright_model::Problem;
use poolwright_model::blueprint::{extra, texts};
use poolwright_model::intent::Goal;
use poolwright_model::wit::bootstrap::{Blueprint, EndpointKind};
use poolwright_model::wit::offers::{Operation, Served};
use serde::Serialize;
use serde_json::{Value, json};

use crate::draft::Draft;
use crate::request::Request;

const OTHER_ENDPOINT: &str = "use one control plane and no `endpoint`, serve an `endpoint.address` \
                              yourself, or add an extension that serves this one";

/// None if the flavour does not say. Words that this engine does not know are passed over.
fn declares(blueprint: &Blueprint, key: &str, wanted: impl Serialize) -> Option<bool> {
    extra::<Vec<Value>>(&blueprint.extra, key).map(|listed| listed.contains(&json!(wanted)))
}

pub fn unserved(flavour: &str, blueprint: &Blueprint, kind: &EndpointKind) -> Option<Problem> {
    let (wanted, key) = match kind {
        EndpointKind::Vip => (Served::Vip, "vip"),
        EndpointKind::Balancer(_) => (Served::Balancer, "balancer"),
        EndpointKind::Direct | EndpointKind::External => return None,
    };
    let message = format!("the flavour `{flavour}` does not serve a `{key}`");
    (declares(blueprint, "endpoints", wanted) == Some(false))
        .then(|| Problem::new(format!("/endpoint/{key}"), message).help(OTHER_ENDPOINT))
}

/// A flavour from before the declaration may well serve a VIP, but not without naming its address.
/// Returns a warning, or the refusal of a cluster that could never come up.
pub fn doubted_vip(request: &Request<'_>, draft: &Draft<'_>) -> Result<Option<String>, Problem> {
    let (endpoint, name) = (&draft.facts.endpoint, request.plugins.chain.name());
    if endpoint.kind != EndpointKind::Vip
        || declares(&draft.blueprint, "endpoints", Served::Vip).is_some()
    {
        return Ok(None);
    }
    let recipes = || draft.control_planes().filter_map(|case| Some(&case.new.as_ref()?.recipe));
    let units = recipes().flat_map(|recipe| &recipe.units).chain(&draft.cluster_units);
    let steps = units.flat_map(|hashed| &hashed.unit.steps);
    let is_named = (steps.flat_map(|step| texts(&step.action)))
        .chain(recipes().flat_map(|recipe| &recipe.boot_data))
        .any(|text| text.to_string().contains(&endpoint.host));
    if is_named || request.initialised() || request.options.skip_bootstrap {
        return Ok(Some(format!("the flavour `{name}` does not say whether it serves a `vip`")));
    }
    let message =
        format!("the flavour `{name}` does not serve a `vip`: no control plane is told of it");
    Err(Problem::new("/endpoint/vip", message).help(OTHER_ENDPOINT))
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

/// Worded alike whether the declaration or the units are missing, so that the user reads it once.
pub fn lacks(request: &Request<'_>, operation: Operation) -> Problem {
    let words = match operation {
        Operation::Backup => "take a snapshot of this cluster's datastore",
        Operation::Restore => "restore this cluster's datastore",
        Operation::Renew => "renew certificates",
        Operation::UpdatePackages => "update packages",
        Operation::Upgrade => "upgrade a cluster",
    };
    not_offered(request, words)
}

/// The refusal of an operation that the flavour has no units for.
pub fn not_offered(request: &Request<'_>, operation: &str) -> Problem {
    let name = request.plugins.chain.name();
    Problem::new("/flavour", format!("the flavour `{name}` cannot {operation}"))
        .help("nothing was changed; the flavour's documentation says what to do in its place")
}
