//! YAML as Kubernetes reads it.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::failure::{Doing, Failure, Result};

/// The documents that are not empty.
pub fn documents(text: &[u8]) -> Result<Vec<Value>> {
    Ok(documents_of::<Option<Value>>(text)?.into_iter().flatten().collect())
}

/// A failure gives the place and never the text.
pub fn documents_of<T: DeserializeOwned>(text: &[u8]) -> Result<Vec<T>> {
    let text = str::from_utf8(text).doing("it is not text")?;
    let options = serde_saphyr::options! {
        // Manifests write file modes as 0644.
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // Bundles of CRDs are far larger than the parser's defaults allow.
        budget: serde_saphyr::budget! {
            max_documents: 10_000,
            max_nodes: 5_000_000,
            max_events: 20_000_000,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let place =
            error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        Failure::invalid(format!("it is not valid YAML{}", place.unwrap_or_default()))
            .help("the limits are 10,000 documents, 5 million values and 64 levels")
    })
}

/// Lays `over` on `base`: maps are merged key by key, and anything else is replaced.
pub fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over,
    }
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Empty if it is no string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Every string in `value`, with its JSON pointer.
pub fn strings(value: &mut Value) -> Vec<(String, &mut Value)> {
    let (mut waiting, mut found) = (vec![(String::new(), value)], Vec::new());
    while let Some((at, value)) = waiting.pop() {
        let inside = |key: &str| format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
        match value {
            Value::Object(map) => waiting.extend(map.iter_mut().map(|(k, v)| (inside(k), v))),
            Value::Array(list) => {
                waiting.extend(list.iter_mut().enumerate().map(|(n, v)| (format!("{at}/{n}"), v)));
            }
            Value::String(_) => found.push((at, value)),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn modes_ports_and_quoted_words_mean_what_they_do_to_kubectl() {
        let text =
            "---\n# nothing\n---\nmode: 0644\n9000: web\nword: \"on\"\nsign: =\n---\n{\"a\": 1}";
        assert_eq!(
            documents(text.as_bytes()).unwrap(),
            [json!({ "mode": 420, "9000": "web", "word": "on", "sign": "=" }), json!({ "a": 1 })]
        );
    }

    #[test]
    fn a_syntax_error_gives_its_line_and_not_its_text() {
        let failure = documents(b"a: 1\nb: hunter2: c\n").unwrap_err();
        assert!(failure.message.contains("line 2"), "{failure}");
        assert!(!format!("{failure:?}").contains("hunter2"));
    }
}
