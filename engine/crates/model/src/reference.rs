//! `$(poolwright.…)` in an add-on: a secret, or a fact of the cluster.
//!
//! They are filled in after the YAML is read, and only inside strings, so no value can change the
//! shape of an object. The prefix keeps them apart from the `$(VARIABLE)` of a pod's command.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::text::suggest;
use crate::yaml::{strings, text};

const START: &str = "$(poolwright.";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    /// A name under `secrets`.
    Secret(String),
    Fact(Fact),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Name,
    EndpointHost,
    EndpointPort,
    PodRange,
    PodRanges,
    ServiceRange,
    ServiceRanges,
    KubernetesVersion,
}

const FACTS: [(&str, Fact); 8] = [
    ("name", Fact::Name),
    ("endpoint.host", Fact::EndpointHost),
    ("endpoint.port", Fact::EndpointPort),
    ("pod-range", Fact::PodRange),
    ("pod-ranges", Fact::PodRanges),
    ("service-range", Fact::ServiceRange),
    ("service-ranges", Fact::ServiceRanges),
    ("kubernetes-version", Fact::KubernetesVersion),
];

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Base64,
    Json,
    Number,
}

const FILTERS: [(&str, Filter); 3] =
    [("base64", Filter::Base64), ("json", Filter::Json), ("number", Filter::Number)];

enum Part<'a> {
    Text(&'a str),
    Value(Reference, Option<Filter>),
}

fn named<T: Copy>(what: &str, name: &str, known: &[(&str, T)]) -> Result<T> {
    let found = known.iter().find(|(word, _)| *word == name).map(|(_, item)| *item);
    found.ok_or_else(|| {
        Failure::invalid(format!("there is no {what} `{name}`"))
            .help(suggest(name, known.iter().map(|(word, _)| *word)))
    })
}

fn parts(mut rest: &str) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    while let Some((before, after)) = rest.split_once(START) {
        if let Some(before) = before.strip_suffix('$') {
            parts.extend([Part::Text(before), Part::Text(START)]);
            rest = after;
            continue;
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.| ".contains(c);
        let closed = after.split_once(')').filter(|(inside, _)| inside.chars().all(is_plain));
        let (inside, after) = closed.ok_or_else(|| {
            Failure::invalid(format!("a `{START}` has no `)` after its name"))
                .help(format!("write `${START}` for these very characters"))
        })?;
        let (name, filter) = inside.split_once('|').map_or((inside, None), |(n, f)| (n, Some(f)));
        let filter = filter.map(|filter| named("filter", filter.trim(), &FILTERS)).transpose()?;
        let reference = match name.trim().strip_prefix("secrets.") {
            Some(secret) => Reference::Secret(secret.to_owned()),
            None => Reference::Fact(named("fact", name.trim(), &FACTS)?),
        };
        parts.extend([Part::Text(before), Part::Value(reference, filter)]);
        rest = after;
    }
    parts.push(Part::Text(rest));
    parts.retain(|part| !matches!(part, Part::Text("")));
    Ok(parts)
}

/// What `value` refers to.
pub fn all_in(value: &Value) -> Result<Vec<Reference>> {
    match value {
        Value::String(text) => {
            let reference = |part| if let Part::Value(it, _) = part { Some(it) } else { None };
            Ok(parts(text)?.into_iter().filter_map(reference).collect())
        }
        Value::Array(list) => Ok(list.iter().map(all_in).collect::<Result<Vec<_>>>()?.concat()),
        Value::Object(map) if map.keys().any(|key| key.contains(START)) => {
            Err(Failure::invalid(format!("a key holds `{START}…)`, which only a value can")))
        }
        Value::Object(map) => Ok(map.values().map(all_in).collect::<Result<Vec<_>>>()?.concat()),
        _ => Ok(Vec::new()),
    }
}

pub fn fill(value: &mut Value, look_up: &dyn Fn(&Reference) -> Vec<u8>) -> Result<()> {
    for (at, string) in strings(value).into_iter().filter(|(_, s)| text(s).contains(START)) {
        *string = filled(text(string), look_up).map_err(|failure| failure.during(at))?;
    }
    Ok(())
}

fn filled(text: &str, look_up: &dyn Fn(&Reference) -> Vec<u8>) -> Result<Value> {
    let (parts, mut whole) = (parts(text)?, String::new());
    for part in &parts {
        let (bytes, filter) = match part {
            Part::Text(text) => (text.as_bytes().to_vec(), None),
            Part::Value(reference, filter) => (look_up(reference), *filter),
        };
        let text = str::from_utf8(&bytes)
            .map_err(|_| Failure::invalid("the secret is not text").help("add `|base64`"));
        match filter {
            None => whole.push_str(text?),
            Some(Filter::Base64) => BASE64_STANDARD.encode_string(&bytes, &mut whole),
            Some(Filter::Json) => whole.push_str(&Value::from(text?).to_string()),
            Some(Filter::Number) => {
                let number = text?.parse::<i64>().ok().filter(|_| parts.len() == 1);
                let refusal = "`|number` needs a whole number, and nothing beside it";
                return number.map(Value::from).ok_or_else(|| Failure::invalid(refusal));
            }
        }
    }
    Ok(whole.into())
}

/// A secret of one line is that line, without what an editor or `echo` puts around it.
pub fn as_meant(secret: &[u8]) -> &[u8] {
    let Ok(text) = str::from_utf8(secret) else { return secret };
    let line = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if line.contains('\n') { secret } else { line.as_bytes() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn look_up(reference: &Reference) -> Vec<u8> {
        match reference {
            Reference::Secret(_) => b"a\"b: $(poolwright.name)".into(),
            Reference::Fact(_) => b"6443".into(),
        }
    }

    #[test]
    fn a_value_stays_text_and_other_dollars_stay_as_they_are() {
        let mut value = json!([
            "<$(poolwright.secrets.s)>",
            { "k": "$(poolwright.secrets.s | json)" },
            "$(poolwright.endpoint.port|base64)",
            "$(poolwright.endpoint.port|number)",
            "$(poolwright.endpoint.port)",
            "$$(poolwright.name) $(POD_NAME) $$(KEPT) ${cluster.name}",
        ]);
        fill(&mut value, &look_up).unwrap();
        let expected = json!([
            "<a\"b: $(poolwright.name)>",
            { "k": r#""a\"b: $(poolwright.name)""# },
            "NjQ0Mw==",
            6443,
            "6443",
            "$(poolwright.name) $(POD_NAME) $$(KEPT) ${cluster.name}",
        ]);
        assert_eq!(value, expected);
    }

    #[test]
    fn a_wrong_reference_is_named() {
        for (text, message) in [
            ("$(poolwright.pod-rnage)", "there is no fact `pod-rnage`"),
            ("$(poolwright.name|hex)", "there is no filter `hex`"),
            ("$(poolwright.name\npassword: x)", "a `$(poolwright.` has no `)` after its name"),
        ] {
            assert_eq!(all_in(&json!(text)).unwrap_err().message, message);
        }
    }

    #[test]
    fn a_line_loses_its_ending_and_a_certificate_keeps_it() {
        assert_eq!(as_meant("\u{feff}word \r\n".as_bytes()), b"word ");
        assert_eq!(as_meant(b"one\ntwo\n"), b"one\ntwo\n");
        assert_eq!(as_meant(b"\xff\n"), b"\xff\n");
    }
}
