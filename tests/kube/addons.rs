//! Add-ons with real Helm and the lab's registry, on a cluster whose pod network is a chart.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::{Kind, NETWORK, NEWER, eventually, succeed};
use crate::site::Site;
use crate::watch;

const CHARTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kube/charts");
const REGISTRY: &str = "oci://127.0.0.1:5000/charts";
const CONTROL: &str = "charts-control-1";
const WORKER: &str = "charts-workers-1";
const PLANTED: &str = "planted-5c1d0e";
const RUN: [&str; 3] = ["run", "cluster.yaml", "--yes"];

impl Site {
    /// The cluster's file, with these add-ons after its pod network.
    fn addons(&self, more: &[&str]) {
        let more = String::from_iter(more.iter().map(|addon| format!("  - {addon}\n")));
        let file = format!(
            "
name: charts
flavour: {{ use: kubeadm, version: v{NEWER}, settings: {{ cni: none }} }}
networks: {{ lan: {{ cidr: 10.77.0.0/24, gateway: 10.77.0.1, nameservers: [10.77.0.1], bridge: vmbr0 }} }}
secrets: {{ password: {{ file: ./password }} }}
ssh: {{ authorized-keys-file: ./jump-key.pub }}
defaults: {{ storage: local-lvm, image: {{ template: debian-12 }} }}
pools:
  control: {{ role: control-plane, size: 1, addresses: 10.77.0.11-10.77.0.19 }}
  workers: {{ size: 1, addresses: 10.77.0.21-10.77.0.29 }}
addons:
  - name: network
    namespace: kube-system
    chart: {{ repo: '{REGISTRY}', name: network, version: 1.0.0, plain-http: true }}
    values:
      range: $(poolwright.pod-range)
      host: $(poolwright.endpoint.host)
      port: $(poolwright.endpoint.port)
{more}"
        );
        self.write("cluster.yaml", &file);
    }

    /// The operator's own `helm`, which must succeed.
    fn helm(&self, line: &str) -> String {
        let mut helm = self.command("helm");
        succeed(
            helm.env("HOME", self.path("")).env("KUBECONFIG", "kubeconfig").args(line.split(' ')),
        )
    }

    fn publish(&self, chart: &str, version: &str) {
        self.helm(&format!("package {CHARTS}/{chart} --version {version}"));
        self.helm(&format!("push {chart}-{version}.tgz {REGISTRY} --plain-http"));
    }

    /// `CHART STATUS` for each revision.
    fn history(&self, namespace: &str) -> Vec<String> {
        let history: Vec<Value> =
            serde_json::from_str(&self.helm(&format!("history shop -n {namespace} -o json")))
                .unwrap();
        history
            .iter()
            .map(|it| format!("{} {}", it["chart"], it["status"]).replace('"', ""))
            .collect()
    }

    fn names(&self, what: &str) -> String {
        self.kubectl(&format!("get {what} -o jsonpath={{.items[*].metadata.name}}"))
    }

    /// The plan must have changes, and these words.
    #[track_caller]
    fn assert_plans(&self, words: &[&str]) {
        let plan = self
            .expect(2, &["plan", "cluster.yaml", "--detailed-exitcode", "--report", "plan.html"]);
        words.iter().for_each(|word| assert!(plan.contains(word), "no {word:?} in\n{plan}"));
        assert!(!std::fs::read_to_string(self.path("plan.html")).unwrap().contains(PLANTED));
    }

    /// Kills the engine while the chart's hook holds the release in this state.
    fn kill_while(&self, namespace: &str, status: &str) {
        let mut running = self.spawn(&RUN);
        eventually(status, 120, || {
            assert_eq!(running.ended(), None);
            (!self.names(&format!("secrets -n {namespace} -l status={status}")).is_empty())
                .then_some(())
        });
    }

    /// Runs the engine, and plays the operator: while its Deployment exists, it lets a Shelf go.
    fn converge_with_operator(&self, namespace: &str) {
        let mut running = self.spawn(&RUN);
        let code = eventually("the engine", 120, || {
            let get =
                |what| self.try_kubectl(&format!("-n {namespace} get {what}")).unwrap_or_default();
            if !get("shelf/first -o jsonpath={.metadata.deletionTimestamp}").is_empty()
                && !get("deployment/operator").is_empty()
            {
                let patch = r#"--type merge -p {"metadata":{"finalizers":null}}"#;
                self.try_kubectl(&format!("-n {namespace} patch shelf/first {patch}"));
            }
            running.ended()
        });
        assert_eq!(code, 0);
        self.expect(0, &["plan", "cluster.yaml", "--detailed-exitcode"]);
    }
}

