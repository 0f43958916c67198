//! What the cluster's datastore holds.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

const SERVING: &str = "k3s-serving";
const NAME_PREFIX: &str = "listener.cattle.io/cn-";

#[derive(Clone, Default, PartialEq)]
pub struct Objects {
    pub nodes: BTreeMap<String, Value>,
    /// Those of `kube-system`.
    pub secrets: BTreeMap<String, Value>,
    /// The names for which the API's certificate was last signed.
    pub signed: BTreeSet<String>,
}

impl Objects {
    pub fn secret(&mut self, name: &str, data: Value) -> &mut Value {
        let created = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let new =
            json!({ "metadata": { "name": name, "creationTimestamp": created }, "data": data });
        self.secrets.entry(name.to_owned()).or_insert(new)
    }

    /// What running servers do with the Secret of the API's certificate, whose annotations list its
    /// names: they put back each that they remember, unless it is marked static.
    pub fn merge_names(&mut self, remembered: &mut BTreeSet<String>) {
        let annotations = &mut self.secret(SERVING, json!({}))["metadata"]["annotations"];
        if annotations["listener.cattle.io/static"] != "true" {
            for name in remembered.iter() {
                annotations[format!("{NAME_PREFIX}{name}")] = json!(name);
            }
        }
        let keys = annotations.as_object().into_iter().flat_map(|map| map.keys());
        *remembered = keys.filter_map(|key| Some(key.strip_prefix(NAME_PREFIX)?.into())).collect();
        if !remembered.is_subset(&self.signed) {
            self.signed.clone_from(remembered);
        }
    }
}
