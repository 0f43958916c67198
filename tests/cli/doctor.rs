//! `engine doctor` and short-lived kubeconfigs, on the simulated site.

use jiff::Timestamp;
use poolwright_sim::{Options, Sim};
use serde_json::{Value, json};

use crate::demo::{Demo, FILE};
use crate::observation::TALOS;
use crate::support::Project;

const THREE: (&str, &str) = ("size: 1", "size: 3");
const K3S: (&str, &str) = ("kubeadm, version: v1.33.4", "k3s, version: v1.33.4+k3s1");
const ADDON: &str = "addons:
  - name: tool
    manifest: '{ apiVersion: apps/v1, kind: Deployment, metadata: { name: tool } }'
";

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(demo: &Demo, arguments: &str) -> Self {
        let ran = demo.sim(&format!("doctor --json {arguments}"));
        let report = Self(ran.json());
        assert_eq!(report.0["healthy"], report.troubles().is_empty(), "{ran}");
        assert_eq!(ran.code, Some(i32::from(!report.troubles().is_empty())), "{ran}");
        report
    }

    fn troubles(&self) -> &[Value] {
        self.0["troubles"].as_array().unwrap_or_else(|| panic!("{}", self.0))
    }

    /// Each trouble as `TOPIC SUBJECT: MEND`.
    #[track_caller]
    fn is(self, expected: &[&str]) -> Self {
        let line = |trouble: &Value| {
            let [topic, subject, mend] =
                ["topic", "subject", "mend"].map(|key| trouble[key].as_str().unwrap_or("none"));
            format!("{topic} {subject}: {}", mend.replace(" --simulate", ""))
        };
        assert_eq!(Vec::from_iter(self.troubles().iter().map(line)), expected, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.0.to_string().contains(words), "no {words:?} in {:#}", self.0);
        self
    }

    /// Runs the first trouble's command as it is printed, after which nothing may be wrong.
    #[track_caller]
    fn is_mended(&self, demo: &Demo) {
        let command = self.troubles()[0]["mend"].as_str().unwrap();
        demo.engine(&format!("{} --yes", command.strip_prefix("engine ").unwrap())).success();
        Self::of(demo, "").is(&[]);
    }
}

fn on_vm(demo: &Demo, machine: &str, deed: impl FnOnce(&Sim, u32)) {
    let vmid = demo.vmid(machine);
    deed(&demo.site(), vmid);
}

#[test]
fn a_healthy_cluster_of_each_flavour_passes_every_check_and_is_left_as_it_was() {
    for flavour in [("kubeadm", "kubeadm"), K3S, TALOS] {
        let demo = Demo::built(&[THREE, flavour]);
        let state = || std::fs::read(demo.path(".poolwright/simulation/state.db")).unwrap();
        let before = state();
        let steps = demo.steps_during(|| {
            let report = Report::of(&demo, "").is(&[]);
            let checks = report.0["checks"].as_array().unwrap();
            assert!(checks.iter().all(|check| check["skipped"] == 0), "{checks:?}");
            for topic in ["vms", "access", "disks", "clocks", "nodes"] {
                let tally = json!({ "topic": topic, "passed": 5, "failed": 0, "skipped": 0 });
                assert!(checks.contains(&tally), "{checks:?}");
            }
            for topic in ["site", "certificates", "services", "control-plane", "endpoint"] {
                assert!(checks.iter().any(|check| check["topic"] == topic), "no {topic}");
            }
        });
        assert!(steps.is_empty() && state() == before, "{steps:?}");
        assert!(demo.sim("doctor").success().stdout.ends_with("Nothing is wrong with `demo`.\n"));
    }
}

#[test]
fn a_vm_that_is_stopped_edited_or_gone_is_mended_by_a_run() {
    let demo = Demo::built(&[]);
    let both = ["vms demo-workers-1: engine run", "nodes demo-workers-1: engine run"];
    on_vm(&demo, "demo-workers-1", Sim::stop_vm);
    Report::of(&demo, "demo-workers-2").is(&[]);
    Report::of(&demo, "").is(&both).says("its VM is stopped").is_mended(&demo);
    on_vm(&demo, "demo-workers-1", |site, vmid| site.edit_vm(vmid, "cores", Some("1")));
    Report::of(&demo, "").is(&both[..1]).says("cores is 1, not 2").is_mended(&demo);
    on_vm(&demo, "demo-workers-1", Sim::delete_vm);
    Report::of(&demo, "").is(&both).says("its VM is gone").is_mended(&demo);
    demo.site().delete_node("demo-workers-1");
    Report::of(&demo, "")
        .is(&["nodes demo-workers-1: engine replace --dead demo-workers-1"])
        .is_mended(&demo);
    demo.sim("doctor demo-worker-1").refused(&["did you mean `demo-workers-1`?"]);
}

