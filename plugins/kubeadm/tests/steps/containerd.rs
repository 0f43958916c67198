//! containerd's version, releases that users supply, and registries.

use std::os::unix::fs::PermissionsExt;

use poolwright_sdk::call;
use poolwright_sdk::linux::testing::{Rehearsal, peers, refusals, secrets, stdin, steps, unit};

use super::scripts::{CONTAINERD, machine};
use super::*;

const OVERRIDE: &str = "/etc/systemd/system/containerd.service.d/poolwright-release.conf";

fn cluster(version: &str, settings: Value) -> Cluster {
    Cluster { version: version.into(), ..sample(settings) }
}

/// Runs the step of a control plane's unit that has "containerd" as its title's last word.
fn run(machine: &Rehearsal, cluster: &Cluster, name: &str) -> Result<String, String> {
    let version = &cluster.version;
    machine.stub("kubeadm", &format!("[ $1 = version ] && echo {version} || echo k8s/pause:1"));
    let recipe = recipe(cluster, CONTROL_PLANE);
    let mut steps = unit(&recipe, name).steps.iter();
    machine.run(steps.find(|step| step.title.ends_with(" containerd")).unwrap())
}

fn upload(machine: &Rehearsal, version: &str) {
    let program =
        format!("#!/bin/sh\necho containerd github.com/containerd/containerd/v2 {version} 0a");
    machine.write("/opt/release/bin/containerd", &program);
    machine.write("/opt/release/bin/containerd-shim-runc-v2", "");
    let pack =
        "mkdir -p /opt/poolwright; tar -C /opt/release -czf /opt/poolwright/containerd.tar.gz bin";
    machine.sh(pack).unwrap();
}

fn restarts(machine: &Rehearsal) -> usize {
    machine.read("/calls").matches("systemctl restart containerd").count()
}

#[test]
fn a_machine_whose_containerd_is_too_old_is_refused_and_left_as_it_is() {
    for (kubernetes, containerd, oldest) in [
        ("v1.33.4", "1.6.20~ds1", None),
        ("v1.34.3", "1.6.20~ds1", None),
        ("v1.37.0", "1.7.24", None),
        ("v1.38.0", "v2.0.0", None),
        ("v1.34.3", "1.4.13~ds1", Some("1.6")),
        ("v1.38.0", "1.7.28", Some("2.0")),
    ] {
        let (_folder, machine) = machine();
        machine.stub("containerd", &format!("echo containerd containerd.io {containerd} 0a"));
        let result = run(&machine, &cluster(kubernetes, json!({})), "kubernetes");
        let expected = oldest.map(|oldest| {
            format!(
                "Kubernetes {kubernetes} needs containerd {oldest} or later, but this machine would run {containerd}; \
                 name a newer release with the setting `containerd`, or use an image that has one\n"
            )
        });
        assert_eq!(result.err(), expected);
        assert_eq!(machine.path(CONTAINERD).exists(), oldest.is_none());
    }
}

#[test]
fn every_nodes_containerd_is_checked_before_an_upgrade_drains_any() {
    let (_folder, machine) = machine();
    machine.write("/etc/kubernetes/admin.conf", "");
    let nodes =
        "a   containerd://2.1.4\nb   containerd://1.6.20~ds1\nc   <none>\nd   containerd://1.7.24";
    machine.stub("kubectl", &format!("echo '{nodes}'"));
    run(&machine, &cluster("v1.37.0", json!({})), "before-upgrade").unwrap();
    let report = run(&machine, &cluster("v1.38.0", json!({})), "before-upgrade").unwrap_err();
    assert!(report.contains("2.0 or later, but b has 1.6.20~ds1, d has 1.7.24;"), "{report}");
    machine.stub("kubectl", "echo a containerd://2.1.4");
    let report = run(&machine, &cluster("v1.38.0", json!({})), "before-upgrade").unwrap_err();
    assert!(report.contains("but the image has 1.6.20~ds1;"), "{report}");

    let supplied = cluster("v1.38.0", json!({ "containerd": { "artefact": "containerd" } }));
    upload(&machine, "v1.7.28");
    let report = run(&machine, &supplied, "before-upgrade").unwrap_err();
    assert!(report.contains("but the artefact holds v1.7.28;"), "{report}");
    machine.write("/opt/poolwright/containerd.tar.gz", "something else");
    assert!(run(&machine, &supplied, "before-upgrade").unwrap_err().contains("is no archive with"));
    upload(&machine, "v2.2.0");
    run(&machine, &supplied, "before-upgrade").unwrap();
    assert!(!machine.read("/calls").contains("systemctl"));

    let recipe = recipe(&supplied, CONTROL_PLANE);
    assert_eq!(unit(&recipe, "before-upgrade").moment, Moment::BeforeUpgrade);
    for name in ["upgrade-cluster", "upgrade"] {
        let position =
            |title| unit(&recipe, name).steps.iter().position(|s| s.title.starts_with(title));
        assert!(position("Configure containerd").unwrap() < position("kubeadm upgrade").unwrap());
    }
}

