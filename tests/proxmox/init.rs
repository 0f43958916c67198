//! `engine init`, with flags for answers.

use poolwright_proxmox::Trust;
use poolwright_proxmox::format_fingerprint;
use poolwright_sim::{Options, Pve, TOKEN};

use crate::support::{Project, Site};

const NETWORK: &str = "--cidr 192.168.0.0/24 --gateway 192.168.0.1";
const FREE: &str = "--addresses 192.168.0.200-192.168.0.209";

/// A project that has only a token, the site's fingerprint, and the start of the command.
fn newcomer(pve: Pve) -> (Project, Site, String, String) {
    let site = Site::start(Options { tls: true, pve, ..Options::default() });
    let mut project = Project::new();
    project.env("PROXMOX_VE_API_TOKEN", TOKEN);
    let Trust::Fingerprint(fingerprint) = site.site().trust else { unreachable!() };
    let init = format!("init 127.0.0.1:{}", site.site().endpoint.port().unwrap());
    (project, site, format_fingerprint(&fingerprint[0]), init)
}

#[test]
fn the_files_that_it_writes_build_a_cluster() {
    let (project, site, fingerprint, init) = newcomer(Pve::Nine);
    let line = format!("{init} --fingerprint {fingerprint} {NETWORK} {FREE} --name no");
    let ran = project.engine(&line).success();
    for found in ["pve3: 64 cores, 254 GiB", "local-lvm", "vmbr0", "debian-12, ubuntu-24.04"] {
        assert!(ran.stderr.contains(found), "{ran}");
    }
    assert!(site.mutations().is_empty() && !ran.stderr.contains("pveum"));
    assert!(!format!("{ran}{}", project.read("site.yaml")).contains("=simulated"));

    let next = ran.stderr.lines().last().unwrap().trim().strip_prefix("engine ").unwrap();
    project.engine(&format!("{next} --skip-bootstrap --yes")).success();
    let mut names: Vec<_> = site.vms().iter().map(|vm| vm.config["name"].clone()).collect();
    names.sort();
    assert_eq!(names, ["no-control-1", "no-workers-1", "no-workers-2"]);

    project.write("cluster.yaml", "edited");
    project.engine(&line).refused(&["exists already"]);
    assert_eq!(project.read("cluster.yaml"), "edited");
}

#[test]
fn files_of_a_private_authority_and_a_token_are_found_from_another_folder() {
    let (project, site, _, init) = newcomer(Pve::Eight);
    project.write("my ca.pem", site.certificate_pem());
    project.write("token", format!("{TOKEN}\r\n"));
    let files = "--ca-file 'my ca.pem' --token-file token --dir new/home";
    project.engine(&format!("{init} {files} {NETWORK} {FREE} --workers 1")).success();
    let changes = project.changes("new/home/cluster.yaml --site new/home/site.yaml");
    assert_eq!(changes[..2], ["create demo-control-1", "create demo-workers-1"]);
}

#[test]
fn the_token_is_not_sent_until_the_fingerprint_is_confirmed() {
    let (project, site, fingerprint, init) = newcomer(Pve::Nine);
    project.engine(&format!("{init} {NETWORK} {FREE}")).refused(&[&fingerprint, "--fingerprint"]);
    let wrong = "00".repeat(32);
    project.engine(&format!("{init} --fingerprint {wrong}")).refused(&["not the pinned one"]);
    assert!(site.requests().iter().all(|request| request.path.is_empty()), "the API was called");
    assert!(!project.path("site.yaml").exists());
}

#[test]
fn the_commands_that_it_prints_grant_all_that_a_cluster_needs() {
    for pve in [Pve::Eight, Pve::Nine] {
        let (project, site, fingerprint, init) = newcomer(pve);
        let line =
            format!("{init} --fingerprint {fingerprint} {NETWORK} {FREE} --storage local-lvm");
        site.set_privileges(&[]);
        let ran = project.engine(&line).refused(&["the token sees no storage"]);

        let commands = ran.stderr.lines().filter(|line| line.starts_with("  pveum "));
        let commands: Vec<Vec<String>> = commands.map(|line| shlex::split(line).unwrap()).collect();
        let (role, grants) = commands.split_first().unwrap();
        assert_eq!(role[..5], ["pveum", "role", "add", "Poolwright", "--privs"]);
        let privileges: Vec<&str> = role[5].split(',').collect();
        assert_eq!(privileges.contains(&"VM.Monitor"), pve == Pve::Eight);
        let to = ["--roles", "Poolwright", "--users", "sim@pve", "--tokens", "sim@pve!engine"];
        assert!(grants.iter().all(|grant| grant[4..] == to), "{ran}");
        site.set_privileges(&Vec::from_iter(
            grants.iter().map(|grant| (&*grant[3], &privileges[..])),
        ));

        assert!(!project.engine(&line).success().stderr.contains("pveum"));
        project.engine("run cluster.yaml --site site.yaml --skip-bootstrap --yes").success();
        project.engine("destroy --site site.yaml --yes").success();
    }
}

#[test]
fn a_missing_or_bad_answer_names_its_flag_and_writes_nothing() {
    let (project, _site, fingerprint, init) = newcomer(Pve::Nine);
    for (flags, words) in [
        ("", "pass --addresses"),
        ("--addresses 192.168.1.10-192.168.1.20", "is not within 192.168.0.0/24"),
        ("--addresses 192.168.0.1-192.168.0.20", "holds 192.168.0.1, which is not free"),
        ("--addresses 192.168.0.10-192.168.0.11", "too small for 3 machines"),
        (&format!("{FREE} --storage cehp"), "did you mean `ceph`?"),
        (&format!("{FREE} --image https://images.example/noble.img"), "pass --sha256"),
        (&format!("{FREE} --name 'My: Cluster'"), "nothing was written"),
        (&format!("{FREE} --token-env '{TOKEN}'"), "names no variable"),
    ] {
        let line = format!("{init} --fingerprint {fingerprint} {NETWORK} {flags}");
        assert!(!project.engine(&line).refused(&[words]).stderr.contains("=simulated"));
    }
    assert!(!project.path("site.yaml").exists() && !project.path("cluster.yaml").exists());
}

#[test]
fn an_unknown_cloud_is_named() {
    let project = Project::new();
    project.write("clouds.yaml", "clouds: { ovh: { auth: { auth_url: 'http://127.0.0.1:1' } } }");
    project.engine("init --cloud ohv --clouds-file clouds.yaml").refused(&["ohv", "ovh"]);
}
