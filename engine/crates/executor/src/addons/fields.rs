//! Compares objects field by field, and shows the result without secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use poolwright_model::object::{CREATED_MARK, Object, is_built_in};
use poolwright_model::outlook::FieldChange;
use poolwright_model::text::printable;
use poolwright_model::yaml::{items, text};
use regex::Regex;
use serde_json::Value;

use super::hidden::{Hidden, MASK};
use crate::look::by_shape;

const MOST_FIELDS: usize = 100;
const LONGEST_VALUE: usize = 4000;
/// The server's and the tools' own.
const UNCOMPARED: [&str; 10] = [
    "apiVersion",
    "kind",
    "status",
    "metadata.name",
    "metadata.namespace",
    "metadata.creationTimestamp",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
];

/// A field, or a variable, that is named as secrets are.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?i-u)(pass|password|passwd|token|secret|credentials?|[a-z_-]key)(\]\.value)?$";
    Regex::new(name).expect("the pattern is tested")
});

/// Values by paths such as `spec.containers[main].image`. A list of plain values is one.
pub(super) type Fields<'a> = BTreeMap<String, &'a Value>;
/// A field, with what it is and what it would be.
pub(super) type Differing<'a> = (String, Option<&'a Value>, Option<&'a Value>);

pub(super) fn fields(body: &Value) -> Fields<'_> {
    let mark = format!("metadata.annotations.{CREATED_MARK}");
    let (mut found, mut waiting) = (Fields::new(), vec![(String::new(), body)]);
    while let Some((path, value)) = waiting.pop() {
        match value {
            _ if UNCOMPARED.contains(&path.as_str()) || path == mark => {}
            _ if is_leaf(value) => drop(found.insert(path, value)),
            Value::Object(map) => {
                waiting.extend(inner_paths(&path, value).into_iter().zip(map.values()))
            }
            _ => waiting.extend(inner_paths(&path, value).into_iter().zip(items(value))),
        }
    }
    found
}

fn is_leaf(value: &Value) -> bool {
    value.as_object().is_none_or(|map| map.is_empty()) && !items(value).any(Value::is_object)
}

/// Of a map's or a list's members, in order.
fn inner_paths(path: &str, value: &Value) -> Vec<String> {
    if let Value::Object(map) = value {
        let dot = if path.is_empty() { "" } else { "." };
        return map.keys().map(|key| format!("{path}{dot}{key}")).collect();
    }
    let names = BTreeSet::from_iter(items(value).filter_map(|item| item["name"].as_str()));
    let has_names = names.len() == items(value).count();
    let path = |(index, item): (usize, &Value)| match has_names {
        true => format!("{path}[{}]", text(&item["name"])),
        false => format!("{path}[{index}]"),
    };
    items(value).enumerate().map(path).collect()
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

/// Whether `live` plainly has all that is `wanted`. If not, only the server can tell: it drops
/// some values and respells others.
pub(super) fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, wanted) if is_empty(wanted) => true,
        (_, Value::Object(map)) => map.iter().all(|(key, value)| covers(&live[key], value)),
        (Value::Array(have), Value::Array(list)) => {
            have.len() == list.len() && have.iter().zip(list).all(|(a, b)| covers(a, b))
        }
        _ => live == wanted,
    }
}

pub(super) fn differing<'a>(from: &Fields<'a>, to: &Fields<'a>) -> Vec<Differing<'a>> {
    let paths = BTreeSet::from_iter(from.keys().chain(to.keys()));
    let pairs =
        paths.into_iter().map(|at| (at.clone(), from.get(at).copied(), to.get(at).copied()));
    pairs.filter(|(_, from, to)| from != to).collect()
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The fields of `object` that `ignore-drift` names. An empty one stands for all.
pub(super) fn ignored<'a>(entries: &'a [String], object: &Object) -> Vec<&'a str> {
    let own = format!("{}/{}", object.id.kind, object.id.name);
    let split = entries.iter().map(|entry| entry.split_once(' ').unwrap_or((entry, "")));
    split
        .filter(|(named, _)| *named == "*" || *named == own)
        .map(|(_, field)| field.trim())
        .collect()
}

