//! Add-ons in the simulated cluster: order, ownership, drift, secrets and hooks.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::demo::{Demo, FILE};
use crate::secrets::bytes_under;

const PLANTED: &str = "planted-4417-orchid";

pub fn map(name: &str, data: &str) -> String {
    format!(
        "---\n{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: {name} }}, data: {{ {data} }} }}\n"
    )
}

fn job(name: &str, hook: &str, image: &str) -> String {
    let metadata = format!("{{ name: {name}, annotations: {{ helm.sh/hook: '{hook}' }} }}");
    let spec =
        format!("{{ template: {{ spec: {{ containers: [{{ name: a, image: {image} }}] }} }} }}");
    format!("---\n{{ apiVersion: batch/v1, kind: Job, metadata: {metadata}, spec: {spec} }}\n")
}

impl Demo {
    /// One machine, with no objects of the flavour's.
    pub fn for_addons() -> Self {
        let demo = Self::new(&[]);
        demo.addons("");
        demo
    }

    /// The file, with these add-ons, and whatever lines follow them.
    pub fn addons(&self, list: &str) {
        let file = FILE
            .replace("v1.33.4", "v1.33.4, settings: { cni: none }")
            .replace("size: 2", "size: 0");
        self.write(
            "cluster.yaml",
            format!("{file}addons: {}\n", if list.is_empty() { "[]" } else { list }),
        );
    }

    pub fn object_names(&self) -> Vec<String> {
        self.site().objects().into_iter().map(|object| object.name).collect()
    }

    /// The plan's changes as a person reads them.
    pub fn shown(&self) -> String {
        let plan = self.sim("plan cluster.yaml").success().stdout;
        let lines = plan.lines().skip(2).take_while(|line| !line.is_empty());
        Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
            .join("\n")
    }

    #[track_caller]
    pub fn assert_hides(&self, secret: &str, texts: &[&str]) {
        let state = bytes_under(&self.path(".poolwright"));
        for form in [secret.to_owned(), BASE64_STANDARD.encode(secret)] {
            for text in texts.iter().copied().chain([&*String::from_utf8_lossy(&state)]) {
                assert!(!text.contains(&form), "{form} is in {:.2000}", text);
            }
        }
    }
}

#[test]
fn they_are_applied_in_order_and_removed_in_reverse() {
    let demo = Demo::for_addons();
    demo.addons(
        "[{ name: m, file: m.yaml }, { name: z, file: z.yaml }, { name: a, file: a.yaml }]",
    );
    for name in ["m", "z", "a"] {
        demo.write(&format!("{name}.yaml"), map(name, "k: v") + &map(&format!("{name}2"), ""));
    }
    let order =
        ["addon/m apply: done", "addon/z apply", "addon/a apply", "demo-control-1 wait for Ready"];
    demo.converge("").assert_order(&order);

    demo.write("z.yaml", map("z", "l: w") + &map("new", ""));
    assert_eq!(
        demo.shown(),
        "~ update addon/z its manifest has changed\n~ ConfigMap default/z\ndata.k: v → none\n\
         data.l: none → w\n+ ConfigMap default/new\n- ConfigMap default/z2"
    );
    demo.converge("");
    assert_eq!(demo.site().object("z").unwrap()["data"], json!({ "l": "w" }));

    // What a later add-on drops may need the operator that an earlier one has.
    demo.addons("[{ name: z, file: z.yaml }]");
    demo.write("z.yaml", map("z", "l: w"));
    let order =
        ["addon/a delete: done", "addon/z delete what it no longer has: done", "addon/m delete"];
    demo.converge("").assert_order(&order);
    assert_eq!(demo.object_names(), ["z"]);
}

