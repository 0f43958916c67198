//! Plugins in Debian's `docker-registry`, with real `oras` and `cosign`. `tests/ci/registry` provides them.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use poolwright_model::plugin::World;
use poolwright_model::text::sha256;
use poolwright_sdk::guard::warn;
use serde_json::{Value, json};

use crate::forge::Forge;
use crate::policies::project;
use crate::support::{Project, eventually};
use crate::trial::document;

/// The user `author` with the password `secret`.
const HTPASSWD: &str = "author:$2b$05$abcdefghijklmnopqrstuuOQiyCxlgf/oeuTqixKmWdcYUh4Hjl0a";

struct Registry {
    project: Project,
    host: String,
    process: Child,
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Registry {
    /// The project's cluster has the guard `house/guard:1`, which is not there yet.
    fn start(more: &str) -> Self {
        let host = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut project =
            project(json!({ "guards": [{ "use": format!("oci://{host}/house/guard:1") }] }));
        for (name, folder) in
            [("XDG_CACHE_HOME", "cache"), ("DOCKER_CONFIG", "docker"), ("HOME", "")]
        {
            project.env(name, project.path(folder).display().to_string());
        }
        project.write("htpasswd", HTPASSWD);
        let storage = "storage: { filesystem: { rootdirectory: data } }";
        project.write(
            "registry.yaml",
            format!("version: 0.1\n{storage}\nhttp: {{ addr: '{host}' }}\n{more}"),
        );
        let mut command = Command::new("docker-registry");
        command.args(["serve", "registry.yaml"]).current_dir(project.path(""));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the registry", 30, || TcpStream::connect(&host).is_ok());
        Self { project, host, process }
    }

    fn stop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }

    /// `HOST` stands for the registry.
    fn engine(&self, line: &str) -> crate::support::Ran {
        self.project.engine(&line.replace("HOST", &self.host))
    }