#[test]
#[ignore = "needs root, the kube lab and helm"]
fn charts_and_manifests_are_kept_on_a_cluster_whose_pod_network_is_a_chart() {
    let site = Site::start("addons");
    site.lab.use_kind(Kind::Bare);
    site.write("password", &format!("{PLANTED}-it's-$(first)\n"));
    succeed(site.command("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f", "jump-key"]));
    site.lab.start_services();
    for (chart, version) in [("network", "1.0.0"), ("shop", "1.0.0"), ("shop", "1.1.0")] {
        site.publish(chart, version);
    }
    site.stage("run");
    site.addons(&[]);
    site.converge();
    site.fetch_kubeconfig();
    site.assert_nodes(&[CONTROL, WORKER], NEWER);
    site.assert_pods_reach_each_other("first", CONTROL, WORKER);
    assert_eq!(site.helm("list -A -q"), "network\n");

    let watch = watch::command_lines();
    a_charts_life(&site, "newest");
    a_release_is_taken_over_handed_over_and_reached_through_a_bastion(&site);
    let oldest = std::env::var("POOLWRIGHT_OLDEST_HELM").unwrap();
    site.edit("engine", "exec ", &format!("POOLWRIGHT_HELM={oldest} exec "));
    a_charts_life(&site, "oldest");
    let command_lines = Vec::from_iter(watch.end()).join("\n");
    assert!(command_lines.contains("helm upgrade"));
    site.assert_unseen(&[PLANTED.into(), BASE64_STANDARD.encode(&PLANTED[..12])], &command_lines);

    manifests_own_only_what_they_create(&site);
    a_rollout_that_stalls_names_its_pod(&site);
}

fn shop(namespace: &str, version: &str, values: &str) -> String {
    let chart =
        format!("{{ repo: '{REGISTRY}', name: shop, version: {version}, plain-http: true }}");
    let values = format!("{{ password: $(poolwright.secrets.password), {values} }}");
    format!(
        "{{ name: shop, namespace: {namespace}, chart: {chart}, values: {values}, timeout: 1m }}"
    )
}

fn a_charts_life(site: &Site, namespace: &str) {
    let get = |what: &str| site.get(&format!("-n {namespace} {what}"));
    let maps = || {
        site.names(&format!("configmaps -n {namespace}"))
            .replace("kube-root-ca.crt", "")
            .trim()
            .to_owned()
    };
    site.stage(&format!("with the {namespace} Helm: install, killed"));
    site.addons(&[&shop(namespace, "1.0.0", "pause: 30")]);
    site.assert_plans(&["+ Shelf", "> Job", "shop 1.0.0 sha256:"]);
    site.kill_while(namespace, "pending-install");
    site.addons(&[&shop(namespace, "1.0.0", "extra: true")]);
    site.converge();
    assert_eq!(site.history(namespace), ["shop-1.0.0 deployed"]);
    assert_eq!(maps(), "extra  post-install");
    let login = get("secret/login")["data"].clone();
    let password = std::fs::read_to_string(site.path("password")).unwrap();
    assert_eq!(login["password"], BASE64_STANDARD.encode(password.trim()));

    site.stage("upgrade with a new secret, killed");
    site.write("password", &format!("{PLANTED}-for-the-{namespace}"));
    site.addons(&[&shop(namespace, "1.1.0", "size: 2, pause: 30")]);
    let changes = ["spec.size: 1 → 2", "data.password: «redacted» → «redacted»", "- ConfigMap"];
    site.assert_plans(&changes);
    assert!(!site.log().contains("data.made"), "the chart's lookup found nothing");
    site.kill_while(namespace, "pending-upgrade");
    site.edit("cluster.yaml", ", pause: 30", "");
    site.kubectl(&format!(
        r#"-n {namespace} patch shelf/first --type merge -p {{"spec":{{"colour":"blue"}}}}"#
    ));
    site.converge();
    let history = ["shop-1.0.0 superseded", "shop-1.1.0 failed", "shop-1.1.0 deployed"];
    assert_eq!(site.history(namespace), history);
    assert_eq!(maps(), "post-install post-upgrade");
    assert_eq!(get("shelf/first")["spec"], json!({ "size": 2, "colour": "red" }));
    assert_eq!(get("secret/login")["data"]["made"], login["made"]);

    site.stage("drift");
    site.kubectl(&format!("-n {namespace} scale deployment/operator --replicas 0"));
    site.kubectl(&format!("-n {namespace} delete secret/login"));
    site.assert_plans(&["spec.replicas: 0 → 1", "login (drift: it was deleted)"]);
    site.converge();
    assert_eq!(get("deployment/operator")["status"]["availableReplicas"], 1);
    assert_eq!(get("secret/login")["data"]["made"], login["made"]);
    assert_eq!(site.history(namespace), history);
    site.helm(&format!("rollback shop 1 -n {namespace} --no-hooks --server-side=false"));
    site.assert_plans(&["its release was changed in the cluster", "spec.size: 1 → 2"]);
    site.converge();
    assert_eq!(get("shelf/first")["spec"]["size"], 2);

    site.stage("an upgrade whose hook fails, taken back");
    site.edit("cluster.yaml", "size: 2 }", "size: 2, broken: true }");
    let said = site.expect(1, &RUN);
    assert!(said.contains("the pod migrate-") && said.contains("ended with status 3"), "{said}");
    site.edit("cluster.yaml", ", broken: true", "");
    site.converge();
    assert!(!get("deployment/operator")["spec"].to_string().contains("BROKEN"));

    site.stage("removal");
    site.addons(&[]);
    site.assert_plans(&["- Deployment", "stock (stays in the cluster)", "pre-delete (hook)"]);
    site.converge_with_operator(namespace);
    assert_eq!(site.helm("list -A -q"), "network\n");
    assert_eq!(maps(), "post-install post-upgrade pre-delete");
    assert_eq!(site.names(&format!("shelves,deployments,secrets,pvc -n {namespace}")), "stock");
}

