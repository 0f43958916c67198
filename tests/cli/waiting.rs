//! A machine that does not answer, and what `status` says after a failed run.

use std::os::unix::fs::PermissionsExt;

use poolwright_sim::Options;
use serde_json::{Value, json};

use crate::demo::Demo;
use crate::sshd::{MACHINE, REACHED, Sshd, cluster_file};
use crate::support::{Project, eventually, repository};

const NEVER_BOOTS: &str = "boot-ms: 100000000";

/// `SUBJECT STEP` for each failure that `status` shows.
fn failures(demo: &Demo) -> Vec<String> {
    let status = demo.sim("status --json").success().json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let failures = status["failures"].as_array().unwrap().iter();
    let mut failures: Vec<_> =
        failures.map(|f| format!("{} {}", text(&f["subject"]), text(&f["step"]))).collect();
    failures.sort();
    failures
}

#[test]
fn a_closed_port_is_reported_at_intervals_with_its_cause_and_then_by_status() {
    // Bound, so that nothing else can answer there, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.88.0.10:0".parse().unwrap()).unwrap();
    let (mut project, address) = (Project::new(), socket.local_addr().unwrap());
    project.env("POOLWRIGHT_EVERY_STEP", "0");
    let _site = project.simulated_site(Options::default());
    project.write("cluster.yaml", cluster_file(address.port()).replace("60s", "6s"));

    let seen = format!("connecting to {address}: the connection was refused");
    let error = format!("waited 6 s for SSH at 127.88.0.10: {seen}");
    let ran = project.engine("run --yes").refused(&[&error, "a longer `boot-timeout`"]);
    let report = format!("s of 6 s); last seen: {seen}; if this lasts: the address answers, but");
    let is_report = |line: &&str| {
        line.contains("wait for boot: waiting for SSH at 127.88.0.10 (") && line.contains(&report)
    };
    assert!(ran.stderr.lines().filter(is_report).count() >= 2, "{ran}");

    let status = project.engine("status").success().stdout;
    let failed = format!("\n{MACHINE} failed at `wait for boot`: {error}\n  help: the address");
    assert!(status.contains(&failed), "{status}");
}

#[test]
fn a_failure_is_shown_until_its_step_has_succeeded() {
    let demo = Demo::new(&[("cores: 2,", "cores: 2, boot-timeout: 1s,")]);
    demo.run(demo.faults(NEVER_BOOTS)).refused(&["waited 1 s for SSH at 192.168.0.10"]);
    let all = ["control-1", "workers-1", "workers-2"].map(|m| format!("demo-{m} wait for boot"));
    assert_eq!(failures(&demo), all);
    demo.run("--skip-bootstrap").success();
    assert_eq!(failures(&demo), all);

    demo.set("size: 2,", "size: 2, commands: [{ run: [mount, -a] }],");
    let failing = demo.faults("failing-steps: [demo-workers-2 run the pool's]");
    demo.run(failing).refused(&[]);
    let [failure] = &failures(&demo)[..] else { panic!("{:?}", failures(&demo)) };
    assert!(failure.starts_with("demo-workers-2 ") && !failure.contains("boot"), "{failure}");
    assert!(demo.sim("status").stdout.contains("`mount -a` ended with exit status 1"));
    demo.converge("");
    assert_eq!(failures(&demo), [""; 0]);
    assert!(!demo.sim("status").stdout.contains("failed"));
}

#[test]
fn a_failure_goes_with_the_edit_or_the_machine_that_it_came_from() {
    let (demo, command) = (Demo::built(&[]), "size: 2, commands: [{ run: [mount, -a] }],");
    let fail = || {
        demo.set("size: 2,", command);
        demo.run(demo.faults("failing-steps: [demo-workers-2 run the pool's]")).refused(&[]);
        assert_eq!(failures(&demo).len(), 1);
    };
    fail();
    demo.set(command, "size: 2,");
    demo.converge("");
    assert_eq!(failures(&demo), [""; 0]);
    fail();
    demo.set("size: 2,", "size: 1,");
    demo.converge("");
    assert_eq!(failures(&demo), [""; 0]);
}

