use poolwright_document::{Document, check_settings, inputs};
use serde_json::{Map, json};

use crate::yaml;

fn schema() -> String {
    yaml(
        "{ type: object, additionalProperties: false, required: [name],
           properties: { name: { type: string }, ha: { type: boolean }, tags: { type: array },
             pool: { anyOf: [{ $ref: '#/$defs/Pool' }, { type: 'null' }] },
             labels: { additionalProperties: { type: string } } },
           $defs: { Pool: { type: object, properties: { size: { type: integer }, version: { type: string } } } } }",
    )
    .to_string()
}

#[test]
fn set_is_typed_by_the_schema_and_wins_over_files() {
    let file = Document::parse("v.yaml", "name: file\npool: { size: 1, other: 2 }").unwrap();
    let sets = [
        "name=007",
        "ha=true",
        "tags=[a, b]",
        "pool.size=3",
        "pool.version=1.30",
        "labels.a\\.io/b=true",
    ];
    assert_eq!(
        inputs(&schema(), &[file], &sets.map(String::from)).unwrap(),
        json!({ "name": "007", "ha": true, "tags": ["a", "b"], "labels": { "a.io/b": "true" },
                "pool": { "size": 3, "version": "1.30", "other": 2 } })
    );
}

#[test]
fn a_key_for_anchors_is_an_input_only_if_the_program_takes_it() {
    let file = [Document::parse("v.yaml", "x-name: &name a\nname: *name\n---\n").unwrap()];
    assert_eq!(inputs(&schema(), &file, &[]).unwrap(), json!({ "name": "a" }));
    assert_eq!(inputs("{}", &file, &[]).unwrap(), json!({ "name": "a", "x-name": "a" }));
}

#[test]
fn a_bad_input_is_blamed_on_where_it_came_from() {
    let file = Document::parse("v.yaml", "\nha: 1").unwrap();
    let sets = ["pool.size=many", "tgs=[]", "loose"].map(String::from);
    let found = inputs(&schema(), &[file], &sets).unwrap_err().to_string();
    for expected in [
        "v.yaml:2:1: ha: expected true or false, found a number",
        "--set pool.size=many: pool.size: expected a whole number, found text",
        "--set tgs=[]: tgs: unknown key `tgs`\n  help: did you mean `tags`?",
        "--set loose: expected KEY=VALUE",
        "inputs: name: `name` is missing",
    ] {
        assert!(found.contains(expected), "{expected} is not in\n{found}");
    }
}

#[test]
fn settings_problems_point_into_the_document() {
    let problems = check_settings(&schema(), &json!({ "name": 1 }), "/flavour/settings");
    assert_eq!(
        Vec::from_iter(problems.iter().map(|problem| &problem.path)),
        ["/flavour/settings/name"]
    );
}

#[test]
fn a_schema_cannot_fetch_loop_or_explode() {
    let doubling = |n: usize| {
        let next = json!({ "$ref": format!("#/$defs/{}", n + 1) });
        (n.to_string(), if n == 18 { json!(false) } else { json!({ "anyOf": [next, next] }) })
    };
    for (schema, reason) in [
        (json!({ "$ref": "http://127.0.0.1:1/schema" }), "does not point into the schema"),
        (json!({ "$ref": "file:///schema.json" }), "does not point into the schema"),
        (json!({ "allOf": [{ "$ref": "#" }] }), "refers to itself"),
        (
            json!({ "$ref": "#/$defs/0", "$defs": Map::from_iter((0..=18).map(doubling)) }),
            "more than 50000 parts",
        ),
        (json!({ "pattern": "(a*)\\1" }), "unusable"),
    ] {
        let problems = check_settings(&schema.to_string(), &json!("a"), "");
        assert!(problems[0].message.contains(reason), "{problems:?}");
    }
}
