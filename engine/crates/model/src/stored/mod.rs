//! How values that come from plugins are stored and hashed.
//!
//! The WIT types may change with every WIT version, and what is on disk may not. So a stored field
//! of such a type is marked `#[serde(with = "stored")]`, and is written as its frozen form.

mod forms;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;

pub use self::forms::KubernetesObject;
use crate::text::sha256;
use crate::wit::steps::Unit;

pub trait Stored {
    type Form: Serialize + DeserializeOwned;

    fn store(&self) -> Self::Form;
    fn restore(form: Self::Form) -> Self;
}

pub fn serialize<T: Stored, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.store().serialize(serializer)
}

pub fn deserialize<'de, T: Stored, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Form::deserialize(deserializer).map(T::restore)
}

/// Of what the unit would do, and of the `hidden` inputs that decide its effect. A machine runs a
/// unit again when this changes, so the same unit must give the same hash in every release.
pub fn unit_hash(unit: &Unit, hidden: &BTreeSet<String>) -> String {
    let actions: Vec<_> =
        unit.steps.iter().map(|step| (step.target.store(), step.action.store())).collect();
    let mut hashed = json!([actions, hidden]);
    // Any dependency could turn on the feature that makes JSON objects keep their order.
    hashed.sort_all_objects();
    sha256(serde_json::to_vec(&hashed).expect("a JSON value can be written"))
}

macro_rules! stored_as_it_is {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            type Form = Self;

            fn store(&self) -> Self {
                Clone::clone(self)
            }

            fn restore(form: Self) -> Self {
                form
            }
        }
    )*};
}

stored_as_it_is!(bool, u16, u32, String, (String, String));

impl<T: Stored> Stored for Option<T> {
    type Form = Option<T::Form>;

    fn store(&self) -> Self::Form {
        self.as_ref().map(T::store)
    }

    fn restore(form: Self::Form) -> Self {
        form.map(T::restore)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Form = Vec<T::Form>;

    fn store(&self) -> Self::Form {
        self.iter().map(T::store).collect()
    }

    fn restore(form: Self::Form) -> Self {
        form.into_iter().map(T::restore).collect()
    }
}

impl<T: Stored> Stored for Arc<T> {
    type Form = T::Form;

    fn store(&self) -> Self::Form {
        T::store(self)
    }

    fn restore(form: Self::Form) -> Self {
        Self::new(T::restore(form))
    }
}

impl<T: Stored> Stored for BTreeMap<String, T> {
    type Form = BTreeMap<String, T::Form>;

    fn store(&self) -> Self::Form {
        self.iter().map(|(key, value)| (key.clone(), value.store())).collect()
    }

    fn restore(form: Self::Form) -> Self {
        form.into_iter().map(|(key, value)| (key, T::restore(value))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every action, source and transform, spelled as the first release hashed them.
    const ACTIONS: &str = concat!(
        r#"[["ThisMachine",{"WriteFile":{"content":{"parts":[{"Literal":"a"},{"Reference":{"#,
        r#""source":{"Secret":"s"},"transforms":["Base64","Base64Url","Hex","UrlEscape","#,
        r#""JsonEscape",{"PemLabel":"L"},"PublicKeyHash","Sha256","Trim"]}},"#,
        r#"{"Reference":{"source":{"Address":"m"},"transforms":[]}},"#,
        r#"{"Reference":{"source":{"Mac":0},"transforms":[]}},"#,
        r#"{"Reference":{"source":"ControlPlaneAddress","transforms":[]}}]},"mode":420,"path":"/a"}}],"#,
        r#"["ControlPlane",{"Run":{"argv":[{"parts":[]}],"capture":"c","stdin":null}}],"#,
        r#"["ThisMachine",{"Upload":{"artefact":{"Named":"n"},"mode":493,"path":"/b"}}],"#,
        r#"["ThisMachine",{"Upload":{"artefact":{"Url":{"sha256":"0","url":"u"}},"mode":1,"path":"/"}}],"#,
        r#"["ThisMachine",{"CaptureFile":{"path":"/c","secret":"c"}}],"#,
        r#"["ThisMachine",{"Talos":{"ApplyConfiguration":{"allow_maintenance":true,"content":{"parts":[]}}}}],"#,
        r#"["ThisMachine",{"Talos":{"Upgrade":{"image":"i","version":"v"}}}],"#,
        r#"["ThisMachine",{"Talos":"Version"}],["ThisMachine",{"Talos":{"ServiceHealth":"etcd"}}],"#,
        r#"["ThisMachine",{"Kubernetes":{"Apply":{"parts":[]}}}],"#,
        r#"["ThisMachine",{"Kubernetes":{"Delete":{"api_version":"v1","kind":"K","name":"n","namespace":null}}}]]"#,
    );

    #[test]
    fn a_units_hash_is_of_its_actions_as_first_released_and_of_nothing_else() {
        let actions: Vec<[serde_json::Value; 2]> = serde_json::from_str(ACTIONS).unwrap();
        let steps = actions.iter().map(|[target, action]| {
            json!({
                "title": "any", "target": target, "action": action, "deadline": 1,
                "retry": "Never", "recovery": "Rerun",
            })
        });
        let unit = json!({
            "name": "any", "moment": "Prepare", "mode": "Once", "steps": Vec::from_iter(steps),
            "clean_up": [], "needs": [], "provides": [],
        });
        let unit: Unit = deserialize(unit).unwrap();
        let hash = unit_hash(&unit, &["key@2".to_owned()].into());
        assert_eq!(hash, sha256(format!(r#"[{ACTIONS},["key@2"]]"#)));
    }
}
