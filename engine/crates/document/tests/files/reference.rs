//! The tables of docs/reference/cluster-file.md come from the schemas. `UPDATE_DOCS=1` rewrites them.

use std::collections::{BTreeSet, VecDeque};

use poolwright_document::{cluster_schema, site_schema};
use serde_json::Value;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/reference/cluster-file.md");
const MARK: &str =
    "<!-- The rest is generated from the schemas by the document crate's tests. -->\n";
/// A definition that has every key of another lists only its own.
const EXTENDS: [(&str, &str); 3] =
    [("Pool", "Region"), ("Region", "Defaults"), ("DataDisk", "Disk")];

struct Tables<'a> {
    schema: &'a Value,
    /// Definitions that a table has linked to.
    pending: VecDeque<&'a str>,
}

impl<'a> Tables<'a> {
    fn kind(&mut self, schema: &'a Value) -> String {
        if let Some(name) = schema["$ref"].as_str().and_then(|to| to.strip_prefix("#/$defs/")) {
            let definition = &self.schema["$defs"][name];
            if definition.get("properties").is_none() && definition.get("format").is_none() {
                return self.kind(definition);
            }
            self.pending.push_back(name);
            return format!("[{name}](#{})", name.to_lowercase());
        }
        let present = |value: &&Value| !value.is_null() && value["type"] != "null";
        let list =
            |keyword: &str| schema[keyword].as_array().map(|list| list.iter().filter(present));
        if let Some(branches) = list("anyOf").or(list("oneOf")) {
            return branches.map(|branch| self.kind(branch)).collect::<Vec<_>>().join(" or ");
        }
        let choices = list("enum").map(Vec::from_iter).or(schema.get("const").map(|one| vec![one]));
        if let Some(choices) = choices {
            return Vec::from_iter(choices.iter().map(|c| format!("`{}`", c.as_str().unwrap())))
                .join(" or ");
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap() {
            "array" => format!("list of {}", self.kind(&schema["items"])),
            "object" if schema["additionalProperties"].is_object() => {
                format!("map of {}", self.kind(&schema["additionalProperties"]))
            }
            "object" => "map".into(),
            "string" => "text".into(),
            "integer" => "number".into(),
            other => other.into(),
        }
    }

    fn section(&mut self, heading: &str, name: &str, schema: &'a Value) -> String {
        let mut text = format!("\n{heading} {name}\n\n{}\n", prose(schema));
        let Some(properties) = schema["properties"].as_object() else { return text };
        let base = EXTENDS.iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        if let Some(base) = base {
            text += &format!("It also takes the keys of [{base}](#{}).\n", base.to_lowercase());
        }
        let inherited = &self.schema["$defs"][base.unwrap_or_default()]["properties"];
        text += "\n| Key | Value | Meaning |\n|---|---|---|\n";
        for (key, property) in properties.iter().filter(|(key, _)| inherited.get(key).is_none()) {
            let required =
                schema["required"].as_array().is_some_and(|keys| keys.iter().any(|k| k == key));
            let default = &property["default"];
            let default = (default.is_string() || default.is_number() || default.is_boolean())
                .then(|| format!(" Default: `{}`.", default.to_string().trim_matches('"')));
            let (mark, kind) = (if required { " (required)" } else { "" }, self.kind(property));
            let meaning = prose(property) + &default.unwrap_or_default();
            text += &format!("| `{key}`{mark} | {kind} | {} |\n", meaning.trim());
        }
        text
    }
}

fn prose(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

#[test]
fn the_reference_matches_the_schemas() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut expected = format!("{}{MARK}", page.split_once(MARK).unwrap().0);
    let mut done = BTreeSet::new();
    for (title, schema) in
        [("Cluster file keys", cluster_schema()), ("Site file keys", site_schema())]
    {
        let mut tables = Tables { schema: &schema, pending: VecDeque::new() };
        expected += &tables.section("##", title, &schema);
        while let Some(name) = tables.pending.pop_front() {
            if done.insert(name.to_owned()) {
                expected += &tables.section("###", name, &schema["$defs"][name]);
            }
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    assert!(
        page == expected,
        "docs/reference/cluster-file.md is out of date; run this test with UPDATE_DOCS=1"
    );
}

#[test]
fn the_example_on_the_page_is_valid() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let example = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(crate::check(example).unwrap().pools["workers"].size, 5);
}
