//! Secrets reach the machines that need them, and nothing else.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use poolwright_model::state::SecretKey;
use poolwright_state::{KeySource, Location, Store};
use secrecy::ExposeSecret;

use crate::demo::Demo;

const PLANTED: &str = "planted-7f3a9c1e5b";
const OWN_FILE: (&str, &str) = ("size: 2,", "size: 2, files: [{ path: /etc/key, secret: key }],");

pub fn bytes_under(folder: &Path) -> Vec<u8> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(
            |path| if path.is_dir() { bytes_under(&path) } else { std::fs::read(path).unwrap() },
        )
        .collect()
}

/// The values of all that the cluster has generated.
fn generated(demo: &Demo) -> Vec<String> {
    let location = Location::Folder(demo.path(".poolwright/simulation"));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::open(&location, KeySource::File(demo.path("config/poolwright/key")))
            .await
            .unwrap();
        let mut values = Vec::new();
        for name in store.load("local", "demo").await.unwrap().unwrap().cluster.secrets {
            let value =
                store.secret("local", "demo", &SecretKey::cluster(name)).await.unwrap().unwrap();
            let text = String::from_utf8_lossy(value.expose_secret()).into_owned();
            values
                .extend(text.lines().filter(|line| !line.starts_with("-----")).map(str::to_owned));
        }
        values
    })
}

#[test]
fn no_secret_is_in_a_plan_a_log_an_error_an_argv_or_the_states_bytes() {
    let flavour = "k3s, version: v1.33.4+k3s1, settings: { datastore: support }";
    let mut demo = Demo::new(&[("kubeadm, version: v1.33.4", flavour), OWN_FILE]);
    demo.append("  db: { role: support, size: 1, addresses: 192.168.0.220 }\nsecrets: { key: { env: KEY } }\n");
    demo.0.env("KEY", PLANTED);

    let failing = demo.faults("failing-steps: [demo-workers-2]");
    let lines = [
        "plan cluster.yaml --steps --out saved.json".to_owned(),
        format!("run cluster.yaml --yes --json {failing}"),
        "plan cluster.yaml --steps --json".to_owned(),
        "run cluster.yaml --yes --report report.html".to_owned(),
        "status --json".to_owned(),
        "state history".to_owned(),
    ];
    let mut seen: String =
        lines.iter().map(|line| demo.sim(&format!("{line} --verbose")).to_string()).collect();
    assert!(
        seen.contains("«secret supplied/key»")
            && seen.contains("exit status 1")
            && seen.contains("is ready")
    );
    seen += &(demo.read("saved.json") + &demo.read("report.html"));
    // The simulated guests' argv, and the VMs' settings, are kept in this folder too.
    seen += &String::from_utf8_lossy(&bytes_under(&demo.path(".poolwright")));
    assert!(seen.contains("/etc/key"));

    let mut secrets = generated(&demo);
    assert!(secrets.len() >= 3, "an SSH key, tokens and a password");
    secrets.push(PLANTED.to_owned());
    for secret in secrets {
        assert!(
            !seen.contains(&secret) && !seen.contains(&STANDARD.encode(&secret)),
            "{secret} leaked"
        );
    }
}

#[test]
fn a_changed_secret_rewrites_what_holds_it_and_a_missing_one_is_refused() {
    let demo = Demo::new(&[OWN_FILE]);
    demo.append("secrets: { key: { file: key.txt } }\n");
    demo.run("").refused(&["cluster.yaml:10", "key.txt"]);
    demo.write("key.txt", PLANTED);
    demo.converge("");
    demo.write("key.txt", "another value");
    assert_eq!(demo.planned(), ["update demo-workers-1", "update demo-workers-2"]);
    demo.converge("");
}

#[test]
fn without_the_key_nothing_is_made_anew_and_status_and_destroy_still_work() {
    let demo = Demo::built(&[]);
    std::fs::remove_file(demo.path("config/poolwright/key")).unwrap();
    demo.set("size: 2", "size: 3");
    demo.run("").refused(&["key"]);
    demo.sim("kubeconfig").refused(&["key"]);
    assert!(!demo.path("config/poolwright/key").exists());
    assert!(demo.sim("status").success().stdout.contains("demo-workers-2"));
    demo.sim("destroy --yes").success();
    assert_eq!(demo.vm_names().len(), 0);
}

#[test]
fn a_kubeconfig_that_was_stored_as_a_machine_sent_it_is_cleaned_on_its_way_out() {
    use poolwright_model::state::{Journal, SecretKey};
    use poolwright_state::{Location, Store};

    let demo = Demo::built(&[]);
    let clean = demo.sim("kubeconfig").success().stdout;
    let raw = format!("{clean}    exec: {{ command: unwanted }}\n");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let key = poolwright_state::KeySource::File(demo.path("config/poolwright/key"));
        let folder = Location::Folder(demo.path(".poolwright/simulation"));
        let store = Store::open(&folder, key).await.unwrap();
        let lease = store.lock("local", "demo", "test").await.unwrap();
        let secret = (SecretKey::cluster("kubeconfig"), raw.into_bytes().into());
        lease.save_secrets(&[secret]).await.unwrap();
        lease.release("succeeded").await.unwrap();
    });
    assert_eq!(demo.sim("kubeconfig").success().stdout, clean);
}
