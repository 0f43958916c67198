//! A plan that is reviewed now and applied later. Its actions are never stored: they are made
//! again, and must come out the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::addon::erase_contents;
use poolwright_model::failure::Doing;
use poolwright_model::intent::{Begun, Goal, Intent};
use poolwright_model::plan::{Change, Operation, Plan, Subject, Summary, Verb};
use poolwright_model::state::State;
use poolwright_model::text::sha256;
use poolwright_model::yaml::{items, merge};
use poolwright_model::{Failure, FailureKind, Result};
use poolwright_planner::Allocation;
use poolwright_state::Store;
use secrecy::ExposeSecret;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, from_value, json};
use uuid::Uuid;

use crate::source::Origin;
use crate::{Order, Planned};

const FORMAT_VERSION: u32 = 2;
const DAMAGED: &str = "the saved plan is damaged";
const AGAIN: &str = "nothing was changed; make a new plan";

/// The instance behind each machine's name.
pub type Instances = BTreeMap<String, Uuid>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedPlan {
    /// The format's version, under the key by which such a file is known.
    saved_plan: u32,
    /// Of everything that the plan would do.
    pub digest: String,
    pub summary: Summary,
    /// None if it was made from the record alone.
    pub origin: Option<Origin>,
    #[serde(flatten, deserialize_with = "intent_of_any_format")]
    pub intent: Intent,
    /// The state's lineage.
    pub(crate) cluster_id: Uuid,
    /// None: the cluster did not exist.
    serial: Option<u64>,
    pub(crate) allocations: BTreeMap<String, Allocation>,
}

/// Format 1 has no goal, and lists the machines to replace among the options.
fn intent_of_any_format<'de, D: Deserializer<'de>>(from: D) -> Result<Intent, D::Error> {
    #[derive(Deserialize)]
    struct Stored {
        goal: Option<Goal>,
        options: Map<String, Value>,
    }
    let Stored { goal, mut options } = Stored::deserialize(from)?;
    let replace = options.remove("replace").map(from_value::<BTreeSet<String>>).transpose();
    let replace = replace.map_err(Error::custom)?.filter(|machines| !machines.is_empty());
    Ok(Intent {
        goal: goal.or(replace.map(Goal::replace)).unwrap_or_default(),
        options: from_value(options.into()).map_err(Error::custom)?,
    })
}

impl SavedPlan {
    pub fn new(order: &Order, planned: &Planned) -> Result<Self> {
        Ok(Self {
            saved_plan: FORMAT_VERSION,
            digest: digest(&planned.plan)?,
            summary: planned.plan.summary.clone(),
            origin: order.loaded.as_ref().map(|loaded| loaded.origin.clone()),
            intent: order.intent.clone(),
            cluster_id: planned.plan.record.owner.cluster_id,
            serial: planned.state.as_ref().map(|state| state.serial),
            allocations: Allocation::all_in(&planned.plan),
        })
    }

    /// For a file that others will read. Add-ons that are written into the document may hold
    /// secrets, so only the state's key opens them.
    pub async fn sealed(mut self, store: &Store) -> Result<Self> {
        let is_inline =
            |addon: &Value| addon["values"].is_object() || addon["manifest"].is_string();
        if let Some(origin) = &mut self.origin
            && items(&origin.document["addons"]).any(is_inline)
        {
            let plain = origin.document["addons"].to_string().into_bytes();
            origin.sealed_addons = Some(BASE64_STANDARD.encode(store.seal_for_file(plain).await?));
            origin.numerals.retain(|pointer, _| !pointer.starts_with("/addons/"));
            erase_contents(&mut origin.document);
        }
        Ok(self)
    }

    pub(crate) async fn opened_origin(&self, store: &Store) -> Result<Option<Origin>> {
        let mut origin = self.origin.clone();
        if let Some(origin) = &mut origin
            && let Some(sealed) = origin.sealed_addons.take()
        {
            let sealed = BASE64_STANDARD.decode(sealed).doing_as(FailureKind::Invalid, DAMAGED)?;
            let plain = store.open_from_file(sealed).await.map_err(|failure| {
                failure
                    .during("opening the saved plan's add-ons")
                    .help("use the key that the plan was made with")
            })?;
            let addons: Value = serde_json::from_slice(plain.expose_secret()).doing(DAMAGED)?;
            merge(&mut origin.document, json!({ "addons": addons }));
        }
        Ok(origin)
    }

