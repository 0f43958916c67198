//! Authorities and apt mirrors, which k3s sets with the same step.

use poolwright_sdk::linux::testing::{
    Rehearsal, certificate, changed, refusals, unit, with_every_role,
};

use super::scripts::machine;
use super::*;

const AUTHORITIES: &str = "/usr/local/share/ca-certificates/poolwright";

fn prepare(machine: &Rehearsal, settings: Value) -> Result<String, String> {
    machine.stub("apt-get", "");
    machine.run_unit(unit(&recipe(&sample(settings), WORKER), "system"))
}

#[test]
fn authorities_come_before_any_install_and_restart_containerd_only_when_they_change() {
    let (_folder, machine) = machine();
    machine.stub("update-ca-certificates", "");
    let (one, two) = (certificate(1), certificate(2));
    let restarts_after = |certificates: &[&str]| {
        prepare(&machine, json!({ "ca-certificates": certificates })).unwrap();
        machine.read("/calls").matches("try-restart containerd").count()
    };
    assert_eq!(restarts_after(&[&format!("# two\n{one}{two}")]), 1);
    assert!(machine.read("/calls").starts_with("update-ca-certificates"));
    let pasted = format!("\u{feff}{}", one.replace('\n', " \r\n"));
    assert_eq!(restarts_after(&[&two.replace('\n', " "), &pasted]), 1);
    assert_eq!(restarts_after(&[&two]), 2);
    assert_eq!(machine.sh(&format!("cat {AUTHORITIES}/*.crt")).unwrap(), two);
    assert_eq!((restarts_after(&[]), restarts_after(&[])), (3, 3));
    assert!(!machine.path(AUTHORITIES).exists());
}

#[test]
fn an_image_without_authorities_gets_a_bundle_for_its_first_install() {
    let (_folder, machine) = machine();
    prepare(&machine, json!({ "ca-certificates": [certificate(1)] })).unwrap();
    assert_eq!(machine.read("/etc/ssl/certs/ca-certificates.crt"), certificate(1));
}

#[test]
fn a_mirror_replaces_the_distributions_sources_and_no_others_until_it_is_removed() {
    let (_folder, machine) = machine();
    let files = [
        (
            "/etc/apt/sources.list",
            "# deb http://deb.debian.org/debian bookworm-backports main\n\
             deb\t[arch=amd64] http://ftp.example.edu/debian/ bookworm main contrib\n\
             deb-src http://security.debian.org bookworm-security main\n\
             deb https://download.docker.com/linux/debian bookworm stable\n",
        ),
        (
            "/etc/apt/sources.list.d/debian.sources",
            "URIs: mirror+file:///etc/apt/mirrors/debian.list\nSuites: bookworm\n\n\
             URIs: mirror+file:///etc/apt/mirrors/debian-security.list\nSuites: bookworm-security\n",
        ),
        (
            "/etc/apt/sources.list.d/ubuntu.sources",
            "URIs: http://nova.clouds.archive.ubuntu.com/ubuntu/\r\n\r\nURIs: http://security.ubuntu.com/ubuntu\n",
        ),
    ];
    let one = json!({ "apt-mirror": "https://a.example/main?a&b" });
    assert!(prepare(&machine, one.clone()).unwrap_err().contains("no source of Debian's"));
    for (path, content) in files {
        machine.write(path, content);
    }
    let after = |settings| {
        prepare(&machine, settings).unwrap();
        let kept = machine.read("/etc/cloud/cloud.cfg.d/99-poolwright-apt.cfg");
        files.map(|(path, _)| machine.read(path)).concat() + &kept
    };
    let both = json!({ "apt-mirror": "https://b.example/main", "apt-security-mirror": "https://b.example/fixes" });
    insta::assert_snapshot!([after(one), after(both)].join("---\n").replace('\r', ""));
    assert_eq!(after(json!({})), files.map(|(_, content)| content).concat());
    assert!(!machine.read("/calls").contains("restart"));
}

#[test]
fn they_reach_running_machines_of_every_role_and_lead_an_upgrade() {
    let plain = with_every_role(VERSION, json!({}));
    let edits = [
        json!({ "ca-certificates": [certificate(1)] }),
        json!({ "apt-mirror": "http://a.example" }),
    ];
    for edited in edits.map(|settings| with_every_role(VERSION, settings)) {
        for role in plain.pools.iter().map(|pool| &*pool.role) {
            let after = recipe(&edited, role);
            let expected: &[&str] = match role {
                CONTROL_PLANE => &["system", "upgrade", "before-upgrade", "upgrade-cluster"],
                WORKER => &["system", "upgrade"],
                _ => &["packages"],
            };
            assert_eq!(changed(&recipe(&plain, role), &after), expected);
            assert!(matches!(unit(&after, expected[0]).mode, Mode::Converge(_)));
        }
    }
}

#[test]
fn what_is_no_whole_certificate_or_no_url_is_refused() {
    let whole = certificate(1);
    let mut lines: Vec<_> = whole.lines().collect();
    lines.remove(2);
    let key = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n";
    let settings = json!({
        "ca-certificates": ["./ca.pem", whole.clone() + &lines.join("\n"), whole.clone() + key],
        "apt-mirror": "mirror.example/debian",
    });
    assert_eq!(
        refusals::<Kubeadm>(&sample(settings)),
        "/flavour/settings/apt-mirror: \"mirror.example/debian\" is not a URL\n\
         /flavour/settings/ca-certificates/0: this has no line `-----BEGIN CERTIFICATE-----`\n\
         /flavour/settings/ca-certificates/1: certificate 2 is cut short or damaged\n\
         /flavour/settings/ca-certificates/2: this holds a private key, which plans would show\n"
    );
    let many = json!({ "ca-certificates": [whole.repeat(3000)] });
    assert!(refusals::<Kubeadm>(&sample(many)).contains("more than 512 KiB"));
}