#[test]
fn a_supplied_release_runs_until_it_is_changed_or_taken_away() {
    let (_folder, machine) = machine();
    let supplied = sample(json!({ "containerd": { "artefact": "containerd" } }));
    for (version, expected) in [("v2.1.4", 1), ("v2.2.0", 2)] {
        upload(&machine, version);
        for _ in 0..2 {
            run(&machine, &supplied, "kubernetes").unwrap();
        }
        let service = machine.read(OVERRIDE);
        let (_, program) = service.trim().rsplit_once("ExecStart=").unwrap();
        assert!(machine.sh(program).unwrap().contains(version));
        assert!(service.contains(&format!("PATH={}:", program.rsplit_once('/').unwrap().0)));
        assert_eq!(restarts(&machine), expected);
    }
    run(&machine, &sample(json!({})), "kubernetes").unwrap();
    assert_eq!((machine.path(OVERRIDE).exists(), restarts(&machine)), (false, 3));
}

#[test]
fn the_plan_warns_of_versions_that_have_outgrown_debians_containerd() {
    let warnings = |version, settings| {
        let cluster = cluster(version, settings);
        let all = call::for_cluster::<Kubeadm>(&cluster, &peers(&cluster)).unwrap().warnings;
        all.into_iter().filter(|warning| warning.contains("containerd")).collect::<String>()
    };
    assert_eq!(warnings("v1.34.3", json!({})), "");
    assert!(warnings("v1.38.0", json!({})).starts_with("Kubernetes v1.38.0 needs containerd 2,"));
    assert_eq!(warnings("v1.38.0", json!({ "containerd": { "artefact": "containerd" } })), "");
}

fn registries() -> Value {
    let auth = json!({ "auth": { "username": "robot$\"ci\"", "password-secret": "puller" } });
    json!({ "registries": {
        "mirrors": {
            "docker.io": { "endpoint": ["https://z.example/v2/hub", "http://[fd00::5]:5000/"] },
            "*": { "endpoint": ["https://z.example"] },
        },
        "configs": { "docker.io": auth, "z.example": auth },
    } })
}

#[test]
fn mirrors_and_logins_arrive_and_go_with_their_setting() {
    let (_folder, machine) = machine();
    let hosts = |registry| machine.read(&format!("/etc/containerd/certs.d/{registry}/hosts.toml"));
    let mode = || machine.path(CONTAINERD).metadata().unwrap().permissions().mode() & 0o777;
    machine.write("/etc/containerd/certs.d/own.example/hosts.toml", "own");
    for _ in 0..2 {
        run(&machine, &sample(registries()), "kubernetes").unwrap();
    }
    assert_eq!((restarts(&machine), mode()), (1, 0o600));
    insta::assert_snapshot!(
        [machine.read(CONTAINERD), hosts("docker.io"), hosts("_default")].join("---\n")
    );

    run(&machine, &sample(json!({})), "kubernetes").unwrap();
    assert_eq!((restarts(&machine), mode()), (2, 0o644));
    assert!(!machine.read(CONTAINERD).contains("password"));
    assert_eq!(machine.sh("cd /etc/containerd/certs.d; echo *").unwrap(), "own.example\n");
    assert_eq!(hosts("own.example"), "own");

    machine.write(CONTAINERD, "version = 3\n");
    run(&machine, &sample(registries()), "kubernetes").unwrap();
    let table = "[plugins.\"io.containerd.cri.v1.images\".registry.configs.\"z.example\".auth]";
    assert!(machine.read(CONTAINERD).contains(table));

    // containerd would not start with both.
    let own = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".registry.mirrors.\"a\"]\n";
    machine.write(CONTAINERD, own);
    let report = run(&machine, &sample(registries()), "kubernetes").unwrap_err();
    assert!(report.contains("move them to the setting `registries`"), "{report}");
    assert_eq!(machine.read(CONTAINERD), own);
}

#[test]
fn a_password_is_a_reference_on_standard_input_only() {
    let cluster = sample(registries());
    let recipe = recipe(&cluster, WORKER);
    for step in steps(&recipe) {
        if let Action::Run(command) = &step.action {
            assert_eq!(command.argv.iter().flat_map(secrets).count(), 0, "{}", step.title);
        }
    }
    let input = stdin(&unit(&recipe, "kubernetes").steps[1]);
    let names: Vec<_> = secrets(&input).collect();
    assert_eq!(names, ["registry-password-1", "registry-password-2"]);
    let declared = call::for_cluster::<Kubeadm>(&cluster, &peers(&cluster)).unwrap().secrets;
    for name in names {
        let expected = declare::supplied(name, "puller").for_roles(&[CONTROL_PLANE, WORKER]);
        assert!(declared.contains(&expected));
    }
}

#[test]
fn bad_registries_and_keys_are_refused_without_showing_a_password() {
    let auth = |secret| json!({ "auth": { "username": "u", "password-secret": secret } });
    let bad = json!({
        "package-key": "DE15B14486CD377B",
        "registries": {
            "mirrors": {
                "../etc": { "endpoint": ["https://u:hunter2@a.example"] },
                "a.example": { "endpoint": [] },
                "b.example": { "endpoint": ["b.example", "http://b", "http://b"] },
            },
            "configs": { "https://a.example": auth("puller"), "b.example": auth("missing") },
        },
    });
    let open =
        json!({ "registries": { "configs": { "a": { "auth": { "password": "hunter2" } } } } });
    let lost = json!({ "containerd": { "artefact": "missing" } });
    let found = [bad, open, lost].map(|settings| refusals::<Kubeadm>(&sample(settings))).concat();
    assert!(!found.contains("hunter2"));
    insta::assert_snapshot!(found);
}