#[test]
fn a_dead_control_plane_is_replaced_only_while_the_others_have_quorum() {
    let demo = Demo::built(&[THREE]);
    on_vm(&demo, "demo-control-2", Sim::hang_vm);
    let lines = ["access", "control-plane", "nodes"]
        .map(|topic| format!("{topic} demo-control-2: engine replace --dead demo-control-2"));
    let report = Report::of(&demo, "").is(&lines.each_ref().map(String::as_str));
    report.says("2 of 3 etcd members are healthy").is_mended(&demo);

    on_vm(&demo, "demo-control-2", Sim::stop_vm);
    on_vm(&demo, "demo-control-3", Sim::stop_vm);
    let report = Report::of(&demo, "").says("etcd has no quorum");
    assert!(report.troubles().iter().all(|t| t["mend"] == "engine run --simulate"), "{}", report.0);
    report.is_mended(&demo);

    on_vm(&demo, "demo-control-2", Sim::delete_vm);
    on_vm(&demo, "demo-control-3", Sim::delete_vm);
    let report = Report::of(&demo, "").says("engine restore FILE");
    assert!(report.troubles().iter().all(|trouble| trouble["mend"].is_null()), "{}", report.0);
}

#[test]
fn one_machines_log_is_shown_with_no_secret_and_no_escape() {
    let demo = Demo::new(&[]);
    demo.write("password", "correct horse battery");
    demo.append("secrets: { registry: { file: ./password } }\n");
    demo.converge("");
    let said = "kubelet is stopped\n\
                mend: engine ssh demo-workers-1 -- sudo systemctl restart kubelet\n\
                tried correct horse battery\n\
                and abcdef.0123456789abcdef \u{1b}[2J";
    let profile = json!({
        "stopped-kubelets": ["demo-workers-1"],
        "failing-checks": { "demo-workers-1 Check kubelet": said },
    });
    let faults = demo.faults(&profile.to_string());
    let shown = demo.sim(&format!("doctor demo-workers-1 {faults}")).refused(&[]).stdout;
    let expected = "
demo-workers-1: kubelet is stopped [services]
    the flavour's check `kubelet` failed
    | tried «redacted»
    | and «redacted» \\u{1b}[2J
  mend: engine ssh demo-workers-1 --simulate -- sudo systemctl restart kubelet
";
    assert!(shown.contains(expected) && shown.contains("its Node is not Ready"), "{shown}");
    let whole = demo.sim(&format!("doctor {faults}")).refused(&[]).stdout;
    assert!(!whole.contains("tried") && whole.contains("engine doctor demo-workers-1"), "{whole}");
}

#[test]
fn full_disks_wrong_clocks_and_a_silent_endpoint_are_named() {
    for flavour in [("kubeadm", "kubeadm"), TALOS] {
        let demo = Demo::built(&[flavour]);
        let with = |profile| Report::of(&demo, demo.faults(profile));
        with("full-disks: [demo-workers-2]").says("0 MiB of 20480 MiB are free").is(&[
            "disks demo-workers-2: engine replace --dead demo-workers-2",
            "nodes demo-workers-2: engine replace --dead demo-workers-2",
        ]);
        // It holds the only copy of the data.
        with("full-disks: [demo-control-1]")
            .is(&["disks demo-control-1: none", "nodes demo-control-1: none"]);
        let late = with("wrong-clocks: { demo-workers-1: -600, demo-workers-2: 3 }");
        assert_eq!(late.says("s behind this computer's").troubles().len(), 1);
        with("wrong-clocks: { demo-workers-1: 60, demo-workers-2: 60, demo-control-1: 60 }")
            .says("set this computer's clock");
        with("silent-addresses: [192.168.0.200]").is(&["endpoint demo: none"]);
    }
}

#[test]
fn edited_files_and_deleted_addons_are_applied_again_from_the_last_runs_source() {
    let demo = Demo::new(&[("size: 2,", "size: 2, files: [{ path: /etc/motd, content: hi }],")]);
    demo.append(ADDON);
    std::fs::rename(demo.path("cluster.yaml"), demo.path("my cluster.yaml")).unwrap();
    demo.sim("run 'my cluster.yaml' --yes").success();
    Report::of(&demo, demo.faults("edited-files: [demo-workers-2]"))
        .is(&["files demo-workers-2: engine run --reapply demo-workers-2 'my cluster.yaml'"])
        .says("/etc/motd")
        .is_mended(&demo);
    Report::of(&demo, demo.faults("stuck-rollouts: [tool]"))
        .is(&["addons addon/tool: none"])
        .says("kubectl describe deployment tool -n default");
    demo.site().delete_object("tool");
    Report::of(&demo, "")
        .is(&["addons addon/tool: engine run --reapply addon/tool 'my cluster.yaml'"])
        .is_mended(&demo);
}

#[test]
fn certificates_that_are_due_lapsed_or_refused_are_mended() {
    for (profile, words) in [
        ("certificates: due", "a certificate expires soon"),
        ("certificates: lapsed", "a certificate has expired"),
        ("refused-kubeconfig: true", "the API refuses it"),
    ] {
        let demo = Demo::built(&[]);
        // Only a command that may write makes the simulated site keep a fault.
        demo.sim(&format!("plan cluster.yaml {}", demo.faults(profile)));
        Report::of(&demo, demo.faults(profile)).says(words).is_mended(&demo);
    }
}

#[test]
fn a_failed_run_is_shown_with_the_command_that_finishes_it() {
    let demo = Demo::built(&[]);
    let faults = demo.faults("blocked-drains: [demo-workers-2]");
    demo.sim(&format!("reboot workers --yes {faults}")).refused(&[]);
    let report = Report::of(&demo, "").says("disruption budget");
    assert_eq!(report.troubles()[0]["mend"], "engine reboot workers --simulate", "{}", report.0);
    report.is_mended(&demo);
}

#[test]
fn a_dead_host_is_given_up_and_its_vms_are_a_trouble_again_when_it_returns() {
    let demo = Demo::built(&[THREE]);
    let vmid = demo.vmid("demo-control-3");
    let host = demo.site().vm(vmid).unwrap().host;
    demo.site().set_online(&host, false);
    let report = Report::of(&demo, "");
    let command = format!("engine replace --dead-host {host} --simulate");
    assert!(report.troubles().iter().all(|trouble| trouble["mend"] == command), "{}", report.0);
    report.is_mended(&demo);
    Report::of(&demo, "").says("the old VM of demo-control-3 was given up").says("onboot");

    demo.site().set_online(&host, true);
    Report::of(&demo, "").says("the old VM of demo-control-3 is back").is_mended(&demo);
}

#[test]
fn a_refused_token_is_a_trouble_and_is_not_shown() {
    let project = Project::new();
    let _site = project.simulated_site(Options::default());
    project.write("cluster.yaml", FILE.replace("192.168.0.", "127.89.0."));
    project.engine("run cluster.yaml --yes --skip-bootstrap").success();
    project.edit("site.yaml", "' }", "-wrong' }");
    let ran = project.engine("doctor --json").refused(&[]);
    assert_eq!(ran.json()["troubles"][0]["problem"], "the site refuses the credentials", "{ran}");
    assert!(ran.stdout.contains("it has not been initialised") && !ran.stdout.contains("-wrong"));
}

#[test]
fn a_short_lived_kubeconfig_has_a_key_of_its_own_and_ends_when_it_was_asked_to() {
    let demo = Demo::built(&[]);
    let stored = demo.sim("kubeconfig").success().stdout;
    let issued = demo.sim("kubeconfig --ttl 8h").success();
    let line = |text: &str, key| text.lines().find(|line| line.contains(key)).unwrap().to_owned();
    assert_eq!(line(&issued.stdout, "server"), line(&stored, "server"));
    assert_ne!(line(&issued.stdout, "client-key-data"), line(&stored, "client-key-data"));
    let end = poolwright_runner::kubeconfig_expiry(&issued.bytes.clone().into()).unwrap().at;
    let left = end.duration_since(Timestamp::now());
    assert!((470..=480).contains(&left.as_mins()), "{issued}");
    assert!(issued.stderr.contains(&format!("expires at {end}")), "{issued}");
    assert_eq!(demo.sim("kubeconfig").success().stdout, stored);

    for (ttl, why) in [("9m", "10 minutes"), ("366d", "365 days"), ("8", "8h"), ("-1h", "8h")] {
        demo.sim(&format!("kubeconfig --ttl={ttl}")).refused(&[why]);
    }
    on_vm(&demo, "demo-control-1", Sim::stop_vm);
    demo.sim("kubeconfig --ttl 7d").refused(&["the cluster must sign it", "engine doctor"]);
}
