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

pub fn installer(configuration: &[u8]) -> Option<String> {
    let image = |document: &Value| {
        let image =
            document.pointer("/machine/install/image").or(document.pointer("/installer/image"));
        Some(image?.as_str()?.to_owned())
    };
    documents(configuration)?.iter().find_map(image)
}