/// The fields that are no drift: what the user ignores, and what is a controller's to fill in. That
/// is a field which the manifest leaves empty, a webhook's certificate, and an autoscaler's replicas.
pub(super) struct Theirs(Vec<String>);

impl Theirs {
    pub fn new(wanted: &Object, live: &Object, ignored: &[&str]) -> Self {
        let is_scaled = items(&live.body["metadata"]["managedFields"]).any(|entry| {
            entry["subresource"] == "scale" && entry["manager"] == "kube-controller-manager"
        });
        let empty = fields(&wanted.body).into_iter().filter(|(_, value)| is_empty(value));
        let named = ignored.iter().copied().chain(is_scaled.then_some("spec.replicas"));
        Self(empty.map(|(path, _)| path).chain(named.map(str::to_owned)).collect())
    }

    pub fn has(&self, path: &str) -> bool {
        path.ends_with(".caBundle") || self.0.iter().any(|outer| is_within(path, outer))
    }

    /// Gives `wanted` the `live` values of these fields, so that an apply leaves them as they are.
    pub fn keep(&self, wanted: &mut Value, live: &Value, path: &str) {
        if self.has(path) && !live.is_null() {
            return live.clone_into(wanted);
        }
        let members = |value| -> Vec<&Value> {
            Value::as_object(value)
                .map_or_else(|| items(value).collect(), |map| map.values().collect())
        };
        let live = Fields::from_iter(inner_paths(path, live).into_iter().zip(members(live)));
        let paths = inner_paths(path, wanted);
        let own: Vec<&mut Value> = match wanted {
            Value::Object(map) => map.values_mut().collect(),
            Value::Array(list) => list.iter_mut().collect(),
            _ => Vec::new(),
        };
        for (path, wanted) in paths.iter().zip(own) {
            self.keep(wanted, live.get(path).unwrap_or(&&Value::Null), path);
        }
    }
}

/// Leaves out what a `later` add-on overrides. The server may replace a map or a list whole, so
/// what stands beside such a field is left out too.
pub(super) fn leave_to_later(found: &mut Vec<Differing<'_>>, later: &Object) {
    let set = fields(&later.body);
    let is_keyed = is_built_in(&later.id.api_version);
    let lists = set.keys().filter_map(|path| {
        let mut starts = path.match_indices('[').map(|(at, _)| at);
        let whole = starts.find(|at| !is_keyed || path[at + 1..].starts_with(char::is_numeric))?;
        Some(path[..whole].to_owned())
    });
    let overridden = found.iter().filter(|(path, ..)| set.contains_key(path));
    let maps = overridden
        .map(|(path, ..)| path.rsplit_once('.').map_or(&**path, |(map, _)| map).to_owned());
    let theirs = Theirs(lists.chain(maps).collect());
    found.retain(|(path, ..)| !theirs.has(path));
}

pub(super) fn shown(found: &[Differing<'_>], object: &Object, hidden: &Hidden) -> Vec<FieldChange> {
    let show = |(path, from, to): &Differing<'_>| {
        let texts = [from, to].map(|value| {
            value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        });
        // If one side is a secret, the other is its forerunner or its successor.
        let is_secret = (object.id.kind == "Secret" && !path.starts_with("metadata.labels"))
            || (SECRET_NAME.is_match(path)
                && [from, to].iter().any(|it| it.is_some_and(Value::is_string)))
            || texts.iter().flatten().any(|text| hidden.is_in(text));
        let [from, to] = match texts {
            texts if is_secret => texts.map(|text| text.map(|_| MASK.to_owned())),
            [Some(from), Some(to)] => changed_lines(by_shape(from), by_shape(to)).map(Some),
            texts => texts.map(|text| text.map(by_shape)),
        };
        let fit = |text: String| match text.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) => format!("{}…", printable(&text[..end])),
            None => printable(&text).into_owned(),
        };
        FieldChange {
            field: printable(&hidden.mask(path)).into_owned(),
            from: from.map(fit),
            to: to.map(fit),
        }
    };
    let rest = found.len().saturating_sub(MOST_FIELDS);
    let more =
        (rest > 0).then(|| FieldChange { field: format!("and {rest} more"), from: None, to: None });
    found.iter().take(MOST_FIELDS).map(show).chain(more).collect()
}

