//! One simulated run with a suspect plugin.

use poolwright_model::plugin::World;
use serde_json::{Value, json};

use crate::support::{Project, Ran, eventually};

pub const FILE: &str = "suspect.wasm";

/// A control plane and a worker.
pub fn document() -> Value {
    json!({
        "name": "demo",
        "flavour": { "use": "kubeadm", "version": "v1.34.3" },
        "networks": { "lan": { "cidr": "192.168.0.0/24", "gateway": "192.168.0.1", "bridge": "vmbr0" } },
        "defaults": { "storage": "local-lvm", "image": { "template": "ubuntu-24.04" } },
        "pools": {
            "control": { "role": "control-plane", "size": 1, "addresses": "192.168.0.11" },
            "workers": { "size": 1, "addresses": "192.168.0.101-192.168.0.109" },
        },
    })
}

pub struct Trial {
    pub project: Project,
    source: &'static str,
}

impl Trial {
    pub fn new(world: World, plugin: Vec<u8>) -> Self {
        let (project, mut document) = (Project::new(), document());
        let path = format!("./{FILE}");
        match world {
            World::Plan => {}
            World::Guard => document["guards"] = json!([{ "use": path }]),
            World::Extension => document["extensions"] = json!([{ "use": path }]),
            World::Layout | World::Flavour => document[world.name()]["use"] = json!(path),
        }
        project.write(FILE, plugin);
        project.write("cluster.yaml", document.to_string());
        let source = if world == World::Plan { FILE } else { "cluster.yaml" };
        Self { project, source }.site("")
    }

    /// Adds to the site file, whose limits and grants hold in a simulation too.
    pub fn site(self, keys: &str) -> Self {
        let unused = "proxmox: { endpoint: 'https://127.0.0.1:1', token: 'nobody@pve!x=y' }";
        self.project.write("site.yaml", format!("{unused}\n{keys}\n"));
        self
    }

    /// The engine is killed if it takes 2 GiB or a minute of processor time, or if it hangs.
    pub fn engine(&self, command: &str) -> Ran {
        let mut running =
            self.project.spawn(&format!("{command} {} --simulate --site site.yaml", self.source));
        #[cfg(target_os = "linux")]
        for (resource, limit) in
            [(rustix::process::Resource::Data, 2 << 30), (rustix::process::Resource::Cpu, 60)]
        {
            let limit = rustix::process::Rlimit { current: Some(limit), maximum: Some(limit) };
            rustix::process::prlimit(
                Some(rustix::process::Pid::from_child(&running.child)),
                resource,
                limit,
            )
            .unwrap();
        }
        eventually("the engine to end", 300, || running.child.try_wait().unwrap().is_some());
        running.wait()
    }

    /// Asserts that a run is refused with these words, and leaves no cluster and no machine.
    #[track_caller]
    pub fn is_refused(&self, words: &[&str]) -> Ran {
        let ran = self.engine("run --yes").refused(words);
        let status = self.project.engine("status --simulate --json").success().json();
        assert_eq!(status["machines"], json!([]));
        let site = self.project.engine("inventory --simulate").success().json();
        assert!(
            site["hosts"].as_array().unwrap().iter().all(|host| host["used_cores"] == 0),
            "{site}"
        );
        ran
    }
}
