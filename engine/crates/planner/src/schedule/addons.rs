//! Add-ons leave from last to first, and are then applied from first to last.

use std::collections::BTreeMap;

use poolwright_model::addon::{Addon, AddonRecord, ChartPin, Content};
use poolwright_model::outlook::{Need, Outlook};
use poolwright_model::plan::{ActionId, Change, Difference, Impact, Operation, Subject, Verb};

use super::Scheduler;
use crate::request::Request;

/// The stored ones, each with the place that it has or last had in the document.
pub fn records_of_addons(request: &Request<'_>) -> BTreeMap<String, AddonRecord> {
    let Some(stored) = request.record() else { return BTreeMap::new() };
    let mut records = stored.addons.clone();
    for (name, record) in &mut records {
        let place = |addons: &[Addon]| addons.iter().position(|addon| addon.name == *name);
        record.position =
            place(&request.cluster.addons).or(record.position).or(place(&stored.spec.addons));
    }
    records
}

impl Scheduler<'_> {
    /// Returns what ends them.
    pub(super) fn addons(&mut self, mut after: Vec<ActionId>) -> Vec<ActionId> {
        let (request, records) = (self.request, records_of_addons(self.request));
        for (name, operation) in departures(request, &records).into_iter().rev() {
            let subject = Addon::subject(name);
            match operation {
                Operation::RemoveAddon(_) if wanted(request, name).is_none() => {
                    self.note(subject.clone(), Verb::Delete, "it is no longer in the cluster file");
                }
                Operation::HandOverAddon(_) => {
                    self.note(
                        subject.clone(),
                        Verb::Update,
                        "it is handed over, and keeps running",
                    );
                }
                _ => {}
            }
            after = vec![self.graph.add(&subject, operation, after)];
        }
        for addon in &request.cluster.addons {
            let Some(outlook) = request.addons.get(&addon.name) else { continue };
            let Some(need) = outlook.need else { continue };
            let subject = Addon::subject(&addon.name);
            let addon = Addon { content: Content::NotStored, ..addon.clone() };
            self.changes.push(change(&addon, need, outlook, records.get(&addon.name)));
            let operation = Operation::ApplyAddon { addon, hash: outlook.hash.clone() };
            after = vec![self.graph.add(&subject, operation, after)];
        }
        after
    }
}

fn wanted<'a>(request: &Request<'a>, name: &str) -> Option<&'a Addon> {
    request.cluster.addons.iter().find(|addon| addon.name == name)
}

/// In the document's order. An add-on's old objects go after its new ones have come, unless an
/// earlier add-on loses objects too: their operator may be among those.
fn departures<'a>(
    request: &Request<'_>,
    records: &'a BTreeMap<String, AddonRecord>,
) -> Vec<(&'a str, Operation)> {
    let mut records = Vec::from_iter(records);
    records.sort_by_key(|(_, record)| record.position);
    let (mut departures, mut earlier_one_loses) = (Vec::new(), false);
    for (name, _) in records {
        let Some(outlook) = request.addons.get(name) else { continue };
        let operation = match wanted(request, name) {
            Some(addon) if addon.hand_over => Some(Operation::HandOverAddon(name.clone())),
            Some(_) if !outlook.replaces_release => (outlook.drops_objects && earlier_one_loses)
                .then(|| Operation::PruneAddon(name.clone())),
            _ => Some(Operation::RemoveAddon(name.clone())),
        };
        earlier_one_loses |= outlook.drops_objects;
        departures.extend(operation.map(|operation| (name.as_str(), operation)));
    }
    departures
}

fn change(addon: &Addon, need: Need, outlook: &Outlook, record: Option<&AddonRecord>) -> Change {
    let (action, reason) = match need {
        _ if outlook.replaces_release => (Verb::Replace, "its release is uninstalled first"),
        Need::New => (Verb::Create, "it is in the cluster file"),
        Need::TakeOver => (Verb::Update, "it takes over the release that is in the cluster"),
        Need::Unfinished => (Verb::Update, "it was not finished"),
        Need::Changed if outlook.chart.is_some() => {
            (Verb::Update, "its chart or values have changed")
        }
        Need::Changed => (Verb::Update, "its manifest has changed"),
        Need::Asked => (Verb::Update, "that was asked for"),
        Need::ReleaseDrift => (Verb::Update, "drift: its release was changed in the cluster"),
        Need::ObjectDrift => (Verb::Update, "drift: its objects were changed in the cluster"),
        Need::Follows => (Verb::Update, "an earlier add-on sets the same objects"),
    };
    let before = record.and_then(|record| record.release.as_ref()).map(|release| &release.chart);
    let shown = |chart: Option<&ChartPin>| chart.map_or("none".to_owned(), ToString::to_string);
    let (from, to) = (shown(before), shown(outlook.chart.as_ref()));
    Change {
        subject: Subject::Resource { resource: Addon::subject(&addon.name) },
        action,
        reason: reason.to_owned(),
        differences: Vec::from_iter(
            (from != to).then(|| Difference::new("chart", from, to, Impact::Live)),
        ),
    }
}
