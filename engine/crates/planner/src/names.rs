//! A machine is known by its pool and ordinal, and keeps the name that it was first given.

use std::collections::HashMap;

use poolwright_model::Problem;
use poolwright_model::machine::Machine;
use poolwright_model::text::count;
use poolwright_model::wit::placing::Placement;

use crate::draft::Draft;
use crate::request::Request;

pub struct Names<'a> {
    request: &'a Request<'a>,
    given: HashMap<(&'a str, u32), &'a str>,
}

impl<'a> Names<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        let records = request.backup.into_iter().chain(request.state).flat_map(|s| &s.machines);
        let given = records.map(|(name, record)| {
            ((record.machine.pool.as_str(), record.machine.ordinal), name.as_str())
        });
        Self { request, given: given.collect() }
    }

    pub fn of(&self, Placement { pool, ordinal, .. }: &Placement) -> String {
        let cluster = self.request.cluster;
        match (self.given.get(&(pool.as_str(), *ordinal)), cluster.pools.get(pool)) {
            (Some(name), _) => (*name).to_owned(),
            (None, Some(pool)) => pool.machine_name(&cluster.name, *ordinal),
            (None, None) => Machine::name_of(&cluster.name, pool, *ordinal),
        }
    }

    /// The new machines that would get a name which is still another's.
    pub fn clashes<'p>(&self, placements: impl Iterator<Item = &'p Placement>) -> Vec<Problem> {
        let records = self.request.state.iter().flat_map(|state| &state.machines);
        let mut holders: HashMap<_, _> = records
            .map(|(name, record)| (name.clone(), (&record.machine.pool, record.machine.ordinal)))
            .collect();
        let clash = |placement: &'p Placement| {
            let (name, own) = (self.of(placement), (&placement.pool, placement.ordinal));
            let (pool, ordinal) = *holders.entry(name.clone()).or_insert(own);
            let path = &self.request.cluster.pools.get(own.0)?.path;
            ((pool, ordinal) != own).then(|| {
                let message = format!(
                    "machine {} would be called `{name}`, as machine {ordinal} of `{pool}` is",
                    own.1
                );
                Problem::new(format!("{path}/machine-name"), message)
                    .help("choose other names, or remove that machine in a run of its own")
            })
        };
        placements.filter_map(clash).collect()
    }
}

/// Warnings for a run that edits `machine-name`.
pub fn kept(request: &Request<'_>, draft: &Draft<'_>) -> Vec<String> {
    let (cluster, Some(record)) = (request.cluster, request.record()) else { return Vec::new() };
    let edited = cluster.pools.values().filter(|pool| {
        record.spec.pools.get(&pool.name).is_some_and(|before| before.naming != pool.naming)
    });
    let warnings = edited.filter_map(|pool| {
        let staying = draft.cases.iter().filter_map(|case| Some(&case.new.as_ref()?.machine));
        let others = staying
            .filter(|m| {
                m.pool == pool.name && m.name != pool.machine_name(&cluster.name, m.ordinal)
            })
            .count();
        (others > 0).then(|| {
            format!(
                "`machine-name` renames nothing, so pool `{}` has {} with an earlier name; to be \
                 rid of one, list its ordinal under `retired`",
                pool.name,
                count(others, "machine")
            )
        })
    });
    warnings.collect()
}