#[test]
fn only_what_the_engine_created_and_no_addon_wants_is_deleted() {
    let demo = Demo::for_addons();
    let claim = "---\n{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: { name: data } }\n";
    demo.write("theirs.yaml", map("coredns", "a: '1', b: '1'"));
    demo.write("old.yaml", map("moves", "a: '1', b: '1'") + &map("goes", "") + claim);
    demo.addons("[{ name: theirs, file: theirs.yaml }, { name: old, file: old.yaml }]");
    demo.converge("");
    demo.addons("[{ name: theirs, hand-over: true }, { name: old, file: old.yaml }]");
    assert_eq!(demo.shown(), "~ update addon/theirs it is handed over, and keeps running");
    demo.converge("");

    demo.write("new.yaml", map("moves", "a: '2'") + &map("coredns", "a: '2'"));
    demo.addons("[{ name: new, file: new.yaml }]");
    let removal =
        "- ConfigMap default/goes\n= PersistentVolumeClaim default/data (stays in the cluster)";
    assert!(demo.shown().contains(removal), "{}", demo.shown());
    demo.site().patch_object("moves", &json!({ "metadata": { "uid": "first" } }));
    demo.converge("");
    let moved = demo.site().object("moves").unwrap();
    assert_eq!(
        [&moved["metadata"]["uid"], &moved["data"]],
        [&json!("first"), &json!({ "a": "2" })]
    );

    demo.addons("");
    let ran = demo.converge("");
    assert!(
        ran.stderr.contains("default/coredns is left, as the engine did not create it"),
        "{ran}"
    );
    assert_eq!(demo.object_names(), ["coredns", "data"]);
    assert_eq!(demo.site().object("coredns").unwrap()["data"], json!({ "a": "2", "b": "1" }));
}

#[test]
fn of_two_addons_that_set_one_object_the_later_keeps_the_last_word() {
    let demo = Demo::for_addons();
    demo.write("base.yaml", map("shared", "a: base, b: base"));
    demo.write("patch.yaml", map("shared", "b: patch"));
    demo.addons("[{ name: base, file: base.yaml }, { name: patch, file: patch.yaml }]");
    demo.converge("");
    demo.edit("base.yaml", "a: base", "a: newer");
    assert_eq!(demo.planned(), ["update addon/base", "update addon/patch"]);
    demo.converge("");
    assert_eq!(
        demo.site().object("shared").unwrap()["data"],
        json!({ "a": "newer", "b": "patch" })
    );
}

#[test]
fn drift_is_shown_and_put_back_unless_it_is_ignored() {
    let demo = Demo::for_addons();
    demo.write(
        "a.yaml",
        map("edited", "k: v, free: v") + &map("deleted", "") + &job("once", "", "x"),
    );
    demo.addons("[{ name: a, file: a.yaml, ignore-drift: [ConfigMap/edited data.free] }]");
    demo.converge("");
    demo.site().patch_object("edited", &json!({ "data": { "free": "w", "added": "w" } }));
    demo.site().delete_object("once");
    demo.assert_settled();

    demo.site().patch_object("edited", &json!({ "data": { "k": "\u{1b}[2J" } }));
    demo.site().delete_object("deleted");
    let shown = demo.shown();
    assert!(
        shown.starts_with("~ update addon/a drift: its objects were changed in the cluster"),
        "{shown}"
    );
    assert!(
        shown.contains("~ ConfigMap default/edited (drift)\ndata.k: ") && !shown.contains('\u{1b}')
    );
    assert!(shown.ends_with("→ v\n+ ConfigMap default/deleted (drift: it was deleted)"), "{shown}");
    demo.converge("");
    assert_eq!(demo.object_names(), ["deleted", "edited"]);
    let data = json!({ "k": "v", "free": "w", "added": "w" });
    assert_eq!(demo.site().object("edited").unwrap()["data"], data);
}

