//! Machines, etcd and Nodes, as Talos's source has them behave.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use poolwright_remote::talos::messages::ApplyMode;
use poolwright_sim::Vm;
use poolwright_sim::talos_rules::{missing_install_disk, unknown_key};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tonic::Status;

use super::pki::Authority;
use super::runtime::Runtime;
use crate::fixture::minor;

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
    ("kernel", false),
    ("kubelet", false),
    ("logging", false),
    ("network", false),
    ("nodeLabels", false),
    ("registries", false),
    ("sysctls", false),
    ("sysfs", false),
    ("systemDiskEncryption", true),
    ("time", false),
    ("token", true),
    ("type", true),
    ("udev", true),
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

    /// The document of this kind if there is one, or else the value at `pointer` in the first.
    pub fn part(&self, kind: &str, pointer: &str) -> &Value {
        self.documents.iter().find(|it| it["kind"] == kind).unwrap_or(self.at(pointer))
    }

    pub fn kubelet(&self) -> &Value {
        self.part("KubeletConfig", "/machine/kubelet")
    }

    pub fn kubernetes(&self) -> &str {
        tag(self.kubelet()["image"].as_str().unwrap())
    }

    pub fn installer(&self) -> &str {
        let part = self.part("UnattendedInstallConfig", "/machine/install");
        part.pointer("/installer/image").unwrap_or(&part["image"]).as_str().unwrap()
    }

    /// In the first document's form.
    pub fn kubernetes_ca(&self) -> Value {
        let part = self.part("KubeAPIServerCAConfig", "/cluster/ca");
        let packed = |key: &str| STANDARD.encode(part["issuingCA"][key].as_str().unwrap());
        match part.get("issuingCA") {
            Some(_) => json!({ "crt": packed("cert"), "key": packed("key") }),
            None => part.clone(),
        }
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
    pub schematic: Option<String>,
    pub configuration: Option<Configuration>,
    /// The configuration that the next boot loads.
    pub staged: Option<Configuration>,
    pub vm: Vm,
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
    /// When it goes down, and the installer whose content it comes back with.
    reboot: Option<(Instant, Option<String>)>,
    up_at: Instant,
    kubelet_at: Option<Instant>,
}

impl Machine {
    pub fn new(vm: &Vm, mac: &str, version: &str) -> Self {
        Self {
            name: vm.name().to_owned(),
            vm: vm.clone(),
            schematic: None,
            staged: None,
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

    pub fn reboot_into(&mut self, installer: Option<String>) {
        self.reboot.get_or_insert((Instant::now() + SHUTDOWN, installer));
    }

    fn install(&mut self, installer: &str) {
        let name = installer.rsplit(['/', ':']).nth(1).filter(|name| name.len() == 64);
        (self.version, self.schematic) = (tag(installer).to_owned(), name.map(str::to_owned));
    }

    pub fn wipe_and_reboot(&mut self) {
        self.wipes = true;
        self.reboot_into(None);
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
        let disk = || {
            missing_install_disk(&new.documents, &self.vm).filter(|_| self.configuration.is_none())
        };
        if let Some(why) = unknown_key(&new.documents, &self.version).or_else(disk) {
            return Err(Status::invalid_argument(why));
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
    /// Every configuration that was sent, with the version of the machine that got it.
    pub received: Vec<(String, Configuration)>,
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
        machine.configuration = machine.staged.take().or(machine.configuration.take());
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
        mode: ApplyMode,
    ) -> Result<bool, Status> {
        let machine = self.machines.get_mut(&address).unwrap();
        self.received.push((machine.version.clone(), new.clone()));
        machine.check(address, &new)?;
        machine.staged = (mode == ApplyMode::Staged).then(|| new.clone());
        if machine.staged.is_some() {
            self.note(address, Event::Reconfigured);
            return Ok(false);
        }
        if self.authority.is_none() && new.is_control_plane() {
            self.authority = Some(Authority::read(new.at("/machine/ca")));
        }
        let machine = self.machine(address);
        let Some(old) = machine.configuration.replace(new.clone()) else {
            if machine.vm.config.values().any(|value| value.contains(":iso/")) {
                machine.install(new.installer());
            }
            self.power_on(address);
            self.note(address, Event::Configured);
            return Ok(false);
        };
        let differs = |key: &str| old.at("/machine")[key] != new.at("/machine")[key];
        let needs_boot = MACHINE_KEYS.iter().any(|&(key, reboots)| reboots && differs(key));
        // From 1.14 on, Talos leaves it to the user.
        let reboots = (mode == ApplyMode::Reboot || needs_boot) && minor(&machine.version) < 14;
        let restarts = !reboots && old.kubelet() != new.kubelet();
        if reboots {
            machine.reboot_into(None);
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
            if let Some((_, installer)) = machine.reboot.take_if(|(due, _)| *due <= now) {
                let upgraded = installer.map(|installer| machine.install(&installer)).is_some();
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
            let version = configuration.kubernetes();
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