/// Without the lines that both begin and end with.
fn changed_lines(from: String, to: String) -> [String; 2] {
    let [old, new] = [&from, &to].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    if from == to || old.len().max(new.len()) < 2 {
        return [from, to];
    }
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let (old, new) = (&old[start..], &new[start..]);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
    [old, new].map(|lines| lines[..lines.len() - end].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, rest: Value) -> Object {
        let body = json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "a" } });
        Object::new(body, None).unwrap().with(rest)
    }

    fn lines(found: &[Differing<'_>], object: &Object) -> Vec<String> {
        let mut hidden = Hidden::default();
        hidden.add(b"new-word\n");
        let line = |it: FieldChange| {
            format!("{} {} {}", it.field, it.from.unwrap_or_default(), it.to.unwrap_or_default())
        };
        shown(found, object, &hidden).into_iter().map(|it| line(it).replace(MASK, "#")).collect()
    }

    #[test]
    fn a_field_is_masked_on_both_sides_if_either_may_be_a_secret() {
        let pod = |image: &str, url: &str, password: &str, file: &str| {
            let env = json!([{ "name": "URL", "value": url }, { "name": "DB_PASSWORD", "value": password }]);
            let main = json!({ "name": "main", "image": image, "env": env });
            object("Pod", json!({ "spec": { "containers": [main], "file": file } }))
        };
        let (old, new) =
            (pod("x:1", "at old", "p", "a\nb\nc\n"), pod("x:2", "at new-word", "q", "a\nB\nc\n"));
        assert_eq!(
            lines(&differing(&fields(&old.body), &fields(&new.body)), &new),
            [
                "spec.containers[main].env[DB_PASSWORD].value # #",
                "spec.containers[main].env[URL].value # #",
                "spec.containers[main].image x:1 x:2",
                "spec.file b\n B\n",
            ]
        );
        let [old, new] =
            ["YQ==", "Yg=="].map(|it| object("Secret", json!({ "data": { "k": it } })));
        assert_eq!(lines(&differing(&fields(&old.body), &fields(&new.body)), &new), ["data.k # #"]);
    }

    #[test]
    fn what_controllers_fill_in_is_no_drift() {
        let body = |rules: Value, bundle: &str, n: u32| json!({ "rules": rules, "spec": { "hook": { "caBundle": bundle }, "replicas": n, "size": n, "sizes": n } });
        let wanted = object("K", body(json!([]), "dummy", 1));
        let scaled = json!([{ "manager": "kube-controller-manager", "subresource": "scale" }]);
        let live = object("K", body(json!([{ "verbs": ["get"] }]), "real", 2));
        let live = live.with(json!({ "metadata": { "managedFields": scaled } }));
        assert!(!covers(&live.body, &wanted.body));
        let mut found = differing(&fields(&live.body), &fields(&wanted.body));
        let entries = ["K/a spec.size".to_owned(), "K/b".to_owned()];
        let theirs = Theirs::new(&wanted, &live, &ignored(&entries, &wanted));
        found.retain(|(path, ..)| !theirs.has(path));
        let mut kept = wanted.body.clone();
        theirs.keep(&mut kept, &live.body, "");
        assert_eq!(differing(&fields(&live.body), &fields(&kept)), found);
        assert_eq!(lines(&found, &wanted), ["spec.sizes 2 1"]);
    }
}
