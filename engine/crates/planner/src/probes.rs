//! The units that only read, with which a plan, `status` and `doctor` ask machines.

use std::collections::BTreeMap;

use poolwright_model::blueprint::role;
use poolwright_model::grants::Grants;
use poolwright_model::machine::Machine;
use poolwright_model::state::State;
use poolwright_model::wit::steps::{Moment, Unit};

use crate::chain::Chain;
use crate::facts;
use crate::recipe::Peers;
use crate::request::Refusal;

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
    let record = &state.cluster;
    let machines: Vec<_> = state.machines.values().map(|record| &record.machine).collect();
    let mut cluster = facts::cluster(&record.spec, Some(record), provider, &machines);
    cluster.endpoint = record.endpoint.clone();
    let peers = Peers::new(&record.blueprint, machines.into_iter());

    let mut probes = BTreeMap::new();
    // A machine on its way out may have a role that the flavour has dropped.
    let has_recipe = |machine: &Machine| role(&record.blueprint, &machine.role).is_some();
    for known in state.machines.values() {
        if !is_wanted(&known.machine) || !has_recipe(&known.machine) {
            continue;
        }
        let machine = facts::machine(
            &record.spec,
            &record.secret_revisions,
            &known.machine,
            &known.versions,
            None,
        );
        let watched = peers.of(&machine.role);
        let recipe = chain.recipe(&cluster, &record.blueprint, &machine, watched, grants)?;
        let units = recipe.units.into_iter().filter(|unit| READING.contains(&unit.moment));
        probes.insert(machine.name, units.collect());
    }
    Ok(probes)
}
