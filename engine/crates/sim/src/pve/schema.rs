//! Checks requests against Proxmox's own description of its API, which is supplied at run time.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use regex::Regex;
use serde_json::{Map, Value};

use super::formats::Properties;

/// The parameters of each method and path.
pub(crate) struct Schema(HashMap<(String, String), Value>);

impl Schema {
    /// Reads the API viewer's tree under `schema`, or a flat map under `paths`. A name that ends
    /// in `.gz` is unpacked. Each file is read once in a process.
    pub fn load(path: &Path) -> Result<Arc<Self>> {
        static LOADED: Mutex<BTreeMap<PathBuf, Arc<Schema>>> = Mutex::new(BTreeMap::new());
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(schema) = loaded.get(path) {
            return Ok(Arc::clone(schema));
        }
        let reading = format!("cannot read the Proxmox API schema in {}", path.display());
        let mut bytes = std::fs::read(path).doing(&reading)?;
        if path.extension().is_some_and(|extension| extension == "gz") {
            let packed = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).doing(&reading)?;
        }
        let document: Value = serde_json::from_slice(&bytes).doing(&reading)?;
        let mut schema = Self(HashMap::new());
        schema.add_tree(&document["schema"]);
        for (path, methods) in document["paths"].as_object().into_iter().flatten() {
            schema.add(path, methods);
        }
        if schema.0.is_empty() {
            return Err(Failure::new(format!("{reading}: it has neither `schema` nor `paths`")));
        }
        Ok(Arc::clone(loaded.entry(path.to_owned()).or_insert(Arc::new(schema))))
    }

    fn add_tree(&mut self, nodes: &Value) {
        for node in nodes.as_array().into_iter().flatten() {
            self.add(node["path"].as_str().unwrap_or_default(), &node["info"]);
            self.add_tree(&node["children"]);
        }
    }

    fn add(&mut self, path: &str, methods: &Value) {
        for (method, info) in methods.as_object().into_iter().flatten() {
            self.0.insert((method.clone(), path.to_owned()), info["parameters"].clone());
        }
    }

    pub(super) fn check(
        &self,
        method: &str,
        pattern: &str,
        params: &BTreeMap<String, String>,
    ) -> Result<(), String> {
        let known = self.0.get(&(method.to_owned(), pattern.to_owned()));
        check_all(&properties(known.ok_or("there is no such call")?, params), params)
    }
}

/// The parameters that `rule` knows. One of those `given` may choose among several sets.
fn properties(rule: &Value, given: &BTreeMap<String, String>) -> Map<String, Value> {
    let mut known = rule["properties"].as_object().cloned().unwrap_or_default();
    let chooser = rule["type-property"].as_str();
    known.extend(chooser.map(|name| (name.to_owned(), rule["type-property-schema"].clone())));
    let chosen = chooser.and_then(|name| given.get(name)).map(String::as_str);
    let [all, choices] = ["allOf", "oneOf"].map(|key| rule[key].as_array().into_iter().flatten());
    for part in all.chain(choices.filter(|choice| choice["instance-type"].as_str() == chosen)) {
        known.extend(properties(part, given));
    }
    known
}

fn is_set(flag: &Value) -> bool {
    *flag == 1 || *flag == "1" || *flag == true
}

fn check_all(known: &Map<String, Value>, given: &BTreeMap<String, String>) -> Result<(), String> {
    for (name, value) in given {
        let indexed = format!("{}[n]", name.trim_end_matches(|c: char| c.is_ascii_digit()));
        let rule = known.get(name).or(known.get(&indexed));
        let rule = rule.ok_or_else(|| format!("`{name}` is not a parameter"))?;
        if let Some(companion) = rule["requires"].as_str().filter(|c| !given.contains_key(*c)) {
            return Err(format!("`{name}` requires `{companion}`"));
        }
        check_value(rule, value).map_err(|problem| format!("`{name}`: {problem}"))?;
    }
    let required = |rule: &Value| !is_set(&rule["optional"]) && rule["alias"].is_null();
    match known.iter().find(|(name, rule)| required(rule) && !given.contains_key(*name)) {
        Some((name, _)) => Err(format!("`{name}` is missing")),
        None => Ok(()),
    }
}

fn check_value(rule: &Value, value: &str) -> Result<(), String> {
    let limit = |name: &str| rule[name].as_f64().or_else(|| rule[name].as_str()?.parse().ok());
    let number = value.parse::<f64>().ok();
    let typed = match rule["type"].as_str() {
        Some("boolean") => matches!(value, "0" | "1"),
        Some("integer") => value.parse::<i64>().is_ok(),
        Some("number") => number.is_some(),
        _ => true,
    };
    let broken = if !typed {
        "type"
    } else if number.zip(limit("minimum")).is_some_and(|(number, least)| number < least) {
        "minimum"
    } else if number.zip(limit("maximum")).is_some_and(|(number, most)| number > most) {
        "maximum"
    } else if limit("maxLength").is_some_and(|most| value.chars().count() as f64 > most) {
        "maxLength"
    } else if rule["enum"].as_array().is_some_and(|values| values.iter().all(|v| v != value)) {
        "enum"
    } else if rule["pattern"].as_str().is_some_and(|pattern| !fits(pattern, value)) {
        "pattern"
    } else {
        return rule["format"].as_object().map_or(Ok(()), |format| check_properties(format, value));
    };
    Err(format!("it breaks the rule {broken} = {}", rule[broken]))
}

/// Patterns are Perl's. One that cannot be read here lets everything through.
fn fits(pattern: &str, value: &str) -> bool {
    let pattern = pattern.replace("(?^:", "(?:").replace("(?^", "(?");
    Regex::new(&format!("^(?:{pattern})$")).map_or(true, |pattern| pattern.is_match(value))
}

fn check_properties(format: &Map<String, Value>, text: &str) -> Result<(), String> {
    let default_key = format.iter().find(|(_, rule)| is_set(&rule["default_key"]));
    let mut given = BTreeMap::new();
    for (key, value) in Properties::parse(text, default_key.map_or("", |(key, _)| key))?.iter() {
        let rule = format.get(key).unwrap_or(&Value::Null);
        if let Some(named) = rule["keyAlias"].as_str() {
            given.insert(named.to_owned(), key.clone());
        }
        // Only inside a property string may a boolean be a word.
        let value = match value.as_str() {
            "on" | "yes" | "true" if rule["type"] == "boolean" => "1",
            "off" | "no" | "false" if rule["type"] == "boolean" => "0",
            value => value,
        };
        given.insert(rule["alias"].as_str().unwrap_or(key).to_owned(), value.to_owned());
    }
    check_all(format, &given)
}
