//! Machines, etcd and Nodes, as Talos's source has them behave.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::pki::Authority;
use super::runtime::Runtime;

/// A machine goes on answering for this long after it has agreed to reboot.
const SHUTDOWN: Duration = Duration::from_millis(100);
const STARTUP: Duration = Duration::from_millis(100);

/// The keys under `machine` that the tests use, and whether a change to each needs a reboot.
const MACHINE_KEYS: &[(&str, bool)] = &[
    ("ca", false),
    ("certSANs", false),
    ("controlPlane", false),
    ("disks", true),
    ("env", true),
    ("features", true),
    ("files", true),
    ("install", false),
    ("kubelet", false),
    ("network", false),
    ("nodeLabels", false),
    ("registries", false),
    ("sysctls", false),
    ("systemDiskEncryption", true),
    ("time", false),
    ("token", true),
    ("type", true),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// In maintenance mode.
    Configured,
    /// Over mutual TLS, with something new.
    Reconfigured,
    Bootstrapped,
    BootstrapRefused,
    JoinedEtcd,
    LeftEtcd,
    RemovedFromEtcd,
    Snapshot,
    /// The data partition.
    Wiped,
    /// etcd was bootstrapped from a snapshot.
    Restored,
    Upgraded,
    Rebooted,
    KubeletRestarted,
    /// The kubelet is healthy again.
    Recovered,
    Cordoned,
    Uncordoned,
    NodeDeleted,
    PoweredOff,
    Destroyed,
}

#[derive(Clone)]
pub struct Configuration {
    pub text: String,
    pub documents: Vec<Value>,
}

