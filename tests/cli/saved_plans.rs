//! A saved plan is applied as it was reviewed, or not at all.

use crate::demo::Demo;
use crate::support::repository;

fn saved(demo: &Demo) {
    demo.sim("plan cluster.yaml --out saved.json").success();
}

#[test]
fn a_saved_plan_is_applied_once_whatever_the_file_says_by_then() {
    let demo = Demo::new(&[]);
    saved(&demo);
    demo.set("size: 2", "size: 5");
    demo.sim("run saved.json --yes --skip-bootstrap")
        .refused(&["would change what the saved plan does"]);
    demo.sim("run saved.json --yes").success();
    assert_eq!(demo.vm_names().len(), 3);
    demo.sim("run saved.json --yes").refused(&["stale: the state has changed"]);
}

#[test]
fn its_hosts_are_kept_when_the_load_has_changed_and_a_taken_id_is_passed_over() {
    let demo = Demo::built(&[]);
    demo.set("size: 2", "size: 3");
    saved(&demo);
    let change = demo.plan()["changes"][0].take();
    let (host, id) =
        (change["host"].as_str().unwrap(), change["id"].as_str().unwrap().parse().unwrap());

    demo.site().add_vm(id, host, &[("name", "stranger"), ("memory", "204800")]);
    demo.site().start_vm(id);
    assert_ne!(demo.plan()["changes"][0]["host"], host);
    demo.sim("run saved.json --yes").success();
    let new = demo.site().vm(id + 1).unwrap();
    assert_eq!((new.name(), &*new.host), ("demo-workers-3", host));
}

#[test]
fn another_plugin_or_an_edited_document_makes_it_stale() {
    let demo = Demo::new(&[("pools:", "layout: { use: ./layout.wasm }\npools:")]);
    let install = |name| std::fs::copy(repository(name), demo.path("layout.wasm")).unwrap();
    install("engine/plugins/spread.wasm");
    saved(&demo);
    install("engine/plugins/pack.wasm");
    demo.sim("run saved.json --yes").refused(&["the layout `pack` is not the one that made it"]);
    install("engine/plugins/spread.wasm");
    demo.edit("saved.json", "\"4GiB\"", "\"8GiB\"");
    demo.sim("run saved.json --yes").refused(&["stale"]);
    assert_eq!(demo.vm_names().len(), 0);
}

#[test]
fn it_remembers_that_no_machine_is_to_be_contacted() {
    let demo = Demo::new(&[]);
    demo.sim("plan cluster.yaml --out saved.json --skip-bootstrap").success();
    let ran = demo.sim("run saved.json --yes").success();
    assert!(
        ran.stderr.contains("none was contacted") && !ran.stderr.contains("kubeconfig"),
        "{ran}"
    );
}
