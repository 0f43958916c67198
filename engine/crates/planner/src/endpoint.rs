//! Gives an endpoint to a running cluster that has none, and follows its public address.

use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::blueprint::extra;
use poolwright_model::wit::bootstrap::EndpointKind;
use serde::Deserialize;

use crate::draft::Draft;
use crate::offers::not_offered;
use crate::refusal::BUILT_ON_IT;
use crate::request::Request;

/// A blueprint's `extra`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Extra {
    endpoint_can_be_added: bool,
    endpoint_help: Option<String>,
}

/// The endpoint's public address as the run begins, and how often that has changed.
pub fn public(request: &Request<'_>) -> (Option<IpAddr>, u32) {
    let now = request.survey.public_endpoint();
    let changes = request.record().map_or(0, |record| {
        let has_changed = record.public_endpoint.is_some_and(|before| Some(before) != now);
        record.public_endpoint_changes.wrapping_add(has_changed.into())
    });
    (now, changes)
}

/// A public address is of no use unless the API's certificate has it.
pub fn uncertified(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    let is_certified = extra(&draft.blueprint.extra, "certifies-public-endpoint") == Some(true);
    (request.cluster.public_endpoint.is_some() && !is_certified)
        .then(|| not_offered(request, "serve `endpoint.public`"))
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