impl Configuration {
    pub fn parse(text: &str) -> Result<Self, Status> {
        let documents = serde_saphyr::from_multiple(text);
        let documents = documents.map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Self { text: text.to_owned(), documents })
    }

    /// The value at a JSON pointer in the first document.
    pub fn at(&self, pointer: &str) -> &Value {
        self.documents[0].pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn hostname(&self) -> &str {
        let document = self.documents.iter().find(|document| document["kind"] == "HostnameConfig");
        let name = document.map_or(self.at("/machine/network/hostname"), |it| &it["hostname"]);
        name.as_str().unwrap_or("talos-abc-def")
    }

    pub fn is_control_plane(&self) -> bool {
        self.at("/machine/type") == "controlplane"
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Etcd {
    Empty,
    Member(u64),
    Left,
    /// It was given a snapshot that it could not read.
    Failed,
}

pub struct Machine {
    /// The VM's name.
    pub name: String,
    pub mac: String,
    pub version: String,
    pub configuration: Option<Configuration>,
    pub etcd: Etcd,
    pub powered: bool,
    pub boot: u64,
    pub runtime: Runtime,
    /// The snapshot that waits for a bootstrap.
    pub uploaded: Vec<u8>,
    pub free_bytes: u64,
    /// How many certificates the kubelet has made for itself.
    pub kubelet_certificates: u32,
    wipes: bool,
    /// When it goes down, and the version that it comes back with.
    reboot: Option<(Instant, String)>,
    up_at: Instant,
    kubelet_at: Option<Instant>,
}

impl Machine {
    pub fn new(name: &str, mac: &str, version: &str) -> Self {
        Self {
            name: name.to_owned(),
            mac: mac.to_lowercase(),
            version: version.to_owned(),
            configuration: None,
            etcd: Etcd::Empty,
            powered: false,
            boot: 0,
            runtime: Runtime::boot(None),
            uploaded: Vec::new(),
            free_bytes: super::DISK / 2,
            kubelet_certificates: 0,
            wipes: false,
            reboot: None,
            up_at: Instant::now(),
            kubelet_at: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.powered && self.up_at <= Instant::now()
    }

    pub fn kubelet_is_healthy(&self) -> bool {
        self.is_up() && self.kubelet_at.is_none()
    }

    pub fn reboot_into(&mut self, version: String) {
        self.reboot.get_or_insert((Instant::now() + SHUTDOWN, version));
    }

    pub fn wipe_and_reboot(&mut self) {
        self.wipes = true;
        self.reboot_into(self.version.clone());
    }

    fn check(&self, address: Ipv4Addr, new: &Configuration) -> Result<(), Status> {
        let mut fields = new.at("/machine").as_object().into_iter().flatten();
        if let Some((key, value)) =
            fields.find(|(key, _)| !MACHINE_KEYS.iter().any(|k| k.0 == *key))
        {
            let unknown =
                format!("unknown keys found during decoding:\nmachine:\n  {key}: {value}");
            return Err(Status::invalid_argument(unknown));
        }
        let for_1_12 = !new.at("/machine/install/grubUseUKICmdline").is_null();
        if for_1_12 && !self.version.starts_with("v1.12.") {
            return Err(Status::invalid_argument("unknown key grubUseUKICmdline"));
        }
        // Real Talos would accept this one, and vanish from the network.
        let nic = new.at("/machine/network/interfaces/0");
        let keeps_address = nic["dhcp"] == true || nic["addresses"][0] == format!("{address}/24");
        if nic["deviceSelector"]["hardwareAddr"] != self.mac || !keeps_address {
            return Err(Status::invalid_argument("the first interface is not this machine's"));
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct World {
    pub machines: BTreeMap<Ipv4Addr, Machine>,
    /// Voting members by ID.
    pub members: BTreeMap<u64, String>,
    /// A member that was added and never started.
    pub learner: Option<u64>,
    pub nodes: BTreeMap<String, Value>,
    /// What has been applied through the Kubernetes API, by name.
    pub objects: BTreeMap<String, Value>,
    pub events: Vec<(String, Event)>,
    /// The first control plane's, which stands in for trustd when a worker needs a certificate.
    pub authority: Option<Authority>,
    /// Upgrades do not boot, and Talos goes back to the version before.
    pub upgrades_fail: bool,
    pub last_snapshot: Vec<u8>,
    pub cuts_next_snapshot: bool,
    /// Machines' time passes only by [`World::beat`].
    pub held: bool,
    counter: u64,
}

impl World {
    pub fn machine(&mut self, address: Ipv4Addr) -> &mut Machine {
        self.machines.get_mut(&address).unwrap()
    }

    pub fn note(&mut self, address: Ipv4Addr, event: Event) {
        self.events.push((self.machines[&address].name.clone(), event));
    }

    pub fn power_on(&mut self, address: Ipv4Addr) {
        self.counter += 1;
        let boot = self.counter;
        let machine = self.machine(address);
        (machine.powered, machine.boot, machine.up_at) = (true, boot, Instant::now() + STARTUP);
        machine.runtime = Runtime::boot(machine.configuration.as_ref());
        machine.kubelet_certificates += 1;
        if matches!(machine.etcd, Etcd::Left | Etcd::Failed) {
            machine.etcd = Etcd::Empty;
        }
    }

    pub fn power_off(&mut self, address: Ipv4Addr) {
        self.machine(address).powered = false;
        self.note(address, Event::PoweredOff);
    }

    /// Returns whether a machine that was configured before reboots.
    pub fn configure(
        &mut self,
        address: Ipv4Addr,
        new: Configuration,
        reboot: bool,
    ) -> Result<bool, Status> {
        self.machines[&address].check(address, &new)?;
        if self.authority.is_none() && new.is_control_plane() {
            self.authority = Some(Authority::read(new.at("/machine/ca")));
        }
        let machine = self.machine(address);
        let Some(old) = machine.configuration.replace(new.clone()) else {
            self.power_on(address);
            self.note(address, Event::Configured);
            return Ok(false);
        };
        let differs = |key: &str| old.at("/machine")[key] != new.at("/machine")[key];
        let reboots = reboot || MACHINE_KEYS.iter().any(|&(key, reboots)| reboots && differs(key));
        let restarts = !reboots && differs("kubelet");
        if reboots {
            machine.reboot_into(machine.version.clone());
        } else {
            machine.runtime.receive(&new);
        }
        if old.text != new.text {
            self.note(address, Event::Reconfigured);
        }
        if restarts {
            self.machine(address).kubelet_certificates += 1;
            self.restart_kubelet(address);
        }
        Ok(reboots)
    }

    pub fn restart_kubelet(&mut self, address: Ipv4Addr) {
        let machine = self.machine(address);
        (machine.kubelet_at, machine.runtime.registered) = (Some(Instant::now() + STARTUP), false);
        self.note(address, Event::KubeletRestarted);
    }

    /// Like etcd's, it has whole sectors and then their checksum.
    pub fn snapshot(&self) -> Vec<u8> {
        let mut file = json!([self.nodes, self.objects]).to_string().into_bytes();
        file.resize(file.len().next_multiple_of(4096), b' ');
        file.extend(Sha256::digest(&file));
        file
    }

    /// Talos reads the snapshot only after it has answered.
    fn recover(&mut self, address: Ipv4Addr) {
        let machine = self.machine(address);
        let file = std::mem::take(&mut machine.uploaded);
        let whole = file.split_last_chunk::<32>();
        let Some((data, _)) = whole.filter(|(data, sum)| Sha256::digest(data)[..] == sum[..])
        else {
            machine.etcd = Etcd::Failed;
            return;
        };
        let line = "recovering etcd from snapshot: hash 0, revision 1\n";
        machine.runtime.logs.insert("machined".to_owned(), line.to_owned());
        (self.nodes, self.objects) = serde_json::from_slice(data).unwrap();
        (self.members, self.learner) = (BTreeMap::new(), None);
        self.add_member(address, Event::Restored);
    }

    /// Like Talos, it looks only at the machine's own disk, and would start a second cluster.
    pub fn bootstrap(&mut self, address: Ipv4Addr, recover: bool) -> Result<(), Status> {
        if matches!(self.machines[&address].etcd, Etcd::Member(_)) {
            self.note(address, Event::BootstrapRefused);
            return Err(Status::already_exists("etcd data directory is not empty"));
        }
        if recover {
            self.recover(address);
        } else {
            self.add_member(address, Event::Bootstrapped);
        }
        Ok(())
    }

    fn add_member(&mut self, address: Ipv4Addr, how: Event) {
        self.counter += 1;
        let id = self.counter;
        let machine = self.machine(address);
        machine.etcd = Etcd::Member(id);
        let name = machine.configuration.as_ref().unwrap().hostname().to_owned();
        self.members.insert(id, name);
        self.note(address, how);
    }

    fn is_live_member(&self, machine: &Machine) -> bool {
        machine.is_up()
            && !machine.runtime.crashing.contains_key("etcd")
            && matches!(machine.etcd, Etcd::Member(id) if self.members.contains_key(&id))
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.machines.values().filter(|it| self.is_live_member(it)).count() > self.members.len()
    }

    pub fn etcd_is_healthy(&self, address: Ipv4Addr) -> bool {
        self.is_live_member(&self.machines[&address]) && self.has_quorum()
    }

    /// Does what machines do by themselves as time passes.
    pub fn tick(&mut self) {
        let now = Instant::now();
        for address in Vec::from_iter(self.machines.keys().copied()) {
            let machine = self.machine(address);
            if let Some((_, version)) = machine.reboot.take_if(|(due, _)| *due <= now) {
                let upgraded = std::mem::replace(&mut machine.version, version) != machine.version;
                if std::mem::take(&mut machine.wipes) {
                    machine.etcd = Etcd::Empty;
                    self.note(address, Event::Wiped);
                }
                self.power_on(address);
                self.note(address, if upgraded { Event::Upgraded } else { Event::Rebooted });
            }
            if self.machine(address).kubelet_at.take_if(|due| *due <= now).is_some() {
                self.note(address, Event::Recovered);
            }
            if self.has_quorum() {
                self.join_etcd(address);
                self.report_node(address);
            }
            if !self.held && self.machines[&address].runtime.is_due() {
                self.beat(address);
            }
        }
    }

    pub fn beat(&mut self, address: Ipv4Addr) {
        let etcd_is_healthy = self.etcd_is_healthy(address);
        let machine = self.machine(address);
        if let Some(configuration) = machine.configuration.as_ref().filter(|_| machine.is_up()) {
            machine.runtime.beat(configuration, etcd_is_healthy);
        }
    }

    fn join_etcd(&mut self, address: Ipv4Addr) {
        let machine = &self.machines[&address];
        let wants = machine.configuration.as_ref().is_some_and(Configuration::is_control_plane);
        if !wants || !machine.is_up() || machine.etcd != Etcd::Empty {
            return;
        }
        // Talos first removes the member that the machine was before.
        self.members.retain(|_, name| *name != machine.name);
        // etcd takes no member while one is unreachable, and no second learner.
        let live = self.machines.values().filter(|it| self.is_live_member(it)).count();
        if live == self.members.len() && self.learner.is_none() {
            self.add_member(address, Event::JoinedEtcd);
        }
    }

    /// A kubelet that crashes leaves its Node Ready, as a real one does for longer than a roll waits.
    fn report_node(&mut self, address: Ipv4Addr) {
        let machine = self.machines.get_mut(&address).unwrap();
        let Some(configuration) = &machine.configuration else { return };
        let (name, healthy) = (configuration.hostname(), machine.kubelet_is_healthy());
        let registers = healthy && !std::mem::replace(&mut machine.runtime.registered, true);
        if registers && !self.nodes.contains_key(name) {
            let taints = configuration.at("/machine/kubelet/extraConfig/registerWithTaints");
            let node = json!({ "metadata": { "name": name }, "spec": { "taints": taints } });
            self.nodes.insert(name.to_owned(), node);
        }
        let Some(node) = self.nodes.get_mut(name) else { return };
        let ready = if healthy { "True" } else { "Unknown" };
        node["status"]["conditions"] = json!([{ "type": "Ready", "status": ready }]);
        if healthy {
            let version = tag(configuration.at("/machine/kubelet/image").as_str().unwrap());
            let boot = machine.boot.to_string();
            node["status"]["nodeInfo"] = json!({
                "kubeletVersion": version,
                "osImage": format!("Talos ({})", machine.version),
                "bootID": boot,
            });
        }
    }
}

pub fn tag(image: &str) -> &str {
    image.rsplit(':').next().unwrap()
}
