//! Which endpoints a cluster may have, and how one is added to a running cluster.

use poolwright_model::Problem;
use poolwright_model::blueprint::{extra, texts};
use poolwright_model::wit::bootstrap::EndpointKind;
use poolwright_model::wit::offers::Served;
use serde::Deserialize;

use crate::draft::Draft;
use crate::offers::{OTHER_ENDPOINT, declares, not_offered};
use crate::refusal::BUILT_ON_IT;
use crate::request::Request;

/// A blueprint's `extra`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Extra {
    endpoint_can_be_added: bool,
    endpoint_help: Option<String>,
}

/// A public address is of no use unless the API's certificate has it.
pub fn uncertified(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    let is_certified = extra(&draft.blueprint.extra, "certifies-public-endpoint") == Some(true);
    (request.cluster.public_endpoint.is_some() && !is_certified)
        .then(|| not_offered(request, "serve `endpoint.public`"))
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

/// Whether some nodes use another endpoint than the document's, or may.
pub fn is_unsettled(request: &Request<'_>, draft: &Draft<'_>) -> bool {
    let record = request.record().filter(|_| request.initialised());
    record.is_some_and(|record| record.endpoint_unsettled || changes(request, draft))
}

fn changes(request: &Request<'_>, draft: &Draft<'_>) -> bool {
    request.record().is_some_and(|r| r.endpoint.to_string() != draft.facts.endpoint.to_string())
}

/// Until every node uses it, the new endpoint can still be corrected or taken back.
pub fn refusal(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    let record = request.record().filter(|_| is_unsettled(request, draft))?;
    let refuse = |message: String, help: &str| Some(Problem::new("/endpoint", message).help(help));
    let (from, to) = (&record.endpoint, &draft.facts.endpoint);
    let extra: Extra = serde_json::from_str(&draft.blueprint.extra).unwrap_or_default();

    if changes(request, draft) {
        let is_added = from.kind == EndpointKind::Direct && to.kind != EndpointKind::Direct;
        if !(record.endpoint_unsettled || (is_added && extra.endpoint_can_be_added)) {
            let help = extra.endpoint_help.as_deref().filter(|_| is_added);
            return refuse(
                format!("the endpoint cannot change from `{from}` to `{to}`"),
                help.unwrap_or(BUILT_ON_IT),
            );
        }
        let mut kept = draft.cases.iter().filter_map(|case| case.kept());
        if let Some(known) = kept.find(|known| known.record.has_own_set_up()) {
            return refuse(
                format!(
                    "{} was adopted, and keeps the endpoint `{from}`",
                    known.record.machine.name
                ),
                "replace the adopted machines first; `engine backup` and `engine restore` make a \
                 lone control plane an ordinary one",
            );
        }
        if !request.converges() || request.options.skip_bootstrap {
            return refuse(
                format!("the endpoint would change from `{from}` to `{to}`"),
                "set it back for this command, or apply it first with a plain `engine run`",
            );
        }
    }
    // A node that joins needs an endpoint that works, and a control plane's own address does.
    let mut nodes = draft.cases.iter().filter(|case| case.machine().is_node());
    let other_work = match nodes.find(|case| case.is_arriving()) {
        _ if to.kind == EndpointKind::Direct => return None,
        Some(case) => format!("{} cannot join", case.name()),
        None if request.converges() && draft.upgrade_pending(request) => {
            "an upgrade cannot begin".to_owned()
        }
        None => return None,
    };
    refuse(
        format!("{other_work} until every node uses the new endpoint"),
        "add the endpoint in a run of its own, before or after that change",
    )
}