#[test]
fn the_deadline_changes_no_machine_and_needs_a_unit() {
    let demo = Demo::built(&[]);
    demo.set("cores: 2,", "cores: 2, boot-timeout: 40m,");
    demo.assert_no_changes("--simulate");
    assert_eq!(demo.steps_during(|| assert_eq!(demo.converge("").events(), [""; 0])), []);
    demo.set("40m", "40");
    demo.engine("validate").refused(&["defaults.boot-timeout"]);
}

#[test]
fn the_deadline_bounds_the_wait_for_a_discovered_address() {
    let demo = Demo::new(&[("addresses: 192.168.0.10-192.168.0.199", "boot-timeout: 3s")]);
    let seen =
        "last seen: the guest agent of VM 101 is silent; if this lasts: put qemu-guest-agent";
    demo.run(demo.faults("no-agent: true")).refused(&[seen, "waited 3 s for its address"]);
}

#[test]
fn the_deadline_bounds_the_wait_for_a_talos_machine() {
    let demo = Demo(Project::new());
    for file in std::fs::read_dir(repository("examples/talos-proxmox-disk")).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), demo.path("").join(file.file_name())).unwrap();
    }
    demo.set("\ndefaults:\n", "\ndefaults:\n  boot-timeout: 1s\n");
    demo.run(demo.faults(NEVER_BOOTS)).refused(&["waited 1 s for `Apply the configuration`"]);
}

/// Prints `report` as cloud-init does, and waits for as long as it is `running`.
fn set_cloud_init(machine: &Sshd, status: i32, report: &str) {
    let waits = report.contains("running");
    let script = format!(
        "#!/bin/sh\n[ \"$2 {waits}\" != '--wait true' ] || sleep 60\ncat <<'END'\n{report}\nEND\nexit {status}\n"
    );
    let new = machine.files.write("bin/new", script);
    std::fs::set_permissions(&new, std::fs::Permissions::from_mode(0o755)).unwrap();
    std::fs::rename(new, machine.files.path("bin/cloud-init")).unwrap();
}

#[test]
#[ignore = "needs root and sshd"]
fn each_stage_of_a_real_machines_first_boot_is_told() {
    let mut machine = Sshd::new();
    let (project, site) = machine.project();
    let report = |state: &str, errors: &str, warnings: &str| {
        format!(
            "status: {}\nextended_status: {state}\nboot_status_code: enabled-by-generator\n\
             detail: DataSourceNoCloud\nerrors:{errors}\nrecoverable_errors:{warnings}",
            state.trim_start_matches("degraded ").split(' ').next().unwrap()
        )
    };
    let (error, deprecated) = ("\n\t- ('apt', 'no mirror')", "\nDEPRECATED:\n\t- 'user' is old");
    set_cloud_init(&machine, 1, &report("error - running", error, deprecated));
    let words = "status: error detail: DataSourceNoCloud errors: - ('apt', 'no mirror')";

    let run = project.spawn("run --yes");
    let told = |words: &str| eventually(words, 50, || run.stderr().contains(words));
    told("the connection was refused; if this lasts: the address answers");
    machine.power_on();
    told("refused the login of tester; if this lasts: cloud-init has not made the login");
    machine.authorize(&site);
    told(&format!("last seen: cloud-init has not finished: {words}; if this lasts: it may be"));
    set_cloud_init(&machine, 1, &report("error - done", error, deprecated));
    run.wait().refused(&[&format!("warning: cloud-init ended with {words};"), REACHED]);

    set_cloud_init(&machine, 2, &report("degraded done", " []", deprecated));
    assert!(!project.engine("run --yes").refused(&[REACHED]).stderr.contains("cloud-init"));
    let status = project.engine("status --json").success().json();
    assert_eq!(status["failures"][0]["subject"], json!(MACHINE));
}
