//! Shows each guard what the run would do, whatever its intent.

use std::collections::HashSet;
use std::sync::Arc;

use poolwright_model::addon::Addon;
use poolwright_model::intent::{Goal, Intent};
use poolwright_model::machine::Machine;
use poolwright_model::mark::Owner;
use poolwright_model::plan::{Action, GuardFinding, Impact, Operation, PluginStamp, Summary, Verb};
use poolwright_model::plugin::Guard;
use poolwright_model::provider::{Dimensions, Sighting, Survey};
use poolwright_model::state::{ClusterRecord, State};
use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::facts::{
    AddonChange, Cost, Difference, MachineFacts, PluginDigest, Previous, RunFacts,
};
use poolwright_model::wit::guarding::{Change, PlannedMachine, Review, Severity};
use serde_json::{Value, json};

use crate::case::Case;
use crate::draft::Draft;
use crate::refusal::Refusal;
use crate::request::{Circumstances, Request};
use crate::summary::{final_host, verdict};

const MOST_FINDINGS: usize = 50_000;

/// Each with its settings.
pub type Guards = Vec<(Arc<dyn Guard>, Value)>;

pub fn review(
    request: &Request<'_>,
    draft: &Draft<'_>,
    summary: &Summary,
    actions: &[Action],
) -> Result<Vec<GuardFinding>, Refusal> {
    if request.plugins.guards.is_empty() {
        return Ok(Vec::new());
    }
    let subjects = |of: fn(&Operation) -> bool| -> HashSet<&str> {
        actions
            .iter()
            .filter(|action| of(&action.operation))
            .map(|action| &*action.subject)
            .collect()
    };
    let drained = subjects(|it| matches!(it, Operation::Disrupt { drain: Some(_), .. }));
    let stopped =
        subjects(|it| matches!(it, Operation::Stop | Operation::Reset(_) | Operation::Delete));
    let machine = |case: &Case<'_>| {
        let verb = verdict(request, case).map(|(verb, _)| verb);
        let impact = match verb {
            Some(Verb::Update) => case.impact().or(Some(Impact::Live)),
            Some(Verb::Replace) => Some(Impact::Replace),
            _ => None,
        };
        let exists = case.old.as_ref().is_some_and(|old| old.known.exists());
        let drained = exists && drained.contains(case.name());
        let differences = case.work.differences.iter().map(|it| Difference {
            field: it.field.clone(),
            from: it.from.clone(),
            to: it.to.clone(),
            impact: cost(it.impact),
        });
        let facts = MachineFacts {
            impact: impact.map(cost),
            differences: differences.collect(),
            drained,
            interrupted: drained
                || (exists && (impact > Some(Impact::Live) || stopped.contains(case.name()))),
        };
        planned(request.survey, case.machine(), verb, final_host(case), &facts)
    };
    let review = Review {
        cluster: request.cluster.name.clone(),
        settings: String::new(),
        flavour: request.plugins.chain.name().to_owned(),
        version: request.cluster.version.clone(),
        document: request.document.to_string(),
        inventory: draft.inventory.clone(),
        machines: draft.cases.iter().map(machine).collect(),
        extra: extra(
            request.owner,
            request.record(),
            &request.intent(),
            summary,
            request.circumstances,
        ),
    };
    ask(&request.plugins.guards, review)
}

/// Of a `destroy` or a `release`. `inventory` is the part of the survey's that plugins may see.
pub fn review_ending(
    guards: &Guards,
    state: &State,
    survey: &dyn Survey,
    inventory: Inventory,
    intent: &Intent,
    summary: &Summary,
    circumstances: &Circumstances,
) -> Result<Vec<GuardFinding>, Refusal> {
    let verb = if intent.goal == Goal::Destroy { Verb::Delete } else { Verb::Update };
    let machines = state.machines.values().map(|record| {
        let sighting = survey.sighting(record);
        let interrupted = verb == Verb::Delete && sighting != Sighting::Absent;
        let facts = MachineFacts { interrupted, ..Default::default() };
        let host = match sighting {
            Sighting::Present { host, .. } | Sighting::Broken { host, .. } => host,
            _ => record.machine.host.clone(),
        };
        planned(survey, &record.machine, Some(verb), &host, &facts)
    });
    let record = &state.cluster;
    let review = Review {
        cluster: record.owner.cluster.clone(),
        settings: String::new(),
        flavour: record.flavour.clone(),
        version: record.spec.version.clone(),
        document: record.document.to_string(),
        inventory,
        machines: machines.collect(),
        extra: extra(&record.owner, Some(record), intent, summary, circumstances),
    };
    ask(guards, review)
}

