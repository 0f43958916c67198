//! Reading a machine configuration.

use serde_json::Value;

/// None if it is not YAML.
pub fn documents(configuration: &[u8]) -> Option<Vec<Value>> {
    let documents = serde_saphyr::from_slice_multiple::<Value>(configuration).ok()?;
    match documents.as_slice() {
        // Newer versions of Talos give out their configuration as one string.
        [Value::String(text)] => serde_saphyr::from_multiple(text).ok(),
        _ => Some(documents),
    }
}

pub fn etcd_settings(configuration: &[u8]) -> Option<Value> {
    documents(configuration)?.iter().find_map(|it| it.pointer("/cluster/etcd")).cloned()
}
