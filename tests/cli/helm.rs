//! Charts in the simulated cluster. The ignored tests need the real `helm`, which renders them.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::addons::map;
use crate::demo::Demo;

const PLANTED: &str = "planted-9c1e-walnut";
const LOCAL: &str = "[{ name: shop, chart: { path: shop } }]";
const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: { name: settings }
data: {{ toJson .Values.data }}
---
apiVersion: v1
kind: Secret
metadata: { name: login }
data: { word: {{ .Values.word | b64enc | quote }}, own: {{ randAlphaNum 9 | b64enc }} }
---
{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: { name: stock, annotations: { at: {{ randAlpha 9 }} } } }
"#;

fn with_chart(template: &str) -> Demo {
    let demo = Demo::for_addons();
    demo.write("shop/Chart.yaml", "{ apiVersion: v2, name: shop, version: 1.0.0 }");
    demo.write(
        "shop/values.yaml",
        "{ word: none, data: { a: chart, b: chart, c: chart, d: chart } }",
    );
    demo.write("shop/templates/all.yaml", template);
    demo.addons(LOCAL);
    demo
}

#[test]
fn with_no_helm_a_real_plan_says_how_to_get_it_and_a_simulation_goes_on() {
    let mut demo = with_chart(TEMPLATE);
    demo.0.env("POOLWRIGHT_HELM", "absent");
    let ran = demo.converge("");
    assert!(ran.to_string().contains("install Helm 3.17 or later"), "{ran}");
    demo.addons("");
    demo.converge("");
    assert_eq!(demo.object_names(), [""; 0]);

    demo.addons(LOCAL);
    let _site = demo.simulated_site(Default::default());
    demo.engine("plan cluster.yaml").refused(&["`helm`, which was not found", "https://helm.sh/"]);
}

#[test]
fn helm_gets_no_variable_of_ours_and_its_values_only_on_standard_input() {
    let mut demo = with_chart("");
    let seen = demo.path("seen").display().to_string();
    let script = format!(
        "#!/bin/sh\n[ $1 != version ] || exec echo v3.17.0\n\
         {{ echo \"$@\"; env; ulimit -d; ls -A; }} >{seen}.$$; cat >{seen}.values; mv {seen}.$$ {seen}\n"
    );
    let helm = demo.write("fake-helm", script);
    std::fs::set_permissions(&helm, std::fs::Permissions::from_mode(0o755)).unwrap();
    demo.0.env("POOLWRIGHT_HELM", helm.to_str().unwrap());
    demo.0.env("WORD", PLANTED);
    demo.set(
        "} }]",
        "}, values: { word: $(poolwright.secrets.word) } }]\nsecrets: { word: { env: WORD } }",
    );
    demo.plan();
    assert_eq!(demo.read("seen.values"), json!({ "word": PLANTED }).to_string());
    let seen = demo.read("seen");
    assert!(
        seen.ends_with("\n2097152\nchart\n") && !seen.contains(PLANTED) && !seen.contains("XDG"),
        "{seen}"
    );
}

#[test]
#[ignore = "needs helm"]
fn values_are_merged_a_saved_plan_pins_the_chart_and_no_secret_shows() {
    let demo = with_chart(TEMPLATE);
    demo.write("one.yaml", "data: { b: one, c: one, d: null }");
    demo.write("two.yaml", "\u{feff}data:\r\n  c: two\r\nword: $(poolwright.secrets.word)\r\n");
    demo.write("word", PLANTED);
    let values = "values-files: [one.yaml, two.yaml], values: { data: { e: $(poolwright.name) } }";
    demo.set("} }]", &format!("}}, {values} }}]\nsecrets: {{ word: {{ file: word }} }}"));
    let first = demo.converge("");
    let data = json!({ "a": "chart", "b": "one", "c": "two", "e": "demo" });
    assert_eq!(demo.site().object("settings").unwrap()["data"], data);

    demo.edit("shop/values.yaml", "a: chart", "a: newer");
    let plan = demo.sim("plan cluster.yaml --out saved.json").success();
    assert!(
        plan.stdout.contains("data.a: chart → newer")
            && plan.stdout.contains("chart: shop sha256:"),
        "{plan}"
    );
    demo.edit("shop/values.yaml", "a: newer", "a: moved");
    demo.sim("run saved.json --yes").refused(&["stale"]);
    // What the chart makes at random does not make it stale.
    demo.edit("shop/values.yaml", "a: moved", "a: newer");
    demo.sim("run saved.json --yes").success();

    demo.write("shop/templates/bad.yaml", "{{ fail .Values.word }}");
    let failed = demo.run("").refused(&["the add-on `shop`", "bad.yaml", "«redacted»"]);
    demo.assert_hides(
        PLANTED,
        &[&first.to_string(), &plan.to_string(), &demo.read("saved.json"), &failed.to_string()],
    );
}

#[test]
#[ignore = "needs helm"]
fn a_rendered_manifest_becomes_a_release_and_a_manifest_again_with_no_object_made_anew() {
    let demo = with_chart(TEMPLATE);
    let rendered = "[{ name: shop, file: rendered.yaml }]";
    demo.write("rendered.yaml", map("settings", "a: old, z: old") + &map("gone", ""));
    demo.addons(rendered);
    demo.converge("");
    demo.site().patch_object("settings", &json!({ "metadata": { "uid": "first" } }));

    demo.addons(LOCAL);
    demo.converge("");
    assert_eq!(demo.object_names(), ["settings", "stock", "login", "sh.helm.release.v1.shop"]);
    assert!(demo.site().object("settings").unwrap()["data"]["z"].is_null());

    demo.addons(rendered);
    assert_eq!(demo.planned(), ["replace addon/shop"]);
    demo.converge("");
    assert_eq!(demo.object_names(), ["gone", "settings", "stock"]);
    assert_eq!(demo.site().object("settings").unwrap()["metadata"]["uid"], "first");

    demo.addons("[{ name: shop, hand-over: true }]");
    demo.converge("");
    demo.addons(LOCAL);
    demo.run("").refused(&["ConfigMap default/settings exists, and is not this release's"]);
}

#[test]
#[ignore = "needs helm"]
fn a_chart_that_wants_all_the_memory_is_stopped() {
    let demo = with_chart("{{ repeat 2000000000 \"ab\" | len }}");
    demo.run("").refused(&["more than 2 GiB of memory"]);
}
