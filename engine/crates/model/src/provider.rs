//! What the planner and the executor need from a provider.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::adoption::{Found, Selection};
use crate::cluster::{Cluster, Pool};
use crate::difference::{Difference, Verb};
use crate::hardware::{Artefact, Device, Hardware, Location};
use crate::machine::Machine;
use crate::mark::{Mark, Owner};
use crate::state::{Footprint, MachineRecord};
use crate::wit::bootstrap::Port;
use crate::wit::common::Inventory;
use crate::wit::devices::Devices;
use crate::wit::placing::Candidate;
use crate::{Failure, Labels, Problem, Result, Secret};

/// What a survey must cover.
pub struct Scope<'a> {
    pub owner: &'a Owner,
    /// None when there is no document to go by, as in `engine recover`.
    pub cluster: Option<&'a Cluster>,
    /// Regions that were used before, whether or not the document still names them.
    pub regions: &'a BTreeSet<String>,
    pub records: &'a BTreeMap<String, MachineRecord>,
    /// Instances that were given up with their host. A successor may have the same name, addresses
    /// and MACs.
    pub abandoned: &'a [MachineRecord],
    /// The site's labels for its hosts.
    pub host_labels: &'a BTreeMap<String, Labels>,
    /// The layout may be asked for places although the cluster does not grow.
    pub moves_machines: bool,
    /// Marks are being put on or taken off, so a recorded machine with none counts as present.
    pub hands_over: bool,
}

impl<'a> Scope<'a> {
    /// With no document and no state.
    pub fn bare(owner: &'a Owner) -> Self {
        static NO_REGIONS: BTreeSet<String> = BTreeSet::new();
        static NO_RECORDS: BTreeMap<String, MachineRecord> = BTreeMap::new();
        static NO_LABELS: BTreeMap<String, Labels> = BTreeMap::new();
        let (regions, records, host_labels) = (&NO_REGIONS, &NO_RECORDS, &NO_LABELS);
        Self {
            owner,
            cluster: None,
            regions,
            records,
            abandoned: &[],
            host_labels,
            moves_machines: false,
            hands_over: false,
        }
    }
}