fn a_release_is_taken_over_handed_over_and_reached_through_a_bastion(site: &Site) {
    site.stage("a release that was there, through a bastion");
    site.helm("install shop shop-1.0.0.tgz -n theirs --create-namespace --set password=old");
    let (file, key) =
        (site.path("site.yaml"), site.lab.sh(WORKER, "cat /etc/ssh/ssh_host_ed25519_key.pub"));
    let direct = std::fs::read_to_string(&file).unwrap();
    let bastion = format!(
        "address: '10.77.0.21:22', user: poolwright, key-file: ./jump-key, host-key: '{}'",
        key.trim()
    );
    site.write("site.yaml", &format!("{direct}bastion: {{ {bastion} }}\n"));
    let rule = |verb| {
        succeed(
            Command::new("ip").args(["rule", verb, "ipproto", "tcp", "dport", "6443", "prohibit"]),
        )
    };
    rule("add");
    assert_eq!(site.try_kubectl("get nodes"), None);
    site.addons(&[&shop("theirs", "1.1.0", "")]);
    site.assert_plans(&["it takes over the release"]);
    site.converge();
    site.addons(&[]);
    site.converge();
    rule("delete");
    site.write("site.yaml", &direct);
    assert_eq!(site.history("theirs"), ["shop-1.0.0 superseded", "shop-1.1.0 deployed"]);

    site.stage("hand over");
    site.addons(&[&shop("given", "1.0.0", "")]);
    site.converge();
    site.addons(&["{ name: shop, hand-over: true }"]);
    site.converge();
    site.addons(&[]);
    site.expect(0, &["plan", "cluster.yaml", "--detailed-exitcode"]);
    site.helm("upgrade shop shop-1.1.0.tgz -n given --set password=new");
    for namespace in ["theirs", "given"] {
        site.kubectl(&format!(r#"-n {namespace} patch shelf/first --type merge -p {{"metadata":{{"finalizers":null}}}}"#));
        site.helm(&format!("uninstall shop -n {namespace}"));
    }
}

const OPERATOR: &str = r#"
apiVersion: batch/v1
kind: Job
metadata: { name: setup }
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{ name: main, image: "ghcr.io/busybox:lab", command: [echo, one] }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: operator }
spec:
  selector: { matchLabels: { app: operator } }
  template:
    metadata: { labels: { app: operator } }
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{ name: main, image: "ghcr.io/busybox:lab", command: [sleep, "9999"] }]
"#;