fn extra(
    owner: &Owner,
    record: Option<&ClusterRecord>,
    intent: &Intent,
    summary: &Summary,
    circumstances: &Circumstances,
) -> String {
    let plugins =
        summary.plugins.iter().cloned().map(|PluginStamp { world, name, version, sha256 }| {
            PluginDigest { world: world.to_string(), name, version, sha256 }
        });
    let addons = summary.changes.iter().filter_map(|change| {
        let subject = change.subject.name();
        Some(AddonChange {
            name: subject.strip_prefix(&Addon::subject(""))?.to_owned(),
            action: change.action.name().to_owned(),
            reason: change.reason.clone(),
            objects: json!(summary.objects.get(subject).map_or(&[][..], Vec::as_slice)),
        })
    });
    let facts = RunFacts {
        time: Some(circumstances.time.clone()),
        intent: json!(intent),
        tenant: owner.tenant.clone(),
        requester: circumstances.requester.clone(),
        previous: record.map(|record| Previous {
            document: record.document.clone(),
            version: record.spec.version.clone(),
        }),
        plugins: plugins.collect(),
        addons: addons.collect(),
    };
    json!(facts).to_string()
}

fn cost(impact: Impact) -> Cost {
    match impact {
        Impact::NewMachinesOnly => Cost::NewMachinesOnly,
        Impact::Live => Cost::Live,
        Impact::Restart => Cost::Restart,
        Impact::Drain => Cost::Drain,
        Impact::Reboot => Cost::Reboot,
        Impact::Replace => Cost::Replace,
    }
}

fn ask(guards: &Guards, mut review: Review) -> Result<Vec<GuardFinding>, Refusal> {
    let mut findings = Vec::new();
    for (guard, settings) in guards {
        let name = &guard.description().name;
        review.settings = settings.to_string();
        let found =
            guard.check(&review).map_err(|error| Refusal::of_plugin("guard", name, error))?;
        let too_many =
            (found.len() > MOST_FINDINGS).then(|| format!("over {MOST_FINDINGS} findings"));
        Refusal::unless_valid("guard", name, too_many.as_slice())?;
        findings.extend(found.into_iter().map(|finding| GuardFinding {
            guard: name.clone(),
            deny: finding.severity == Severity::Deny,
            needs_approval: finding.severity == Severity::NeedsApproval,
            subject: finding.subject,
            message: finding.message,
            path: finding.path,
            hint: finding.hint,
        }));
    }
    Ok(findings)
}

fn planned(
    survey: &dyn Survey,
    machine: &Machine,
    verb: Option<Verb>,
    host: &str,
    facts: &MachineFacts,
) -> PlannedMachine {
    let Dimensions { cores, memory, disk } = survey.dimensions(machine);
    PlannedMachine {
        name: machine.name.clone(),
        pool: machine.pool.clone(),
        role: machine.role.clone(),
        change: match verb {
            None => Change::None,
            Some(Verb::Create) => Change::Create,
            Some(Verb::Update) => Change::Update,
            Some(Verb::Replace) => Change::Replace,
            Some(Verb::Delete) => Change::Delete,
        },
        surge: machine.surge,
        host: host.to_owned(),
        region: machine.region.clone(),
        zone: machine.zone.clone(),
        cores,
        memory,
        disk,
        image: machine.hardware.image.source.name(),
        addresses: machine.view().addresses.iter().map(ToString::to_string).collect(),
        labels: machine.labels.clone().into_iter().collect(),
        extra: json!(facts).to_string(),
    }
}
