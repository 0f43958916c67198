//! The units that only read, with which a plan, `status` and `doctor` ask machines.

use std::collections::BTreeMap;

use poolwright_model::blueprint::role;
use poolwright_model::grants::Grants;
use poolwright_model::machine::Machine;
use poolwright_model::state::{ClusterRecord, MachineRecord, State};
use poolwright_model::wit::bootstrap::{Cluster, Recipe};
use poolwright_model::wit::facts::set;
use poolwright_model::wit::steps::{Moment, Unit};
use serde_json::{Value, json};

use crate::chain::Chain;
use crate::facts;
use crate::recipe::Peers;
use crate::refusal::Refusal;

const READING: [Moment; 3] = [Moment::Observe, Moment::Certificates, Moment::Diagnose];

/// By machine. They come from the document that was last applied, because they run before
/// anyone has approved the new one.
pub fn probes(
    state: &State,
    chain: &Chain,
    provider: &str,
    grants: &Grants,
    is_wanted: &dyn Fn(&Machine) -> bool,
) -> Result<BTreeMap<String, Vec<Unit>>, Refusal> {
    let asker = Asker::new(state, chain, provider, grants);
    let wanted = state.machines.values().filter(|known| is_wanted(&known.machine));
    asker.units(wanted, &READING)
}

/// Asks the flavour about machines as they are recorded.
pub(crate) struct Asker<'a> {
    record: &'a ClusterRecord,
    chain: &'a Chain,
    grants: &'a Grants,
    cluster: Cluster,
    peers: Peers,
}

impl<'a> Asker<'a> {
    pub fn new(state: &'a State, chain: &'a Chain, provider: &str, grants: &'a Grants) -> Self {
        let record = &state.cluster;
        let machines: Vec<_> = state.machines.values().map(|record| &record.machine).collect();
        let mut cluster = facts::cluster(&record.spec, Some(record), provider, &machines);
        cluster.endpoint = record.endpoint.clone();
        let peers = Peers::new(&record.blueprint, machines.into_iter());
        Self { record, chain, grants, cluster, peers }
    }

    /// `more` joins the machine's `extra`.
    pub fn recipe(&self, known: &MachineRecord, more: Value) -> Result<Recipe, Refusal> {
        let ClusterRecord { spec, secret_revisions, blueprint, .. } = self.record;
        let (machine, own) = (&known.machine, known.has_own_set_up());
        let mut told = facts::machine(spec, secret_revisions, machine, &known.versions, None, own);
        set(&mut told.extra, more);
        self.chain.recipe(&self.cluster, blueprint, &told, self.peers.of(&told.role), self.grants)
    }

    pub fn units<'r>(
        &self,
        records: impl Iterator<Item = &'r MachineRecord>,
        moments: &[Moment],
    ) -> Result<BTreeMap<String, Vec<Unit>>, Refusal> {
        // A machine on its way out may have a role that the flavour has dropped.
        let records = records.filter(|it| role(&self.record.blueprint, &it.machine.role).is_some());
        let of_machine = |known: &MachineRecord| {
            let mut units = self.recipe(known, json!({}))?.units;
            units.retain(|unit| moments.contains(&unit.moment));
            Ok((known.machine.name.clone(), units))
        };
        records.map(of_machine).collect()
    }
}