fn manifests_own_only_what_they_create(site: &Site) {
    site.stage("manifests");
    site.write("operator.yaml", OPERATOR);
    site.write(
        "shelf.yaml",
        "{ apiVersion: lab.example/v1, kind: Shelf, metadata: { name: first, finalizers: [lab.example/tidy] }, spec: { a: 1, b: 1 } }
---
{ apiVersion: v1, kind: ConfigMap, metadata: { name: coredns, namespace: kube-system }, data: { ours: a } }",
    );
    let addon = |name, file| {
        format!("{{ name: {name}, file: ./{file}.yaml, namespace: plain, timeout: 1m }}")
    };
    site.addons(&[&addon("a-operator", "operator"), &addon("shelf", "shelf")]);
    site.converge();

    site.stage("a changed Job, and an add-on under a new name");
    let uid = site.get("-n plain shelf/first")["metadata"]["uid"].clone();
    site.edit("operator.yaml", "echo, one", "echo, two");
    site.edit("shelf.yaml", ", b: 1", "");
    site.edit("cluster.yaml", "name: shelf,", "name: z-shelf,");
    site.assert_plans(&["± Job plain/setup", r#"["echo","one"] → ["echo","two"]"#]);
    site.converge();
    assert_eq!(site.kubectl("-n plain logs job/setup"), "two\n");
    let shelf = site.get("-n plain shelf/first");
    assert_eq!([&shelf["metadata"]["uid"], &shelf["spec"]], [&uid, &json!({ "a": 1 })]);

    site.edit("operator.yaml", "app: operator", "app: other");
    let refusal = site.expect(1, &RUN);
    assert!(
        refusal.contains("spec.selector") && refusal.contains("field is immutable"),
        "{refusal}"
    );

    site.stage("removal");
    site.addons(&[]);
    site.converge_with_operator("plain");
    assert_eq!(site.names("shelves,deployments,jobs -n plain"), "");
    assert!(site.get("-n kube-system configmap/coredns")["data"]["Corefile"].is_string());
}

fn a_rollout_that_stalls_names_its_pod(site: &Site) {
    site.stage("an image that cannot be pulled");
    site.addons(&[&shop("stalled", "1.0.0", "image: 'ghcr.io/absent:1'").replace("1m", "20s")]);
    let said = site.expect(1, &RUN);
    assert!(
        said.contains("the pod operator-")
            && said.contains("cannot pull the image ghcr.io/absent:1"),
        "{said}"
    );
}

#[test]
#[ignore = "needs root, the kube lab and helm"]
fn a_tenant_installs_only_a_granted_chart_and_the_server_stores_no_value() {
    let site = Site::start("served-chart");
    site.lab.start_services();
    site.publish("shop", "1.0.0");
    let engine = |line: &str| {
        let mut engine = site.command(env!("CARGO_BIN_EXE_engine"));
        engine.args(line.split(' '));
        engine
    };
    let _server = site.spawn(&["serve"]);
    eventually("the server", 60, || site.log().contains("Listening on").then_some(()));
    let grant = |charts: &str| {
        let grants = format!(
            "addresses: [10.77.0.0/24], images: [debian-12], networks: [vmbr0], charts: [{charts}]"
        );
        site.write("red.yaml", &format!("grants: {{ {grants} }}"));
        succeed(&mut engine("tenant set red red.yaml"));
    };
    grant("");
    let token = succeed(&mut engine("tenant issue red --role apply"));
    let as_tenant = |line: &str| {
        let mut engine = engine(&format!("{line} --server http://127.0.0.1:8443"));
        engine.env("POOLWRIGHT_TOKEN", &token);
        engine
    };
    // Its hooks name an image that only a bare machine could pull, so they get that name here.
    site.write(
        "cluster.yaml",
        &format!(
            "
name: red
flavour: {{ use: kubeadm, version: v{NEWER}, settings: {{ install: present, cni: none }} }}
networks: {{ lan: {NETWORK} }}
defaults: {{ storage: local-lvm, image: {{ template: debian-12 }} }}
pools:
  control: {{ role: control-plane, size: 1, addresses: 10.77.0.11-10.77.0.19 }}
  workers:
    size: 1
    addresses: 10.77.0.21-10.77.0.29
    commands: [{{ run: 'ctr -n k8s.io images tag localhost/busybox:lab ghcr.io/busybox:lab' }}]
addons: [{}]
",
            shop("shop", "1.0.0", "").replace("$(poolwright.secrets.password)", PLANTED)
        ),
    );
    let refusal = as_tenant("run cluster.yaml --yes").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("/charts/shop` is not granted"));

    site.stage("run");
    grant(&format!("'{REGISTRY}'"));
    succeed(&mut as_tenant("run cluster.yaml --yes"));
    succeed(&mut as_tenant("plan cluster.yaml --detailed-exitcode"));
    site.write("kubeconfig", &succeed(&mut as_tenant("kubeconfig")));
    assert_eq!(site.history("shop"), ["shop-1.0.0 deployed"]);
    let stored = site.command("grep").args(["-rl", PLANTED, "."]).output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&stored), "./cluster.yaml\n");
}