/// A site's API. Every change checks the ownership mark first, waits until the work is really
/// done, and can be repeated after a kill at any point with the same result.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Names the site in a way that stays the same whichever credentials are used.
    fn site(&self) -> String;
    /// The hosts, for a plan program that has not yet said what the cluster is.
    async fn inventory(&self) -> Result<Inventory>;
    /// Looks at the site and changes nothing.
    async fn survey(&self, scope: &Scope<'_>) -> Result<Box<dyn Survey>>;

    /// Those of the selected machines that exist. It changes nothing.
    async fn find(&self, selection: &Selection) -> Result<Vec<Found>>;

    async fn change_resource(
        &self,
        owner: &Owner,
        change: &ResourceChange,
        report: &dyn Report,
    ) -> Result<()>;

    /// The endpoint's public address, if that is what this finished change was about.
    async fn public_endpoint(
        &self,
        _owner: &Owner,
        _change: &ResourceChange,
    ) -> Result<Option<IpAddr>> {
        Ok(None)
    }

    /// Creates, configures and starts the machine, or finishes doing so.
    async fn create(&self, job: &Job<'_>, login: Option<&Login>) -> Result<()>;
    /// Marks the machine with the footprint's ID, unless it has another's mark, and changes
    /// nothing else of it.
    async fn mark(&self, job: &Job<'_>) -> Result<()>;
    /// Takes its mark off, if it has it.
    async fn unmark(&self, job: &Job<'_>) -> Result<()>;
    /// Puts right the `live` and `reboot` differences. The latter may wait for the next start, or
    /// for a second call while the machine is off.
    async fn update(&self, job: &Job<'_>) -> Result<()>;
    /// Remembers the addresses of discovered NICs. It fails transiently while one is not known.
    async fn discover(&self, job: &Job<'_>) -> Result<()>;
    /// Reads a file of the guest's without its network. None if the site offers no way to. It fails
    /// transiently while the guest is silent.
    async fn read_guest_file(&self, _job: &Job<'_>, _path: &str) -> Result<Option<String>> {
        Ok(None)
    }
    /// What the `spec.providerID` of its Node should be, if the document asks for one.
    fn provider_id(&self, _record: &MachineRecord) -> Option<String> {
        None
    }
    /// The machine has installed itself: detaches its installation media, if any.
    async fn finish_install(&self, job: &Job<'_>) -> Result<()>;
    /// Adds [`Marked::used`] to its mark.
    async fn mark_used(&self, job: &Job<'_>) -> Result<()>;
    async fn start(&self, job: &Job<'_>) -> Result<()>;
    /// Moves it to `host` with all its disks, running or off as it is. Only for a machine whose
    /// [`Mobility`] allows that. One that is there already counts as moved.
    async fn migrate(&self, job: &Job<'_>, host: &str) -> Result<()>;
    /// Fails transiently while something else, such as a backup, would keep it from being stopped.
    async fn check_unlocked(&self, job: &Job<'_>) -> Result<()>;
    /// Shuts it down, falling back to a power cut. A machine that is gone counts as stopped.
    async fn stop(&self, job: &Job<'_>) -> Result<()>;
    /// Cuts its power and deletes it with all that was made for it, but no disk that someone else
    /// attached. A machine that is certainly gone counts as deleted; one that is unseen does not.
    async fn delete(&self, job: &Job<'_>) -> Result<()>;
}

/// One piece of work on one machine.
pub struct Job<'a> {
    pub owner: &'a Owner,
    /// What the machine should be.
    pub machine: &'a Machine,
    pub log: &'a dyn MachineLog,
}

/// Tells the user what is going on, in a few words.
pub trait Report: Send + Sync {
    fn progress(&self, message: &str);
    fn warn(&self, message: &str);
}

#[async_trait]
pub trait MachineLog: Report {
    /// What was last remembered.
    fn footprint(&self) -> Footprint;
    /// Stores `footprint` durably. Intent goes here before the call that acts on it.
    async fn remember(&self, footprint: Footprint) -> Result<()>;
    /// The flavour's user data, with the late values of the remembered footprint.
    async fn boot_data(&self) -> Result<Option<Secret>>;
    /// The value of one of the document's `secrets`.
    async fn supplied_secret(&self, name: &str) -> Result<Arc<Secret>> {
        Err(Failure::state(format!("there is no secret `{name}`")))
    }
    /// The tags that the document last gave it.
    fn applied_tags(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The account that first boot creates, for flavours that use SSH.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    /// The engine's key, then the users'.
    pub authorized_keys: Vec<String>,
}

/// The site at one moment. Nothing here does I/O, and each answer takes about constant time.
pub trait Survey: Send + Sync {
    fn inventory(&self) -> &Inventory;
    /// What a machine of `pool` takes on `host`, or everything that keeps it from running there.
    fn candidate(&self, pool: &Pool, host: &str) -> Result<Candidate, Vec<Problem>>;
    /// The devices of its host's that a machine of `pool` takes there.
    fn devices(&self, _pool: &Pool, _host: &str) -> Devices {
        Devices::new()
    }
    /// The labels that the provider gives the Node of a machine on `host`.
    fn node_labels(&self, _hardware: &Hardware, _host: &str) -> Labels {
        Labels::new()
    }
    /// Gives `hardware` a device that the flavour needs, unless the document has a say in it.
    fn equip(&self, _hardware: &mut Hardware, _device: Device) {}
    /// The addresses that others have on the site's bridges.
    fn foreign_addresses(&self) -> &[ForeignAddress] {
        &[]
    }
    /// The endpoint's public address, if it has the one that the document asks for.
    fn public_endpoint(&self) -> Option<IpAddr> {
        None
    }
    /// Its footprint as it is now, if the network has given it other addresses.
    fn readdressed(&self, _record: &MachineRecord) -> Option<Footprint> {
        None
    }
    /// What a machine takes once the run is over, or until it is deleted.
    fn dimensions(&self, machine: &Machine) -> Dimensions;
    /// The pool's key that decides them for a machine's whole life, if not `cores` and `memory`.
    fn instance_type_key(&self) -> Option<&'static str> {
        None
    }
    /// Puts into `wanted` those of the provider's options that an instance has for its whole life.
    fn keep_birth_options(&self, _made: &Hardware, _wanted: &mut Hardware) {}
    fn sighting(&self, record: &MachineRecord) -> Sighting;
    /// Every machine with a valid mark of this tenant and cluster name, whatever its cluster ID.
    fn marked(&self) -> Vec<Marked>;
    /// The machines of any cluster and tenant whose marks were read.
    fn guests(&self) -> Vec<Guest> {
        Vec::new()
    }
    /// Fills in the IDs of machines that are to be created, and takes away the MACs that the site
    /// does not let us choose. An ID that is already set was used before and stays if it can: it
    /// is free, or one of the `freed` ones, which the run deletes first.
    fn assign(&self, machines: &mut [&mut Machine], freed: &BTreeSet<String>) -> Vec<Problem>;
    /// How a present machine differs from what is `wanted`. A problem is a change that cannot be
    /// made at all, such as a smaller disk.
    fn differences(
        &self,
        record: &MachineRecord,
        wanted: &Machine,
    ) -> Result<Vec<Difference>, Problem>;
    /// How a present machine can get to another host.
    fn mobility(&self, record: &MachineRecord, host: &str) -> Mobility;
    /// What to do about an abandoned instance before its host is switched on again.
    fn before_host_returns(&self, record: &MachineRecord) -> String;
    /// The changes to shared resources, in an order in which they can be made. With `None`,
    /// everything of this cluster's goes.
    fn resources(&self, wanted: Option<&Wanted<'_>>) -> Vec<ResourceChange>;
    /// The same with `None`, but for what cannot go while `dead_hosts` are away. Returns a warning
    /// for each such thing too.
    fn removable(&self, _dead_hosts: &BTreeSet<&str>) -> (Vec<ResourceChange>, Vec<String>) {
        (self.resources(None), Vec::new())
    }
    /// Everything else that would make this work fail: privileges, quotas, taken addresses.
    fn preflight(&self, work: &Work<'_>) -> Vec<Problem>;
    /// Those of the preflight's problems that end with somebody else's task, such as a backup.
    fn locks(&self, _work: &Work<'_>) -> Vec<Problem> {
        Vec::new()
    }
    /// What this work leaves as it is, or cannot be sure of.
    fn warnings(&self, _work: &Work<'_>) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForeignAddress {
    pub bridge: String,
    pub vlan: Option<u16>,
    pub address: IpAddr,
    /// Such as `VM 640`.
    pub holder: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Guest {
    pub mark: Mark,
    /// The first release did not note it.
    pub role: Option<String>,
    pub host: String,
}

/// The best way to move a machine. The lesser ones say what rules out the better.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mobility {
    Live,
    WhileOff(String),
    None(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dimensions {
    pub cores: u32,
    pub memory: u64,
    /// All disks together.
    pub disk: u64,
}

/// The cluster as it should be.
pub struct Wanted<'a> {
    pub cluster: &'a Cluster,
    pub machines: &'a [&'a Machine],
    /// Those that the run creates or replaces.
    pub creating: &'a [&'a Machine],
    pub ports: &'a [Port],
}

/// What a run is about to ask of the provider.
#[derive(Default)]
pub struct Work<'a> {
    /// None for `destroy`.
    pub cluster: Option<&'a Cluster>,
    pub create: Vec<&'a Machine>,
    /// New instances, each created after the old one of the same name is deleted.
    pub replace: Vec<&'a Machine>,
    pub update: Vec<&'a Machine>,
    pub delete: Vec<&'a Machine>,
    /// Each with the host that it goes to.
    pub migrate: Vec<(&'a Machine, &'a str)>,
    /// Hosts that are gone for good. Nothing is asked of them, and what they hold is left there.
    pub dead_hosts: BTreeSet<&'a str>,
    pub resources: &'a [ResourceChange],
    /// Literal boot data in bytes, by machine. References add to it.
    pub boot_data: BTreeMap<&'a str, usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sighting {
    /// It carries this instance's mark, wherever it has moved to. One that is `paused` is not
    /// `running`, and goes on without a boot when it is started.
    Present { id: String, host: String, running: bool, paused: bool },
    /// It exists, and the provider says that it will never run.
    Broken { id: String, host: String, reason: String },
    /// It is certainly not there.
    Absent,
    /// Its host is offline, or the credentials cannot see it.
    Unknown { reason: String },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marked {
    pub mark: Mark,
    /// It has joined the cluster or been set up, whatever an older state says. The first release
    /// did not note this.
    pub used: bool,
    pub footprint: Footprint,
    /// The first NIC's fixed address, if the provider knows it.
    pub address: Option<IpAddr>,
}

/// A change to something that machines share, such as an image, a network or a security group.
/// Creations and updates come before the machines' changes, and deletions after them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResourceChange {
    /// Unique and readable, such as `RegionOne/network/lan`.
    pub resource: String,
    pub verb: Verb,
    pub reason: String,
    /// The resources whose changes must come first.
    pub after: Vec<String>,
    /// The provider's own description of the change.
    pub data: serde_json::Value,
}

/// Files that are known by checksum.
#[async_trait]
pub trait Artefacts: Send + Sync {
    /// A local file with exactly the artefact's bytes.
    async fn fetch(&self, artefact: &Artefact) -> Result<PathBuf>;
    /// The same, unpacked if it is compressed.
    async fn fetch_unpacked(&self, artefact: &Artefact) -> Result<PathBuf>;
    /// The checksum that the list at `list` has for the file of this name.
    async fn published_checksum(&self, list: &Location, file: &str) -> Result<String>;
}
