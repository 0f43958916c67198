//! Machines that others set up, and holding a cluster file to what `inspect` units found on them.

use std::collections::BTreeMap;

use poolwright_wit::REDACTED;
use serde_json::{Value, json};

use crate::flavour::*;

/// Whether the machine runs as others set it up.
pub fn is_adopted(machine: &Machine) -> bool {
    serde_json::from_str::<Value>(&machine.extra).is_ok_and(|extra| extra["adopted"] == true)
}

/// The YAML documents that each `inspect` unit printed, by its name. The host gives them once,
/// during `engine adopt`, and refuses the adoption if the flavour answers with problems.
pub fn inspection(machine: &Machine) -> Option<BTreeMap<String, Vec<Value>>> {
    let mut extra: Value = serde_json::from_str(&machine.extra).ok()?;
    serde_json::from_value(extra.get_mut("inspection")?.take()).ok()
}

/// An ordinary machine's units without those that set it up, and with `own` in place of their
/// namesakes. `settings` marks the machine as outdated whenever it changes.
pub fn units(ordinary: Vec<Unit>, own: Vec<Unit>, settings: Step) -> Vec<Unit> {
    let sets_up = |unit: &Unit| {
        unit.mode != Mode::Once
            || matches!(
                unit.moment,
                Moment::Prepare | Moment::Initialise | Moment::Join | Moment::AfterJoin
            )
    };
    let mut units = ordinary;
    units.retain(|unit| !sets_up(unit) && own.iter().all(|own| own.name != unit.name));
    units.extend(own);
    units.push(
        unit::converge("settings", Moment::AfterJoin, Impact::NewMachinesOnly).step(settings),
    );
    units
}

/// A value that a machine has, and that a new one would not get.
#[derive(Debug, Clone, PartialEq)]
pub struct Lack {
    /// The keys that lead to it.
    pub path: Vec<String>,
    /// Of a list, only the items that are missing.
    pub found: Value,
}

impl Lack {
    /// A document with only this value, on one line.
    pub fn document(&self) -> Value {
        self.path.iter().rev().fold(self.found.clone(), |value, key| json!({ key: value }))
    }
}

/// What `found` has and `wanted` does not. A secret on either side matches anything, and so do an
/// empty value and an absent one.
pub fn lacking(found: &Value, wanted: &Tree) -> Vec<Lack> {
    let here = |found: Value| vec![Lack { path: Vec::new(), found }];
    match (found, wanted) {
        (Value::Object(fields), _) => {
            let of_key = |(key, value): (&String, &Value)| {
                let mut lacks = lacking(value, wanted.get(&[key]).unwrap_or(&Tree::Null));
                lacks.iter_mut().for_each(|lack| lack.path.insert(0, key.clone()));
                lacks
            };
            fields.iter().flat_map(of_key).collect()
        }
        (Value::Array(items), _) => {
            let all = if let Tree::List(all) = wanted { all.as_slice() } else { &[] };
            let is_missing = |item: &&Value| !all.iter().any(|it| lacking(item, it).is_empty());
            let missing = Vec::from_iter(items.iter().filter(is_missing).cloned());
            if missing.is_empty() { Vec::new() } else { here(missing.into()) }
        }
        (Value::Null, _) | (Value::Bool(false), Tree::Null) => Vec::new(),
        (_, Tree::Null) if *found == "" => Vec::new(),
        (_, Tree::Text(text)) if text.references().next().is_some() => Vec::new(),
        _ if *wanted != Tree::Null && matches(&plain(found), &plain_tree(wanted)) => Vec::new(),
        _ => here(found.clone()),
    }
}

/// Whether what was `found` is `wanted`, as far as the host has let it be seen.
fn matches(found: &str, wanted: &str) -> bool {
    found == wanted || (found.contains(REDACTED) && !wanted.is_empty())
}

/// Text without quotes, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The same for a tree.
pub fn plain_tree(tree: &Tree) -> String {
    if let Tree::Text(text) = tree { text.to_string() } else { tree.json().to_string() }
}

/// A problem at `path` unless the cluster's `what` is what the file says. The help is `write`, with
/// the cluster's value in place of `{}`.
pub fn differs(path: &str, what: &str, found: &str, wanted: &str, write: &str) -> Option<Problem> {
    let shown =
        |text: &str| if text.is_empty() { "not set".to_owned() } else { format!("`{text}`") };
    let message =
        format!("{what} is {} in the cluster, and {} in the file", shown(found), shown(wanted));
    let help = match found {
        "" => "take it out of the file".to_owned(),
        _ => format!("write `{}`", write.replace("{}", found)),
    };
    (!matches(found, wanted)).then(|| Problem::new(path, message).help(help))
}

/// The pod ranges, the service ranges and the DNS domain, with commas between several ranges.
pub fn networking(cluster: &Cluster, dns_domain: &str, found: [&str; 3]) -> Vec<Problem> {
    let (pods, services) = (cluster.pod_ranges.join(","), cluster.service_ranges.join(","));
    let problems = [
        differs("/pod-ranges", "the pod range", found[0], &pods, "pod-ranges: [{}]"),
        differs(
            "/service-ranges",
            "the service range",
            found[1],
            &services,
            "service-ranges: [{}]",
        ),
        differs(
            "/flavour/settings/dns-domain",
            "the DNS domain",
            found[2],
            dns_domain,
            "dns-domain: {}",
        ),
    ];
    problems.into_iter().flatten().collect()
}

/// `found` is a URL or `HOST:PORT`.
pub fn endpoint(cluster: &Cluster, found: &str) -> Option<Problem> {
    let found = found.trim_start_matches("https://").trim_end_matches('/');
    let has_port = found.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let found = if has_port { found.to_owned() } else { format!("{found}:6443") };
    let write = "endpoint: { address: \"{}\" }`, or, if the control planes hold it in turn, `vip";
    differs("/endpoint", "the endpoint", &found, &cluster.endpoint.to_string(), write)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_new_machine_would_miss_is_lacking() {
        let found = json!({
            "same": 3, "off": false, "empty": "", "hidden": REDACTED, "secret": "x",
            "deep": { "other": "a", "list": ["kept", "lost"] }, "unmet": REDACTED,
        });
        let wanted = tree!({
            "same": "3", "hidden": "y", "secret": secret("s"), "more": 1,
            "deep": { "other": "b", "list": ["new", "kept"] },
        });
        let mut lacks =
            Vec::from_iter(lacking(&found, &wanted).iter().map(|it| it.document().to_string()));
        lacks.sort();
        let expected = [
            r#"{"deep":{"list":["lost"]}}"#,
            r#"{"deep":{"other":"a"}}"#,
            r#"{"unmet":"«redacted»"}"#,
        ];
        assert_eq!(lacks, expected);
    }
}