    #[track_caller]
    fn tool(&self, line: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", &line.replace("HOST", &self.host)]).current_dir(self.project.path(""));
        shell.env("HOME", self.project.path("")).env("DOCKER_CONFIG", self.project.path("docker"));
        let output = shell.env("COSIGN_PASSWORD", "").output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Pushes a guard that says this, and returns the SHA-256 of its file.
    fn publish(&self, words: &str) -> String {
        let guard = Forge::new(World::Guard).answers("check", [warn("demo", words)]).build();
        let guard = poolwright_sandbox::componentise(&guard).unwrap().into_owned();
        self.project.write("guard.wasm", &guard);
        self.tool("oras push --plain-http HOST/house/guard:1 guard.wasm:application/wasm");
        sha256(guard)
    }

    #[track_caller]
    fn assert_says(&self, words: &str) -> String {
        let ran = self.engine("plan --simulate").success();
        assert!(ran.stdout.contains(words), "{ran}");
        ran.stderr
    }

    #[track_caller]
    fn assert_not_compiled(&self, digest: &str) {
        assert!(!self.tool("ls -R cache/poolwright/compiled || true").contains(digest));
    }
}

#[test]
#[ignore = "needs docker-registry, oras and cosign"]
fn the_engine_and_oras_read_what_the_other_wrote_with_dockers_login() {
    let it = Registry::start("auth: { htpasswd: { realm: test, path: htpasswd } }");
    it.engine("plugin pull oci://HOST/house/guard:1").refused(&["401", "docker login"]);
    it.tool("oras login --plain-http -u author -p secret HOST");
    let digest = it.publish("from oras");
    it.engine("plugin pull oci://HOST/house/guard:1").success();
    assert_eq!(sha256(std::fs::read(it.project.path("plugin.wasm")).unwrap()), digest);
    it.engine("plugin pull oci://HOST/house/guard:1 cluster.yaml").refused(&["is not a plugin"]);
    it.engine("plugin pull oci://HOST/house/guard:2").refused(&["guard:2", "does not have it"]);
    assert!(
        it.engine("plugin inspect oci://HOST/house/guard:1").success().stdout.contains(&digest)
    );

    it.tool("oras push --plain-http HOST/house/text:1 cluster.yaml");
    it.engine("plugin pull oci://HOST/house/text:1").refused(&["is not WebAssembly"]);

    // The same login, from a credential helper.
    it.project.write("docker/config.json", r#"{ "credsStore": "test" }"#);
    it.project.write(
        "bin/docker-credential-test",
        "#!/bin/sh\ncat >/dev/null\necho '{\"Username\":\"author\",\"Secret\":\"secret\"}'",
    );
    it.tool("chmod +x bin/*");
    let engine = crate::support::ENGINE;
    let pushed =
        it.tool(&format!("PATH=$PWD/bin:$PATH '{engine}' plugin push oci://HOST/house/copy:1"));
    let oras =
        |line| it.tool(&format!("oras {line} --plain-http -u author -p secret HOST/house/copy:1"));
    assert!(pushed.ends_with(&format!("copy:1@{}", oras("resolve"))), "{pushed}");
    oras("pull -o pulled");
    it.tool("cmp pulled/plugin.wasm guard.wasm");
    let [manifest, config] = ["manifest fetch", "manifest fetch-config"]
        .map(|line| serde_json::from_str::<Value>(&oras(line)).unwrap());
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    assert_eq!([&config["architecture"], &config["os"]], ["wasm", "wasip2"]);
    assert_eq!(config["layerDigests"], json!([format!("sha256:{digest}")]));
    assert_eq!(config["component"]["exports"], json!(["poolwright:plugin/guard@0.2.0"]));
}

#[test]
#[ignore = "needs docker-registry, oras and cosign"]
fn a_moved_tag_and_a_changed_blob_are_refused_and_the_cache_serves_offline() {
    let mut it = Registry::start("");
    let first = it.publish("the first");
    it.engine("plan --simulate --skip-bootstrap --out saved.json").success();
    assert!(it.tool("ls -R cache/poolwright/compiled").contains(&first));

    let second = it.publish("the second");
    it.engine("run saved.json --simulate --yes").refused(&["house/guard:1 has moved"]);
    let plain = it.project.read("cluster.yaml");
    it.project.edit("cluster.yaml", r#"guard:1""#, &format!(r#"guard:1","sha256":"{first}""#));
    it.engine("plan --simulate").refused(&[&second, "not the pinned"]);
    it.assert_not_compiled(&second);
    it.project.write("cluster.yaml", plain);
    it.engine("run --simulate --skip-bootstrap --yes").success();

    let third = it.publish("the third");
    it.tool(&format!("sed -i s/third/other/ data/docker/registry/v2/blobs/sha256/*/{third}/data"));
    it.engine("plan --simulate").refused(&["its checksum is not the declared one"]);
    it.assert_not_compiled(&third);
    // A command that goes by the last run keeps that run's digest.
    assert!(it.engine("destroy --simulate --yes").success().stderr.contains("the second"));

    it.publish("the fourth");
    it.assert_says("the fourth");
    it.stop();
    assert!(it.assert_says("the fourth").contains("is taken as it was last seen"));
}

#[test]
#[ignore = "needs docker-registry, oras and cosign"]
fn only_what_the_sites_key_signed_is_compiled() {
    let mut it = Registry::start("");
    it.tool("for key in site other; do cosign generate-key-pair --output-key-prefix $key; done");
    it.project.write("site.yaml", "signatures: { keys: [./site.key] }");
    it.engine("validate").refused(&["signatures.keys", "expected an ECDSA P-256 public key"]);
    it.project.write("site.yaml", "signatures: { keys: [./site.pub] }");

    for cosign in ["$OLDER_COSIGN sign", "cosign sign --use-signing-config=false"] {
        let sign = |key| {
            it.tool(&format!("{cosign} -y --tlog-upload=false --key {key}.key HOST/house/guard:1"))
        };
        let digest = it.publish(cosign);
        it.engine("validate").refused(&["it has no signature"]);
        sign("other");
        it.engine("validate").refused(&["it is not signed by any of the site's keys"]);
        it.engine("plugin pull oci://HOST/house/guard:1").refused(&["is not signed"]);
        it.assert_not_compiled(&digest);
        sign("site");
        it.assert_says(cosign);
    }

    // The signature of one plugin, filed under another.
    let tag = || it.tool("oras resolve --plain-http HOST/house/guard:1").trim().replace(':', "-");
    let signed = tag();
    it.publish("an impostor");
    it.tool(&format!("oras tag --plain-http HOST/house/guard:{signed} {}", tag()));
    it.engine("validate").refused(&["is not signed by any"]);

    it.project.write(
        "plan.wasm",
        Forge::new(World::Plan).answers("plan", document().to_string()).build(),
    );
    it.engine("validate plan.wasm").refused(&["a file has no signature"]);
    it.engine("plugin push plan.wasm oci://HOST/house/plan:1").success();
    it.tool("$OLDER_COSIGN sign -y --tlog-upload=false --key site.key HOST/house/plan:1");
    it.tool("$OLDER_COSIGN verify --insecure-ignore-tlog --key site.pub HOST/house/plan:1");
    it.engine("run oci://HOST/house/plan:1 --simulate --yes").success();
    it.stop();
    it.engine("replace demo-workers-1 --simulate --yes").success();
    it.project.write("site.yaml", "signatures: { keys: [./other.pub] }");
    it.engine("validate oci://HOST/house/plan:1").refused(&["reading its signatures"]);
}

#[test]
#[ignore = "needs docker-registry, oras and cosign"]
fn a_tenant_needs_a_grant_for_a_registry_and_the_site_does_not() {
    let mut it = Registry::start("");
    it.publish("from the registry");
    it.project.write(
        "plan.wasm",
        Forge::new(World::Plan).answers("plan", document().to_string()).build(),
    );
    it.engine("plugin push plan.wasm oci://HOST/house/plan:1").success();
    it.project
        .write("served.yaml", format!("guards: [{{ use: 'oci://{}/house/guard:1' }}]", it.host));
    let mut server = it.project.spawn("serve --simulate --site served.yaml --listen 127.0.0.1:0");
    let (url, host) = (server.listening_url(), it.host.clone());
    let grant = |it: &Registry, path: &str| {
        let usual = "addresses: [192.168.0.0/24], images: [ubuntu-24.04], networks: [vmbr0]";
        it.project.write(
            "red.yaml",
            format!("grants: {{ {usual}, registries: ['oci://{host}/{path}'] }}"),
        );
        it.engine("tenant set red red.yaml --simulate").success();
    };
    grant(&it, "hou");
    let token = it.engine("tenant issue red --role apply --simulate").success().stdout;
    it.project.env("POOLWRIGHT_TOKEN", token);
    let plan = |source: &str| it.engine(&format!("plan {source} --server {url}"));
    plan("cluster.yaml").refused(&["house/guard` are not granted"]);
    plan("oci://HOST/house/plan:1").refused(&["house/plan` are not granted"]);
    assert_eq!(plan("plan.wasm").success().stdout.matches("from the registry").count(), 1);
    grant(&it, "house");
    assert_eq!(plan("cluster.yaml").success().stdout.matches("from the registry").count(), 2);
    it.engine(&format!("run oci://HOST/house/plan:1 --server {url} --yes")).success();
}
