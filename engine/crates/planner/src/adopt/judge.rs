//! Holds the document to what the site and the machines say, and names the values to write.

use std::collections::BTreeSet;

use poolwright_model::Problem;
use poolwright_model::blueprint::{extra, versions};
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::provider::Sighting;
use poolwright_model::state::{MachineRecord, State};
use poolwright_model::text::printable;
use poolwright_model::version::Version;
use poolwright_model::wit::bootstrap::{Datastore, Lifetime, SecretSource};
use serde_json::json;

use super::{Inspection, is_unfinished};
use crate::offers::not_offered;
use crate::probes::Asker;
use crate::refusal::Refusal;
use crate::request::Request;

fn path_of(request: &Request<'_>, record: &MachineRecord) -> String {
    request.cluster.pools.get(&record.machine.pool).map(|it| it.path.clone()).unwrap_or_default()
}

/// What the next run would otherwise change on a machine that is being adopted.
pub fn hardware(request: &Request<'_>, state: &State) -> Vec<Problem> {
    let mut problems = Vec::new();
    for record in state.machines.values() {
        let (name, path) = (&record.machine.name, path_of(request, record));
        match request.survey.sighting(record) {
            Sighting::Present { running: true, .. } => {}
            _ => problems.push(
                Problem::new(&path, format!("{name} is not seen running"))
                    .help("every machine is inspected, so start it first"),
            ),
        }
        if !is_unfinished(record) {
            continue;
        }
        let differences = request.survey.differences(record, &record.machine);
        let differences = differences.map_err(|problem| problems.push(problem)).unwrap_or_default();
        for Difference { field, from, to, .. } in
            differences.into_iter().filter(|it| it.impact > Impact::NewMachinesOnly)
        {
            let message = format!("`{field}` of {name} is {from}, and the file says {to}");
            problems.push(Problem::new(&path, message).help(format!(
                "write {from}, and edit it after the adoption; machines that differ go into pools of their own"
            )));
        }
    }
    problems
}

/// Whether each machine is the VM and the Node that it is taken for, and no member is left out.
pub fn identities(request: &Request<'_>, state: &State, inspection: &Inspection) -> Vec<Problem> {
    let mut problems = Vec::new();
    let Some(nodes) = request.observation.nodes.known() else { return problems };
    for (name, sighted) in &inspection.machines {
        let Some(record) = state.machines.get(name) else { continue };
        let (path, nic) = (path_of(request, record), record.nic(0));
        let id = record.footprint.id.as_deref().unwrap_or_default();
        let at = record.access_address().map(|it| it.to_string()).unwrap_or_default();
        let node = nodes.iter().find(|(_, node)| node.boot_id == sighted.boot_id);
        // A later `replace` deletes the VM, so it must be the one that answered.
        let (message, help) = if record.machine.adopted
            && !nic.mac.is_some_and(|mac| sighted.macs.contains(&mac))
        {
            let message = format!("the machine at {at} is not {id}: it lacks that one's MAC");
            (message, "check `adopt` and `addresses`: the Nth of each is machine N".to_owned())
        } else if !record.machine.is_node() {
            continue;
        } else {
            match node.map(|(node, _)| printable(node)) {
                Some(node) if node == *name => continue,
                Some(node) => (
                    format!("{id} is the Node `{node}`, and the file calls it `{name}`"),
                    format!(
                        "write `{node}` as name {} under `machine-name`",
                        record.machine.ordinal
                    ),
                ),
                None => (
                    format!(
                        "{id}, at {at}, is no Node of the cluster that {} is in",
                        inspection.source
                    ),
                    "take it out of `adopt`; or, if it is one, get its kubelet running".to_owned(),
                ),
            }
        };
        problems.push(Problem::new(path, message).help(help));
    }
    let Some(members) = request.observation.members.known().filter(|_| problems.is_empty()) else {
        return problems;
    };
    let listed = state.machines.values().filter(|record| record.machine.is_control_plane());
    let listed = BTreeSet::from_iter(listed.map(|record| record.machine.name.clone()));
    problems.extend(members.difference(&listed).map(|member| {
        let message = format!("etcd has a member `{}` that is not listed", printable(member));
        Problem::new("/pools", message).help(
            "add it to `adopt` in a pool of control planes; or, if it is gone, remove the member",
        )
    }));
    problems.extend(listed.difference(members).map(|name| {
        Problem::new("/pools", format!("{name} is no voting member of etcd"))
            .help("move it to a pool of workers, or mend it")
    }));
    problems
}

