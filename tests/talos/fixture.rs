//! A cluster file, a simulated Proxmox site and simulated Talos machines, for the real binary.

use std::sync::Arc;

use poolwright_model::text::sha256;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::simulator::{Configuration, Event, Simulator, pki};
use crate::support::{Project, Ran, Running, Site, eventually};

pub const CONTROL_1: &str = "demo-control-1";
pub const WORKER_1: &str = "demo-workers-1";

pub fn minor(version: &str) -> u32 {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

/// One that this Talos and the one before it run.
fn kubernetes_for(talos: &str) -> String {
    format!("v1.{}.5", (minor(talos) + 18).max(30))
}

pub struct Fixture {
    pub project: Project,
    pub document: Value,
    /// What `secrets.yaml` holds at first.
    pub bundle: Value,
    pub talos: Simulator,
    /// Stops before `site`, which its tasks use.
    _runtime: Runtime,
    pub site: Arc<Site>,
}

impl Fixture {
    pub fn new(version: &str, control_planes: u32, workers: u32) -> Self {
        let mut project = Project::new();
        project.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for the tests");
        let site = Arc::new(project.simulated_site(Default::default()));
        let (runtime, watched) = (Runtime::new().unwrap(), site.clone());
        let talos = runtime.block_on(Simulator::start(version, move || watched.vms()));
        let bundle = pki::secrets_bundle();
        project.write("secrets.yaml", bundle.to_string());

        let at = |host: u8| format!("{}.{host}", talos.network);
        let range = |first, last| format!("{}-{}", at(first), at(last));
        let lan = json!({
            "cidr": format!("{}/24", at(0)),
            "gateway": at(1),
            "nameservers": [at(1)],
            "bridge": "vmbr0",
        });
        let document = json!({
            "name": "demo",
            "flavour": { "use": "talos", "version": version, "settings": { "kubernetes": kubernetes_for(version) } },
            "secrets": { "talos": { "file": "./secrets.yaml" } },
            "endpoint": { "vip": at(10) },
            "networks": { "lan": lan },
            "defaults": { "storage": "local-lvm", "image": { "template": "debian-12" } },
            "pools": {
                "control": { "role": "control-plane", "size": control_planes, "addresses": range(11, 19) },
                "workers": { "size": workers, "addresses": range(21, 29) },
            },
        });
        Self { project, document, bundle, talos, _runtime: runtime, site }
    }

    pub fn set_version(&mut self, version: &str) {
        self.document["flavour"]["version"] = json!(version);
        self.document["flavour"]["settings"]["kubernetes"] = json!(kubernetes_for(version));
    }

    pub fn boot_from_iso(&mut self) {
        let content = "stands in for an ISO";
        self.project.write("talos.iso", content);
        self.document["defaults"]["image"] =
            json!({ "path": "./talos.iso", "sha256": sha256(content) });
    }

    pub fn generate_secrets(&mut self) {
        self.document.as_object_mut().unwrap().remove("secrets");
    }

    /// Starts `engine` on the document as it is now.
    pub fn spawn(&self, line: &str) -> Running {
        self.project.write("cluster.yaml", format!("{:#}", self.document));
        self.project.spawn(line)
    }

    #[track_caller]
    pub fn engine(&self, line: &str) -> Ran {
        self.spawn(line).wait().success()
    }

    #[track_caller]
    pub fn apply(&self) -> Ran {
        self.engine("run cluster.yaml --yes")
    }

    pub fn kill_when_paused(&self, line: &str) {
        let mut running = self.spawn(line);
        eventually("the call to pause at", 120, || {
            self.talos.has_paused() || running.child.try_wait().unwrap().is_some()
        });
        let ran = running.kill();
        assert_eq!(ran.code, None, "{ran}");
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        self.project.assert_no_changes("cluster.yaml");
    }

    /// Behind the engine's back.
    pub fn delete_vm(&self, name: &str) {
        self.site.delete_vm(self.site.vms().iter().find(|vm| vm.name() == name).unwrap().vmid);
    }

    pub fn configuration(&self, name: &str) -> Configuration {
        let world = self.talos.world();
        world.machines.values().find(|it| it.name == name).unwrap().configuration.clone().unwrap()
    }

    /// The machines that `event` has happened to, in order.
    pub fn who(&self, event: Event) -> Vec<String> {
        self.talos.world().events.iter().filter(|it| it.1 == event).map(|it| it.0.clone()).collect()
    }

    /// What has happened to a machine, in order.
    pub fn what(&self, name: &str) -> Vec<Event> {
        self.talos.world().events.iter().filter(|it| it.0 == name).map(|it| it.1).collect()
    }

    pub fn members(&self) -> Vec<String> {
        let mut members = Vec::from_iter(self.talos.world().members.values().cloned());
        members.sort();
        members
    }
}

/// Built, and with nothing yet in its list of events.
pub fn running(version: &str, control_planes: u32, workers: u32) -> Fixture {
    let cluster = Fixture::new(version, control_planes, workers);
    cluster.apply();
    cluster.talos.world().events.clear();
    cluster
}

/// The machines in the order of their turns. A turn lasts from `start` to `end`, and none overlap.
pub fn turns(cluster: &Fixture, start: Event, end: Event) -> Vec<String> {
    let mut events = cluster.talos.world().events.clone();
    events.retain(|(_, event)| [start, end].contains(event));
    let turn = |pair: &[(String, Event)]| {
        let name = &pair[0].0;
        assert_eq!(pair, [(name.clone(), start), (name.clone(), end)], "{events:#?}");
        name.clone()
    };
    events.chunks(2).map(turn).collect()
}
