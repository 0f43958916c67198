//! A record on disk: JSON that names its format, and the migrations from older formats.
//!
//! Each record has its own number, so a cluster that a newer release has written concerns no other.
//! A record is migrated whenever it is read, and stored in the new format when it next changes.

use std::num::NonZeroUsize;

use poolwright_model::addon::{NOT_STORED, erase_contents};
use poolwright_model::state::{ClusterRecord, MachineRecord};
use poolwright_model::{Failure, FailureKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// From one format to the next. It works on JSON, so it stays right when the types move on.
pub struct Migration {
    cluster: fn(&mut Fields),
    machine: fn(&mut Fields),
}

/// The first leads from format 1 to 2. Add one, even if it does nothing, whenever a released engine
/// would misread a record or drop a field of it that matters. A released one never changes.
const MIGRATIONS: &[Migration] = &[Migration { cluster: erase_addons, machine: merge_into_life }];
const FORMAT: usize = MIGRATIONS.len() + 1;

/// Format 1 has the add-ons' manifests, twice. The result is still of that format.
pub fn erase_addons(cluster: &mut Fields) {
    cluster.get_mut("document").into_iter().for_each(erase_contents);
    let addons = cluster.get_mut("spec").and_then(|spec| spec.get_mut("addons")?.as_array_mut());
    for text in addons.into_iter().flatten().filter_map(|it| it.pointer_mut("/manifest/text")) {
        *text = NOT_STORED.into();
    }
}

/// Format 1 has `phase` and `disruption`, and keeps the latter on a machine that is leaving.
fn merge_into_life(machine: &mut Fields) {
    let phase = machine.remove("phase").unwrap_or_default();
    let disruption = machine.remove("disruption").unwrap_or_default();
    let leaving = matches!(phase.as_str(), Some("leaving" | "left" | "deleting"));
    let life = match disruption.is_null() || leaving {
        true => phase,
        false => json!({ "out-of-service": { "from": phase, "disruption": disruption } }),
    };
    machine.insert("life".to_owned(), life);
}

pub trait Record: Serialize + DeserializeOwned {
    fn migrate(fields: &mut Fields, migration: &Migration);
}

impl Record for ClusterRecord {
    fn migrate(fields: &mut Fields, migration: &Migration) {
        (migration.cluster)(fields);
    }
}

impl Record for MachineRecord {
    fn migrate(fields: &mut Fields, migration: &Migration) {
        (migration.machine)(fields);
    }
}

/// A record as it is written.
#[derive(Serialize)]
pub struct Numbered<'a, T> {
    format: usize,
    #[serde(flatten)]
    record: &'a T,
}

pub fn numbered<T: Record>(record: &T) -> Numbered<'_, T> {
    Numbered { format: FORMAT, record }
}

pub enum Unreadable {
    Newer { format: usize },
    Damaged(serde_json::Error),
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error)
    }
}

impl Unreadable {
    pub fn explain(&self, cluster: &str) -> Failure {
        match self {
            Self::Newer { format } => {
                let failure = Failure::state(format!(
                    "the cluster `{cluster}` was written by a newer release of Poolwright (record \
                     format {format}; this engine knows up to {FORMAT})"
                ));
                Failure { permanent: true, ..failure }
                    .help("nothing was changed; use that release or a later one for this cluster")
            }
            Self::Damaged(error) => {
                Failure::caused(format!("the state's record of `{cluster}` is damaged"), error)
                    .kind(FailureKind::State)
                    .help("restore it with `engine state import`")
            }
        }
    }
}

pub fn parse<T: Record>(text: &str) -> Result<T, Unreadable> {
    read(serde_json::from_str(text)?)
}

pub fn read<T: Record>(mut fields: Fields) -> Result<T, Unreadable> {
    // Format 1 does not name itself.
    let format: NonZeroUsize = serde_json::from_value(fields.remove("format").unwrap_or(json!(1)))?;
    let format = format.get();
    for migration in MIGRATIONS.get(format - 1..).ok_or(Unreadable::Newer { format })? {
        T::migrate(&mut fields, migration);
    }
    Ok(serde_json::from_value(fields.into())?)
}

#[cfg(test)]
mod tests {
    use poolwright_model::state::{Disruption, Life, Phase};

    use super::*;

    fn life(phase: &str, disruption: &Value) -> Life {
        let old = json!({ "phase": phase, "disruption": disruption });
        let mut fields = serde_json::from_value(old).unwrap();
        merge_into_life(&mut fields);
        assert_eq!(fields.len(), 1);
        serde_json::from_value(fields["life"].take()).unwrap()
    }

    #[test]
    fn every_phase_of_format_1_keeps_its_meaning_and_what_it_owes() {
        let owed = json!({ "cordoned": true, "reboot": true, "stale_boot": "b" });
        for (name, phase, can_return) in [
            ("creating", Phase::Creating, true),
            ("created", Phase::Created, true),
            ("booted", Phase::Booted, true),
            ("joining", Phase::Joining, true),
            ("joined", Phase::Joined, true),
            ("ready", Phase::Ready, true),
            ("leaving", Phase::Leaving, false),
            ("left", Phase::Left, false),
            ("deleting", Phase::Deleting, false),
        ] {
            assert_eq!(life(name, &Value::Null), phase.into());
            let disruption =
                Disruption { cordoned: true, reboot: true, stale_boot: Some("b".into()) };
            let out = Life::OutOfService { from: phase, disruption };
            assert_eq!(life(name, &owed), if can_return { out } else { phase.into() });
        }
    }
}
