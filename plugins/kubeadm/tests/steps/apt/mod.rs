//! The steps that install packages, against real apt, dpkg and gpg.

mod machine;

use poolwright_sdk::linux::testing::unit;

use self::machine::Machine;
use super::scripts::PROGRESS;
use super::*;

const EXTENDED_KEY: &str = "www/core:/stable:/v1.34/deb/Release.key";

#[track_caller]
fn last_line(result: Result<String, String>) -> String {
    result.unwrap_err().lines().last().unwrap().to_owned()
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn an_unrelated_source_that_answers_404_stops_no_install() {
    let machine = Machine::new();
    let gone = format!("deb {}/gone /\n", machine.url);
    machine.root.write("/etc/apt/sources.list.d/gone.list", &gone);
    assert!(machine.prepare(json!({})).unwrap().contains("404  Not Found"));
    machine.install(VERSION, json!({})).unwrap();
    assert_eq!(machine.status("conntrack"), "install ok installed 1");
    assert_eq!(machine.status("kubelet"), "hold ok installed 1.34.3-1.1");
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn each_of_apts_locks_is_waited_for() {
    let mut machine = Machine::new();
    let locks =
        ["/var/lib/apt/lists/lock", "/var/lib/dpkg/lock-frontend", "/var/cache/apt/archives/lock"];
    for (lock, version) in locks.into_iter().zip(["1.34.2", "1.34.3", "1.34.2"]) {
        // A minute, by the step's own count.
        machine.lock(lock, 12);
        let report = machine.install(&format!("v{version}"), json!({})).unwrap();
        assert!(report.contains("waiting for another program"), "{report}");
        assert_eq!(machine.status("kubeadm"), format!("hold ok installed {version}-1.1"));
    }

    machine.root.sh("apt-mark unhold kubeadm").unwrap();
    machine.lock("/var/lib/dpkg/lock-frontend", 3);
    machine.install("v1.34.2", json!({})).unwrap();
    assert!(machine.root.read("/calls").matches("apt-mark hold").count() > 3);
    assert_eq!(machine.status("kubeadm"), "hold ok installed 1.34.2-1.1");
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn a_lock_that_is_never_released_is_named_after_ten_minutes() {
    let mut machine = Machine::new();
    machine.lock("/var/lib/dpkg/lock-frontend", u32::MAX);
    let report = last_line(machine.prepare(json!({})));
    assert!(report.starts_with("another program has kept apt locked for 600 s"), "{report}");
    assert!(report.contains("locked by another process"), "{report}");
    assert_eq!(machine.root.read("/calls").matches("sleep 5").count(), 120);
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn a_version_is_lowered_after_a_failed_init_and_never_on_a_node() {
    let machine = Machine::new();
    machine.install(VERSION, json!({})).unwrap();
    machine.root.write(PROGRESS, "initialising\n");
    for version in ["1.34.2", "1.32.1", "1.34.2"] {
        machine.install(&format!("v{version}"), json!({})).unwrap();
        assert_eq!(machine.status("kubelet"), format!("hold ok installed {version}-1.1"));
    }

    machine.root.write(PROGRESS, "initialised\n");
    assert_eq!(
        last_line(machine.install("v1.32.1", json!({}))),
        "this node runs Kubernetes 1.34.2, and is not downgraded to 1.32.1; raise `version`"
    );
    // An upgrade that fails after it has installed kubeadm can be called off.
    machine.root.run(&unit(&machine.recipe(VERSION, json!({})), "upgrade").steps[1]).unwrap();
    assert_eq!(machine.status("kubeadm"), "hold ok installed 1.34.3-1.1");
    machine.install("v1.34.2", json!({})).unwrap();
    assert_eq!(machine.status("kubeadm"), "hold ok installed 1.34.2-1.1");
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn the_manuals_example_installs_on_a_machine_that_needed_no_package() {
    let example = "apt-get, install, -y, open-iscsi";
    assert!(include_str!("../../../../../docs/guides/endpoints.md").contains(example));
    let machine = Machine::new();
    for program in ["conntrack", "iptables"] {
        machine.root.stub(program, "");
    }
    let example = example.replace(',', "");
    assert!(machine.root.sh(&example).unwrap_err().contains("Unable to locate package"));
    machine.prepare(json!({})).unwrap();
    machine.root.sh(&example).unwrap();
    assert_eq!(machine.status("open-iscsi"), "install ok installed 1");

    machine.unpublish("debian");
    machine.prepare(json!({})).unwrap();
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn an_expired_key_gives_way_to_its_extension_from_a_later_minor() {
    let machine = Machine::new();
    let report = machine.install("v1.31.1", json!({})).unwrap();
    assert!(report.contains("EXPKEYSIG"), "{report}");
    assert_eq!(machine.status("kubelet"), "hold ok installed 1.31.1-1.1");
    let key = machine.root.read("/etc/apt/keyrings/kubernetes.asc");
    assert_eq!(key, machine.published(EXTENDED_KEY));
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn a_key_that_nobody_extended_is_named_and_package_key_replaces_it() {
    let machine = Machine::new();
    let (url, extended) = (&machine.url, machine.published(EXTENDED_KEY));
    machine.unpublish("core:/stable:/v1.34");
    let refusal = |settings| last_line(machine.install("v1.31.1", settings)).replace(url, "");
    assert_eq!(
        refusal(json!({})),
        "the signing key of /core:/stable:/v1.31/deb/ has expired; set `package-key` to a copy that has been extended, or use `install: binaries`"
    );
    assert_eq!(
        refusal(json!({ "package-key": format!("{url}/debian/Release.key") })),
        "the key does not fit the signature of /core:/stable:/v1.31/deb/; set `package-key` to the key that signs it"
    );
    assert_eq!(machine.status("kubelet"), "");

    let pasted = format!("\u{feff}{}\n", extended.replace('\n', " \r\n"));
    machine.install("v1.31.1", json!({ "package-key": pasted })).unwrap();
    assert_eq!(machine.status("kubelet"), "hold ok installed 1.31.1-1.1");

    // With nothing to install, a changed key still arrives.
    machine.root.write("/etc/apt/keyrings/kubernetes.asc", "");
    machine.install("v1.31.1", json!({ "package-key": extended })).unwrap();
    assert_eq!(machine.root.read("/etc/apt/keyrings/kubernetes.asc"), extended);
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn an_upgrade_fetches_its_packages_before_any_drain_and_names_a_missing_version() {
    let machine = Machine::new();
    machine.install("v1.34.2", json!({})).unwrap();
    let download = |version| {
        let recipe = machine.recipe(version, json!({}));
        let mut steps = unit(&recipe, "before-upgrade").steps.iter();
        machine.root.run(steps.find(|step| step.title.starts_with("Download")).unwrap())
    };
    assert_eq!(
        last_line(download("v1.34.9")),
        "the repository has no version 1.34.9 of kubeadm; check `version`"
    );
    assert!(last_line(download("v1.35.0")).starts_with("there is no key for http://"));
    download(VERSION).unwrap();
    assert!(machine.root.path("/var/cache/apt/archives/kubelet_1.34.3-1.1_all.deb").exists());
    assert_eq!(machine.status("kubelet"), "hold ok installed 1.34.2-1.1");
}

#[test]
#[ignore = "needs apt, gpg and openssl"]
fn a_mirror_under_a_company_ca_serves_the_first_install() {
    let mut machine = Machine::new();
    let mirror = machine.serve_tls() + "/mirror";
    machine.unpublish("debian");
    let cause = |settings| {
        last_line(machine.prepare(settings)).split_once("attempts: ").unwrap().1.to_owned()
    };
    assert_eq!(
        cause(json!({})),
        "a repository does not serve what apt asks for; check its address"
    );

    let authority = machine.published("company.crt");
    let trusted = json!({ "apt-mirror": mirror, "ca-certificates": [authority] });
    machine.prepare(trusted).unwrap();
    assert_eq!(machine.status("conntrack"), "install ok installed 1");

    machine.root.sh("dpkg --purge conntrack; apt-get clean").unwrap();
    assert_eq!(
        cause(json!({ "apt-mirror": mirror })),
        "a repository's certificate is not trusted; add its authority to `ca-certificates`"
    );
}
