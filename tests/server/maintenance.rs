//! `doctor`, short-lived kubeconfigs, `reboot`, `evacuate` and `renew` through a server.

use poolwright_sim::Options;
use serde_json::{Value, json};

use crate::platform::{Platform, SIMULATED, path_of};
use crate::support::Site;

#[test]
fn a_viewer_monitors_and_only_an_applier_reads_logs_or_gets_a_kubeconfig() {
    let (mut platform, server) = Platform::with_cluster("", "");
    assert_eq!(platform.project.engine("doctor --json").success().json()["troubles"], json!([]));
    platform.project.engine("doctor shop-worker-1").refused(&["did you mean `shop-workers-1`?"]);
    let issued = platform.project.engine("kubeconfig --ttl 1h").success();
    assert!(issued.stderr.contains("expires at"), "{issued}");
    assert_ne!(issued.stdout, platform.project.engine("kubeconfig").success().stdout);
    let red = platform.user(&server, "red", "apply");
    for seconds in [599, u64::MAX] {
        assert_eq!(red.post("/v1/clusters/shop/kubeconfigs", json!({ "seconds": seconds })).0, 422);
    }

    drop(server);
    let persist = Some(platform.project.path("database/simulation/site"));
    let site = Site::start(Options { persist, ..Options::default() });
    site.stop_vm(site.vms().iter().find(|vm| vm.config["name"] == "shop-workers-1").unwrap().vmid);
    drop(site);
    let server = platform.serve(SIMULATED);
    platform.project.env("POOLWRIGHT_SERVER", &server.url);

    let viewer = platform.user(&server, "red", "view");
    assert_eq!(viewer.get("/v1/clusters/shop/diagnosis")["healthy"], false);
    assert_eq!(viewer.send("GET", "/v1/clusters/shop/diagnosis/shop-workers-1", Vec::new()).0, 403);
    let found = platform.project.engine("doctor shop-workers-1 --json").refused(&[]).json();
    assert_eq!(found["troubles"][0]["problem"], "its VM is stopped");
    let mend = found["troubles"][0]["mend"].as_str().unwrap().strip_prefix("engine ").unwrap();
    assert!(mend.contains(&server.url), "{mend}");
    platform.project.engine(&format!("{mend} --yes")).success();
    platform.project.engine("doctor").success();

    let audit = platform.audit("red");
    for entry in ["issue-kubeconfig shop 3600 s", "read-logs shop shop-workers-1"] {
        assert!(audit.iter().any(|line| line == entry), "{audit:?}");
    }
}

#[test]
fn reboot_evacuate_and_renew_wait_for_an_approval() {
    let (platform, server) = Platform::with_cluster("", "");
    let [planner, applier] = ["plan", "apply"].map(|role| platform.user(&server, "red", role));
    let hosts = || {
        let machines = planner.get("/v1/clusters/shop")["machines"].take();
        Vec::from_iter(machines.as_array().unwrap().iter().map(|machine| machine["host"].clone()))
    };
    let kubeconfig = || platform.project.engine("kubeconfig").success().stdout;
    // Returns the machines that the plan changed.
    let carry_out = |operation: &str, goal: Value| {
        let before = (hosts(), kubeconfig());
        let run =
            planner.settled(&planner.post("/v1/runs", json!({ "goal": { operation: goal } })).1);
        assert_eq!(run["phase"], "planned", "{run}");
        assert_eq!(run["plan"]["goal"]["operation"], operation);
        assert_eq!(planner.approve(&run).0, 403);
        assert_eq!(planner.get(&format!("{}/events", path_of(&run)))["events"], json!([]));
        assert_eq!((hosts(), kubeconfig()), before);
        let done = applier.apply(&run);
        assert_eq!(done["phase"], "succeeded", "{}", done["failures"]);
        let changes = run["plan"]["summary"]["changes"].as_array().unwrap().iter();
        Vec::from_iter(changes.filter_map(|change| change["machine"].as_str().map(str::to_owned)))
    };

    let rebooted = carry_out("reboot", json!({ "cluster": "shop", "names": ["workers"] }));
    assert_eq!(rebooted, ["shop-workers-1", "shop-workers-2"]);
    let (host, old) = (hosts().pop().unwrap(), kubeconfig());
    carry_out("evacuate", json!({ "cluster": "shop", "host": host }));
    assert!(!hosts().contains(&host));
    carry_out("renew", json!({ "cluster": "shop" }));
    assert_ne!(kubeconfig(), old);

    let project = &platform.project;
    let host = hosts().pop().unwrap();
    let evacuate = format!("evacuate {}", host.as_str().unwrap());
    for command in ["reboot --all --update-packages", &evacuate, "renew"] {
        project.engine(command).refused(&["no terminal"]);
        project.engine(&format!("{command} --yes")).success();
    }
    assert!(!hosts().contains(&host));
    project.assert_no_changes("cluster.yaml");
    project.engine("doctor").success();
}
