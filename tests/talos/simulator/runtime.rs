//! What a machine forgets at each boot: its uptime, resources, pods and logs.
//!
//! Time passes in beats, so that half a minute of a machine's takes a test no time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::world::Configuration;

/// How often the kubelet polls for manifests.
const BEAT_SECONDS: i64 = 20;
const BEAT: Duration = Duration::from_millis(25);
/// Time stands still once this many beats have changed nothing.
const CALM: u32 = 2;
/// Clocks start this far behind, which leaves them room to jump.
const BEHIND_SECONDS: i64 = 86_400;

const CONFIGURATION: &str = "MachineConfigs.config.talos.dev";
const MANIFESTS: &str = "StaticPods.kubernetes.talos.dev";
/// Each pod, the type of its settings, and its key under `cluster`.
const COMPONENTS: [(&str, &str, &str); 3] = [
    ("kube-apiserver", "APIServerConfigs.kubernetes.talos.dev", "apiServer"),
    (
        "kube-controller-manager",
        "ControllerManagerConfigs.kubernetes.talos.dev",
        "controllerManager",
    ),
    ("kube-scheduler", "SchedulerConfigs.kubernetes.talos.dev", "scheduler"),
];

pub struct Stored {
    pub namespace: &'static str,
    pub version: u32,
    pub updated: i64,
    pub content: Value,
}

pub struct Container {
    pub pid: u32,
    /// In seconds after boot.
    pub started: i64,
    /// What it said before it ended.
    pub last_words: Option<String>,
    manifest_version: u32,
}

pub struct Runtime {
    pub booted: i64,
    /// By type and ID.
    pub resources: BTreeMap<(&'static str, &'static str), Stored>,
    pub containers: BTreeMap<&'static str, Container>,
    pub logs: BTreeMap<String, String>,
    /// Why each service that keeps ending does so.
    pub crashing: BTreeMap<&'static str, String>,
    /// The kubelet registers its Node once after each start.
    pub registered: bool,
    skipped: i64,
    running_since: Option<Instant>,
    next_beat: Instant,
    calm: u32,
    last_pid: u32,
}

fn true_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

/// The programs here know every flag but those that start with `no-such`.
fn unknown_flag(settings: &Value) -> Option<String> {
    let mut flags = settings["extraArgs"].as_object()?.iter();
    let (flag, value) = flags.find(|(flag, _)| flag.starts_with("no-such"))?;
    Some(format!("unknown flag: --{flag}={}\n", value.as_str()?))
}

impl Runtime {
    pub fn boot(configuration: Option<&Configuration>) -> Self {
        let mut runtime = Self {
            booted: true_time() - BEHIND_SECONDS,
            resources: BTreeMap::new(),
            containers: BTreeMap::new(),
            logs: BTreeMap::new(),
            crashing: BTreeMap::new(),
            registered: false,
            skipped: 0,
            running_since: None,
            next_beat: Instant::now(),
            calm: 0,
            last_pid: 1000,
        };
        if let Some(configuration) = configuration {
            runtime.receive(configuration);
            runtime.start("etcd", configuration.at("/cluster/etcd"));
        }
        runtime
    }

    pub fn uptime(&self) -> i64 {
        self.skipped + self.running_since.map_or(0, |since| since.elapsed().as_secs() as i64)
    }

    /// From now on it keeps time, this far ahead.
    pub fn set_clock(&mut self, ahead: i64) {
        (self.skipped, self.running_since) =
            (true_time() + ahead - self.booted, Some(Instant::now()));
    }

    /// Nothing acts on it before the next beat.
    pub fn receive(&mut self, configuration: &Configuration) {
        self.put("config", (CONFIGURATION, "v1alpha1"), json!(configuration.text));
    }

    pub fn runs(&self, pod: &str) -> bool {
        self.containers.get(pod).is_some_and(|container| container.last_words.is_none())
    }

    pub fn is_due(&self) -> bool {
        self.next_beat <= Instant::now()
    }

    pub fn beat(&mut self, configuration: &Configuration, etcd_is_healthy: bool) {
        self.next_beat = Instant::now() + BEAT;
        if self.calm < CALM {
            self.skipped += BEAT_SECONDS;
            self.calm += 1;
        }
        self.start("kubelet", configuration.kubelet());
        if configuration.is_control_plane() {
            self.start_pods();
            self.write_manifests(configuration, etcd_is_healthy);
        }
    }

    fn start(&mut self, service: &'static str, settings: &Value) {
        match unknown_flag(settings) {
            Some(why) => self.crashing.insert(service, why),
            None => self.crashing.remove(service),
        };
    }

    /// Returns its version.
    fn put(
        &mut self,
        namespace: &'static str,
        key: (&'static str, &'static str),
        content: Value,
    ) -> u32 {
        let old = self.resources.get(&key);
        let version = old.map_or(0, |old| old.version);
        if old.is_some_and(|old| old.content == content) {
            return version;
        }
        let updated = self.booted + self.uptime();
        self.resources.insert(key, Stored { namespace, version: version + 1, updated, content });
        self.calm = 0;
        version + 1
    }

    fn write_manifests(&mut self, configuration: &Configuration, etcd_is_healthy: bool) {
        let policy = configuration.at("/cluster/apiServer/auditPolicy");
        let key = ("AuditPolicyConfigs.kubernetes.talos.dev", "audit-policy");
        let mut files = self.put("controlplane", key, policy.clone());
        let mut manifests = Vec::new();
        for (name, kind, key) in COMPONENTS {
            let document = format!("Kube{}", &kind[..kind.find("s.").unwrap()]);
            let flags = &configuration.part(&document, &format!("/cluster/{key}"))["extraArgs"];
            let off = configuration.at("/machine/controlPlane")[key]["disabled"] == true;
            let settings = json!({ "enabled": !off, "extraArgs": flags });
            let version = self.put("controlplane", (kind, name), settings);
            files += if key == "scheduler" { version } else { 0 };
            // Talos keeps some flags to itself, and then leaves the pod as it was.
            if !off && flags["etcd-servers"].is_null() {
                manifests.push((name, version, flags));
            }
        }
        let status = ("ConfigStatuses.kubernetes.talos.dev", "static-pods");
        // Talos reads the policy strictly, but only when it writes the file.
        if policy["rulez"].is_null() {
            self.put("controlplane", status, json!({ "version": files }));
        }
        let written = self.resources.get(&status).map(|status| status.version);
        let Some(written) = written.filter(|_| etcd_is_healthy) else { return };
        for (name, version, flags) in manifests {
            let annotations = json!({
                "talos.dev/config-version": version.to_string(),
                "talos.dev/config-file-version": (name == "kube-apiserver").then_some(written),
            });
            let pod = json!({ "metadata": { "annotations": annotations }, "extraArgs": flags });
            self.put("k8s", (MANIFESTS, name), pod);
        }
    }

    fn start_pods(&mut self) {
        for (name, ..) in COMPONENTS {
            let Some(manifest) = self.resources.get(&(MANIFESTS, name)) else { continue };
            if self.containers.get(name).is_some_and(|it| it.manifest_version == manifest.version) {
                continue;
            }
            (self.last_pid, self.calm) = (self.last_pid + 1, 0);
            let container = Container {
                pid: self.last_pid,
                started: self.uptime(),
                last_words: unknown_flag(&manifest.content),
                manifest_version: manifest.version,
            };
            self.containers.insert(name, container);
        }
    }
}
