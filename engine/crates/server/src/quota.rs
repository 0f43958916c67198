//! What a cluster takes of its tenant's quotas.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use poolwright_model::plugin::{Answer, Guard, Plugin};
use poolwright_model::text::sha256;
use poolwright_model::units::Size;
use poolwright_model::wit::common::Description;
use poolwright_model::wit::facts::Quota;
use poolwright_model::wit::guarding::{Change, Finding, PlannedMachine, Review};
use poolwright_model::{Failure, Result};
use serde::{Deserialize, Serialize};

use crate::api::Amounts;
use crate::tenant::Quotas;

/// What one cluster holds, by machine.
pub type Reservation = BTreeMap<String, Footprint>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    cores: u64,
    memory: u64,
    disk: u64,
}

impl Footprint {
    fn of(machine: &PlannedMachine) -> Self {
        Self { cores: machine.cores.into(), memory: machine.memory, disk: machine.disk }
    }

    fn max(self, other: Self) -> Self {
        Self {
            cores: self.cores.max(other.cores),
            memory: self.memory.max(other.memory),
            disk: self.disk.max(other.disk),
        }
    }
}

pub fn amounts<'a>(clusters: impl IntoIterator<Item = &'a Reservation>) -> Amounts {
    clusters.into_iter().flat_map(Reservation::values).fold(Amounts::default(), |sum, it| Amounts {
        machines: sum.machines + 1,
        cores: sum.cores.saturating_add(it.cores),
        memory: sum.memory.saturating_add(it.memory),
        disk: sum.disk.saturating_add(it.disk),
    })
}

/// What the others leave to each cluster, and with None to a new one.
pub fn left(
    quotas: &Quotas,
    held: &BTreeMap<String, Reservation>,
) -> BTreeMap<Option<String>, Quota> {
    let parts = |it: Amounts| [it.machines, it.cores, it.memory, it.disk];
    let (sums, all) = (|own| parts(amounts([own])), parts(amounts(held.values())));
    let limits =
        [quotas.machines, quotas.cores, quotas.memory.map(|it| it.0), quotas.disk.map(|it| it.0)];
    let without = |own: [u64; 4]| {
        let [machines, cores, memory, disk] =
            from_fn(|n| limits[n].map(|limit| limit.saturating_sub(all[n] - own[n])));
        Quota { machines, cores, memory, disk }
    };
    let clusters = held.iter().map(|(name, own)| (Some(name.clone()), without(sums(own))));
    clusters.chain([(None, without([0; 4]))]).collect()
}

/// What a cluster holds while a run is under way, and once it has succeeded.
pub struct Demand {
    pub during: Reservation,
    pub after: Reservation,
}

impl Demand {
    pub fn new(held: &Reservation, machines: &[PlannedMachine]) -> Self {
        let (mut during, mut after) = (held.clone(), Reservation::new());
        for machine in machines {
            let (name, new) = (&machine.name, Footprint::of(machine));
            during.insert(name.clone(), held.get(name).map_or(new, |old| old.max(new)));
            if machine.change != Change::Delete && !machine.surge {
                after.insert(name.clone(), new);
            }
        }
        Self { during, after }
    }

    /// A cluster that does not grow always passes, so a lowered quota cannot block a shrink.
    pub fn check(&self, held: &Reservation, others: &[Reservation], quotas: &Quotas) -> Result<()> {
        let check =
            |what: &str, limit: Option<u64>, of: fn(&Footprint) -> u64, show: fn(u64) -> String| {
                let sum =
                    |cluster: &Reservation| cluster.values().map(of).fold(0, u64::saturating_add);
                let total = others.iter().map(sum).fold(sum(&self.during), u64::saturating_add);
                match limit.filter(|limit| total > *limit && sum(&self.during) > sum(held)) {
                    None => Ok(()),
                    Some(limit) => Err(Failure::denied(format!(
                        "the quota for {what} is {}, and this run would bring the tenant to {}",
                        show(limit),
                        show(total)
                    ))
                    .help("shrink or destroy a cluster, or ask the operator for more")),
                }
            };
        let (number, size) = (|n: u64| n.to_string(), |bytes| Size(bytes).rounded());
        check("machines", quotas.machines, |_| 1, number)?;
        check("cores", quotas.cores, |machine| machine.cores, number)?;
        check("memory", quotas.memory.map(|size| size.0), |machine| machine.memory, size)?;
        check("disk", quotas.disk.map(|size| size.0), |machine| machine.disk, size)
    }
}

/// A guard that only looks. Guards are told what machines really take, whatever the provider.
pub struct Meter {
    description: Description,
    digest: String,
    machines: Mutex<Vec<PlannedMachine>>,
}

impl Meter {
    pub fn new() -> Self {
        let description = Description {
            name: "quota".to_owned(),
            version: "1".to_owned(),
            summary: "Measures the cluster for the tenant's quotas".to_owned(),
            schema: "{}".to_owned(),
        };
        Self { digest: sha256(&description.name), description, machines: Mutex::default() }
    }

    /// The machines of the last plan.
    pub fn take(&self) -> Vec<PlannedMachine> {
        std::mem::take(&mut self.machines.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Plugin for Meter {
    fn description(&self) -> &Description {
        &self.description
    }

    fn digest(&self) -> &str {
        &self.digest
    }
}

impl Guard for Meter {
    fn check(&self, review: &Review) -> Answer<Vec<Finding>> {
        self.machines.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&review.machines);
        Ok(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_left_what_the_others_do_not_hold() {
        let cluster = |machines| {
            Reservation::from_iter(
                (0..machines)
                    .map(|n: u8| (n.to_string(), Footprint { cores: 2, memory: 0, disk: 0 })),
            )
        };
        let held = BTreeMap::from([("a".to_owned(), cluster(3)), ("b".to_owned(), cluster(1))]);
        let left = left(&Quotas { machines: Some(10), cores: Some(7), ..Quotas::default() }, &held);
        let found = left.values().map(|it| (it.machines, it.cores, it.memory));
        assert!(found.eq([(6, 0), (9, 5), (7, 1)].map(|(m, c)| (Some(m), Some(c), None))));
    }
}