    /// None if `bytes` are something else, such as a cluster file.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Header {
            saved_plan: u32,
        }
        match serde_json::from_slice(bytes) {
            Err(_) => Ok(None),
            Ok(Header { saved_plan: 1..=FORMAT_VERSION }) => {
                serde_json::from_slice(bytes).doing_as(FailureKind::Invalid, DAMAGED).map(Some)
            }
            Ok(Header { saved_plan }) => {
                Err(Failure::invalid(format!("saved plans of format {saved_plan} are unknown"))
                    .help(AGAIN))
            }
        }
    }

    pub(crate) fn matches_state(&self, state: Option<&State>) -> Result<()> {
        let now = state.map(|state| (state.cluster.owner.cluster_id, state.serial));
        match now == self.serial.map(|serial| (self.cluster_id, serial)) {
            true => Ok(()),
            false => Err(stale("the state has changed since")),
        }
    }

    pub(crate) fn confirm(&self, planned: &Planned) -> Result<()> {
        let (then, now) = (&self.summary, &planned.plan.summary);
        let why = if let Some(plugin) = now.plugins.iter().find(|p| !then.plugins.contains(p)) {
            format!("the {} `{}` is not the one that made it", plugin.world, plugin.name)
        } else if let Some(change) = first_difference(&without_ids(then), &without_ids(now)) {
            format!("it would now do something else to {}", change.subject.name())
        } else if digest(&planned.plan)? != self.digest {
            "its steps, or a file that it names, would now differ".to_owned()
        } else {
            return Ok(());
        };
        Err(stale(&why))
    }

    /// What an attempt at this plan, begun with the machines `before`, was to remove.
    pub(crate) fn begun(&self, before: &Instances) -> Begun {
        let removed = self.summary.changes.iter().filter(|change| removes(change.action));
        let instance = |change: &Change| before.get_key_value(change.subject.name());
        let instances = removed.filter_map(instance).map(|(name, id)| (name.clone(), *id));
        let (intent, instances) = (self.intent.clone(), instances.collect());
        Begun { intent, instances, rebooted: BTreeSet::new() }
    }

    /// What is left of a run that was cut short may change only what this plan did, and remove no
    /// machine that was there `before` and that this plan did not remove.
    pub(crate) fn confirm_rest(&self, planned: &Planned, before: &Instances) -> Result<()> {
        let now = planned.instances();
        let is_original = |name: &str| now.get(name).is_some_and(|id| before.get(name) == Some(id));
        let approved: BTreeMap<_, _> =
            self.summary.changes.iter().map(|c| (c.subject.name(), c.action)).collect();
        let mut changes = planned.plan.summary.changes.iter().map(|c| (c.subject.name(), c.action));
        let unapproved = changes.find(|(name, verb)| match approved.get(name) {
            Some(approved) => removes(*verb) && !removes(*approved) && is_original(name),
            None => before.contains_key(*name),
        });
        match unapproved {
            None => Ok(()),
            Some((name, verb)) => Err(Failure::stale(format!(
                "the run was cut short, and going on would {} {name}, which was not approved",
                verb.name()
            ))
            .help("all progress is stored; make a new plan")),
        }
    }
}

impl Planned {
    /// The machines that it was planned with.
    pub fn instances(&self) -> Instances {
        let machines = self.state.iter().flat_map(|state| &state.machines);
        machines.map(|(name, record)| (name.clone(), record.machine.instance)).collect()
    }
}

fn stale(why: &str) -> Failure {
    Failure::stale(format!("the plan is stale: {why}")).help(AGAIN)
}

fn removes(verb: Verb) -> bool {
    matches!(verb, Verb::Replace | Verb::Delete)
}

fn first_difference<'a>(then: &'a [Change], now: &'a [Change]) -> Option<&'a Change> {
    let same = then.iter().zip(now).take_while(|(then, now)| then == now).count();
    now.get(same).or(then.get(same))
}

/// An ID that a document pins is held by the document. Any other is only the first free one.
fn without_ids(summary: &Summary) -> Vec<Change> {
    let mut changes = summary.changes.clone();
    for change in &mut changes {
        if let Subject::Machine(view) = &mut change.subject {
            view.id = None;
        }
    }
    changes
}

/// Leaves out what may change without changing what is done, such as other people's load on a host.
fn digest(plan: &Plan) -> Result<String> {
    let mut actions = plan.actions.clone();
    for action in &mut actions {
        if let Operation::Create { machine, .. } | Operation::Update { machine, .. } =
            &mut action.operation
        {
            Arc::make_mut(machine).id = None;
        }
    }
    let summary = &plan.summary;
    let parts = (without_ids(summary), &summary.plugins, &plan.record, &plan.probes, actions);
    Ok(sha256(serde_json::to_vec(&parts).doing("summing up the plan")?))
}