#[test]
fn secrets_and_facts_are_filled_in_and_no_secret_is_shown_or_stored() {
    let demo = Demo::for_addons();
    let secret = format!(
        "{{ apiVersion: v1, kind: Secret, metadata: {{ name: s }}, stringData: {{ own: {PLANTED}-inline }} }}"
    );
    let facts = "api: '$(poolwright.endpoint.host):$(poolwright.endpoint.port)', pods: $(poolwright.pod-range)";
    demo.write(
        "a.yaml",
        map("facts", facts) + &map("url", "url: 'db://u:$(poolwright.secrets.word)@h'"),
    );
    demo.write("word", format!("{PLANTED}-1\n"));
    demo.addons(&format!(
        "[{{ name: a, file: a.yaml }}, {{ name: s, manifest: '{secret}' }}]\nsecrets: {{ word: {{ file: word }} }}"
    ));
    let first = demo.converge("-v");
    let facts = json!({ "api": "192.168.0.200:6443", "pods": "10.244.0.0/16" });
    assert_eq!(demo.site().object("facts").unwrap()["data"], facts);
    // The simulator keeps a digest of each secret.
    let digest = |text: &str| format!("digest-{}", poolwright_model::text::sha256(text));
    assert_eq!(
        demo.site().object("url").unwrap()["data"]["url"],
        digest(&format!("db://u:{PLANTED}-1@h"))
    );

    demo.write("word", format!("{PLANTED}-2"));
    demo.set("-inline", "-edited");
    let plan = demo.sim("plan cluster.yaml --steps --out saved.json --report plan.html").success();
    assert!(plan.stdout.contains("data.own: «redacted» → «redacted»"), "{plan}");
    let (json, saved, page) =
        (demo.plan().to_string(), demo.read("saved.json"), demo.read("plan.html"));
    assert!(page.contains("data.url"));
    let second = demo.sim("run saved.json --yes -v").success();
    demo.assert_settled();
    let encoded = BASE64_STANDARD.encode(format!("{PLANTED}-edited"));
    assert_eq!(demo.site().object("s").unwrap()["data"]["own"], digest(&encoded));
    demo.assert_hides(
        &PLANTED[..18],
        &[&first.to_string(), &plan.to_string(), &json, &saved, &page, &second.to_string()],
    );

    // The stored document has no manifests, and is still enough for this.
    std::fs::remove_file(demo.path("cluster.yaml")).unwrap();
    demo.sim("reboot --all --yes").success();
    assert_eq!(demo.object_names(), ["facts", "url", "s"]);
}

#[test]
fn a_job_is_replaced_and_another_immutable_field_is_refused_by_the_plan() {
    let demo = Demo::for_addons();
    let class = "---\n{ apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: { name: fast }, parameters: { a: b } }\n";
    demo.write("a.yaml", job("setup", "", "x1") + class);
    demo.addons("[{ name: a, file: a.yaml }]");
    demo.converge("");
    demo.edit("a.yaml", "x1", "x2");
    assert!(demo.shown().contains("± Job default/setup (deleted, and run again)"));
    demo.converge("");
    assert!(demo.site().object("setup").unwrap()["spec"].to_string().contains("x2"));

    demo.edit("a.yaml", "a: b", "a: c");
    demo.run("").refused(&["parameters: field is immutable", "delete StorageClass fast"]);
}

#[test]
fn a_rendered_charts_hooks_run_only_at_their_own_event() {
    let demo = Demo::for_addons();
    let hooks = ["pre-delete", "test", "post-install", "pre-upgrade", "pre-install, pre-upgrade"];
    let hooks = hooks.map(|hook| job(&hook.replace(", ", "-"), hook, "x"));
    demo.write("a.yaml", hooks.concat() + &map("main", "k: v"));
    demo.addons("[{ name: a, file: a.yaml }]");
    let ran = demo.converge("");
    assert!(ran.to_string().contains("pre-delete is left out, as it is a Helm hook"), "{ran}");
    assert_eq!(demo.object_names(), ["main", "post-install", "pre-install-pre-upgrade"]);

    demo.edit("a.yaml", "k: v", "k: w");
    demo.site().delete_object("post-install");
    demo.converge("");
    assert_eq!(demo.object_names(), ["main", "pre-install-pre-upgrade", "pre-upgrade"]);
}
