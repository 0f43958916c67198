//! A k3s cluster named `k` in the lab, and the cluster file that a test edits.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::lab::{self, succeed};
use crate::site::Site;
use crate::stand_in::{self, StandIn};

pub struct Cluster {
    pub document: Value,
    pub stand_in: StandIn,
    pub site: Site,
}

impl Cluster {
    /// With `servers` in the pool `server`, one agent, and a balancer if there are several servers.
    pub fn new(lab: &str, servers: u32, settings: Value) -> Self {
        let site = Site::start(lab);
        site.lab.preinstall(None);
        let mut document = json!({
            "name": "k",
            "flavour": { "use": "k3s", "version": stand_in::version(), "settings": settings },
            "networks": { "lab": serde_saphyr::from_str::<Value>(lab::NETWORK).unwrap() },
            "defaults": { "image": { "template": "debian-12" }, "storage": "local-lvm" },
            "pools": {
                "server": { "role": "control-plane", "size": servers, "addresses": "10.77.0.11-10.77.0.19" },
                "agent": { "size": 1, "addresses": "10.77.0.21-10.77.0.29" },
            },
        });
        if stand_in::is_real() {
            // A lab machine's root is an overlay, and its disk and conntrack table are the host's.
            document["flavour"]["settings"]["node-config"] = json!({
                "snapshotter": "native",
                "kubelet-arg": ["eviction-hard=memory.available<50Mi", "image-gc-high-threshold=100"],
                "kube-proxy-arg": ["conntrack-max-per-core=0"],
            });
        }
        let mut cluster = Self { document, stand_in: StandIn::start(), site };
        if servers > 1 {
            cluster.add_balancer();
        }
        cluster
    }

    pub fn add_database(&mut self) {
        self.document["pools"]["db"] =
            json!({ "role": "support", "size": 1, "addresses": "10.77.0.30-10.77.0.30" });
    }

    pub fn add_balancer(&mut self) {
        self.document["endpoint"] = json!({ "balancer": "front" });
        self.document["pools"]["front"] =
            json!({ "role": "balancer", "size": 1, "addresses": "10.77.0.10-10.77.0.10" });
    }

    /// Applies the document, after which nothing may be left to do.
    #[track_caller]
    pub fn apply(&self, stage: &str) -> String {
        let output = self.try_apply(stage, 0);
        self.assert_settled();
        output
    }

    #[track_caller]
    pub fn try_apply(&self, stage: &str, code: i32) -> String {
        self.site.stage(stage);
        self.site.write("cluster.yaml", &format!("{:#}", self.document));
        self.expect(code, &["run", "cluster.yaml", "--yes"])
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        self.engine(&["plan", "cluster.yaml", "--detailed-exitcode"]);
    }

    #[track_caller]
    pub fn engine(&self, arguments: &[&str]) -> String {
        self.expect(0, arguments)
    }

    /// Gives up long before the engine would stop waiting for k3s, and shows why k3s did not start.
    #[track_caller]
    pub fn expect(&self, code: i32, arguments: &[&str]) -> String {
        let seconds = if stand_in::is_real() { "900" } else { "150" };
        let mut engine = Command::new("timeout");
        engine.args(["-s", "KILL", seconds]).arg(self.site.path("engine")).args(arguments);
        engine.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a long passphrase for the lab");
        let ran = engine.stdin(Stdio::null()).output().unwrap();
        let output = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
        let as_expected = ran.status.code() == Some(code);
        for machine in self.site.lab.machines().iter().filter(|_| !as_expected) {
            let journal = self.site.lab.try_sh(machine, "journalctl -o cat -n 8 -u 'k3s*'");
            eprintln!("{machine}:\n{}", String::from_utf8_lossy(&journal.stdout));
        }
        assert!(as_expected, "engine {arguments:?}: {}\n{output}", ran.status);
        output
    }

    /// Deletes a machine without the engine's knowledge.
    pub fn lose(&self, machine: &str) {
        self.site.by_hand(&format!("k-{machine}"), &[("POST", "/status/stop"), ("DELETE", "")]);
    }

    /// The nodes on which k3s has started since the last call, in order.
    pub fn take_starts(&self) -> Option<Vec<String>> {
        self.stand_in.world().map(|mut world| std::mem::take(&mut world.starts))
    }

    #[track_caller]
    pub fn sh(&self, machine: &str, line: &str) -> String {
        self.site.lab.sh(&format!("k-{machine}"), line)
    }

    /// Calls a server's own API. `request` is a path under `/api/v1`, and options for curl.
    #[track_caller]
    pub fn api(&self, server: &str, request: &str) -> Value {
        let curl = "cd /var/lib/rancher/k3s/server/tls; curl -sS -m 10 --cacert server-ca.crt --cert client-admin.crt --key client-admin.key";
        let answer = self.sh(server, &format!("{curl} https://127.0.0.1:6443/api/v1/{request}"));
        serde_json::from_str(&answer).unwrap()
    }

    #[track_caller]
    pub fn node(&self, server: &str, name: &str) -> Value {
        self.api(server, &format!("nodes/k-{name}"))
    }

    #[track_caller]
    pub fn assert_members(&self, ordinals: &[u32]) {
        let Some(world) = self.stand_in.world() else { return };
        let names = world.members.iter().map(|(name, _)| &name[..name.len() - 9]);
        let mut found = Vec::from_iter(names);
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(ordinals.iter().map(|n| format!("k-server-{n}"))));
    }

    /// The snapshot from before the last upgrade, after it has passed through a shell's `filter`.
    #[track_caller]
    pub fn last_snapshot(&self, filter: &str) -> String {
        let line = format!("\"$0\" state snapshot >snapshot && <snapshot {filter}");
        let mut sh = self.site.command("timeout");
        succeed(sh.args(["60", "sh", "-c", &line, env!("CARGO_BIN_EXE_engine")]))
    }
}
