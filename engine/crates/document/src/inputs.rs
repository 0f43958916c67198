//! A plan program's inputs, from values files and `--set`.

use poolwright_model::Problem;
use serde_json::{Value, json};

use crate::diagnostics::{Diagnostic, Diagnostics};
use crate::document::{Document, from_yaml};
use crate::pointer;
use crate::settings::PluginSchema;
use crate::structure::merge;

const INPUTS: &str = "inputs";
const DEEPEST_KEY: usize = 32;

/// Later files win over earlier ones, and `sets` (`a.b=VALUE`) over all files.
pub fn inputs(schema: &str, values: &[Document], sets: &[String]) -> Result<Value, Diagnostics> {
    let schema = PluginSchema::new(schema).map_err(|problem| Diagnostic::new(INPUTS, problem))?;
    let (mut inputs, mut items) = (json!({}), Vec::new());
    for file in values {
        match schema.structure.without_anchor_keys(file.value()) {
            value @ (Value::Object(_) | Value::Null) => merge(&mut inputs, &value),
            _ => items.push(Diagnostic::new(file.name(), Problem::new("", "expected a map"))),
        }
    }
    let mut assigned = Vec::new();
    for set in sets {
        let origin = format!("--set {set}");
        match assignment(schema.structure.schema(), set) {
            Some(value) => {
                merge(&mut inputs, &value);
                assigned.push((origin, value));
            }
            None => items.push(Diagnostic::new(&origin, Problem::new("", "expected KEY=VALUE"))),
        }
    }

    let mut by_file = vec![Vec::new(); values.len()];
    for problem in schema.check(&inputs) {
        let gave = |value: &Value| value.pointer(&problem.path).is_some();
        if let Some((origin, _)) = assigned.iter().rfind(|(_, value)| gave(value)) {
            items.push(Diagnostic::new(origin, problem));
        } else if let Some(index) = values.iter().rposition(|file| gave(file.value())) {
            by_file[index].push(problem);
        } else {
            let key = pointer::dotted(&problem.path);
            let help = format!("give it with `--set {key}=VALUE` or in a `--values` file");
            items.push(Diagnostic::new(INPUTS, problem.help(help)));
        }
    }
    for (file, problems) in values.iter().zip(by_file).filter(|(_, found)| !found.is_empty()) {
        items.extend(file.explain(problems).items);
    }
    if items.is_empty() { Ok(inputs) } else { Err(Diagnostics { items }) }
}

/// `a.b=1` as `{"a": {"b": 1}}`. A dot within a key is written `\.`.
fn assignment(root: &Value, set: &str) -> Option<Value> {
    let (path, text) = set.split_once('=')?;
    let keys: Vec<String> =
        path.replace("\\.", "\0").split('.').map(|key| key.replace('\0', ".")).collect();
    if keys.len() > DEEPEST_KEY || keys.iter().any(String::is_empty) {
        return None;
    }
    let schemas = keys.iter().fold(alternatives(root, root), |schemas, key| {
        let inner = schemas.into_iter().filter_map(|schema| {
            schema["properties"].get(key).or_else(|| schema.get("additionalProperties"))
        });
        inner.flat_map(|schema| alternatives(root, schema)).collect()
    });
    Some(keys.into_iter().rfold(typed(&schemas, text), |value, key| json!({ key: value })))
}

/// The schema and all those that it refers to for the same value.
fn alternatives<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let target = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let branches = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|k| schema[k].as_array());
    let others = branches.flatten().chain(target).flat_map(|other| alternatives(root, other));
    std::iter::once(schema).chain(others).collect()
}

/// Reads `text` as YAML, unless the schema wants text and not what that would give.
fn typed(schemas: &[&Value], text: &str) -> Value {
    let allows = |name: &str| {
        let mut types = schemas.iter().map(|schema| &schema["type"]);
        types.any(|t| t == name || t.as_array().is_some_and(|list| list.iter().any(|t| t == name)))
    };
    let read = from_yaml::<Value>(text).unwrap_or_default();
    let wanted = match &read {
        Value::Null | Value::String(_) => return json!(text),
        Value::Bool(_) => allows("boolean"),
        Value::Number(number) => allows("number") || (!number.is_f64() && allows("integer")),
        Value::Array(_) => allows("array"),
        Value::Object(_) => allows("object"),
    };
    if wanted || !allows("string") { read } else { json!(text) }
}