/// The control planes say what the cluster runs. A worker may be behind.
pub fn running_versions(request: &Request<'_>, state: &State) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (component, wanted) in &versions(&state.cluster.blueprint) {
        for (name, _) in state.machines.iter().filter(|(_, it)| it.machine.is_control_plane()) {
            let running = request.observation.version(name, component);
            let Some(running) = running.filter(|it| Version::parse(it) != Version::parse(wanted))
            else {
                continue;
            };
            let key = if *wanted == request.cluster.version { "version" } else { "settings" };
            let message = format!("a control plane runs {component} {running}, and not {wanted}");
            problems.push(Problem::new(format!("/flavour/{key}"), message).help(format!(
                "write {running}; if the control planes differ, finish their upgrade first"
            )));
        }
    }
    problems
}

/// The flavour's verdict on what its `inspect` units printed, with its warnings.
pub fn settings(
    request: &Request<'_>,
    state: &State,
    inspection: &Inspection,
    problems: &mut Vec<Problem>,
) -> Result<BTreeSet<String>, Refusal> {
    let provider = &request.survey.inventory().provider;
    let asker = Asker::new(state, &request.plugins.chain, provider, request.grants);
    let mut warnings = BTreeSet::new();
    // A simulated machine prints nothing, and has nothing to be judged by.
    for (name, sighted) in inspection.machines.iter().filter(|(_, it)| !it.answers.is_empty()) {
        let Some(record) = state.machines.get(name) else { continue };
        match asker.recipe(record, json!({ "inspection": sighted.answers })) {
            Ok(recipe) => {
                warnings
                    .extend(extra::<Vec<String>>(&recipe.extra, "warnings").unwrap_or_default());
            }
            Err(Refusal::Problems(mut found)) => {
                // Machines of a pool mostly differ from the file in the same way.
                found.retain(|problem| !problems.contains(problem));
                problems.extend(found);
            }
            Err(refusal) => return Err(refusal),
        }
        if *name == inspection.source && problems.is_empty() {
            problems.extend(unlearnt(request, state, inspection));
        }
    }
    Ok(warnings)
}

/// A secret that was made anew would be one that the cluster does not know.
fn unlearnt(request: &Request<'_>, state: &State, inspection: &Inspection) -> Option<Problem> {
    let mut secrets = state.cluster.blueprint.secrets.iter().filter(|secret| {
        secret.lifetime == Lifetime::Cluster
            && !matches!(secret.source, SecretSource::Captured | SecretSource::Supplied(_))
    });
    let is_learnt = |name: &str| {
        inspection.learnt.contains(name) || inspection.learnt.contains(&format!("{name}.key"))
    };
    let secret = secrets.find(|secret| !is_learnt(&secret.name))?;
    let what = format!("read the secret `{}` from this cluster", secret.name);
    Some(not_offered(request, &what))
}

/// Nodes that no pool lists.
pub fn foreign_nodes(request: &Request<'_>, state: &State) -> Option<String> {
    let nodes = request.observation.nodes.known()?.keys();
    let foreign = Vec::from_iter(
        nodes.filter(|it| !state.machines.contains_key(*it)).map(|it| printable(it)),
    );
    let risk = match state.cluster.blueprint.datastore {
        Datastore::External => "; if one is a control plane, list it",
        Datastore::Voting | Datastore::Single => "",
    };
    (!foreign.is_empty()).then(|| {
        format!(
            "these Nodes are not listed, and stay yours to upgrade: {}{risk}",
            foreign.join(", ")
        )
    })
}
