//! Everything that a simulation knows, behind one lock.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use ipnet::IpNet;
use poolwright_model::Result;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::faults::{Faults, StepMatches, Tally};
use crate::guests::{ClusterModel, Guest, Limits, Node, Step, Violation};
use crate::pve::{Access, Datacenter, HaEntry, HaList, Request, Schema, Statistics, Task};
use crate::site::{Container, Host, Storage};
use crate::store::Store;
use crate::table::{Rows, Table};
use crate::{Pve, Vm, Volume};

/// How many tasks, guest steps and requests are remembered.
pub(crate) const HISTORY: usize = 200_000;

#[derive(Default)]
pub(crate) struct World {
    pub counters: Table<String, u64>,
    pub hosts: Table<String, Host>,
    pub storages: Table<String, Storage>,
    /// Each resource pool's comment.
    pub pools: Table<String, String>,
    pub vms: Table<u32, Vm>,
    /// By owner (0 for none), host (empty if shared) and ID.
    pub volumes: Table<(u32, String, String), Volume>,
    /// Bytes in volumes, by storage and host (empty if shared).
    pub usage: Table<(String, String), u64>,
    pub ha: Table<(HaList, String), HaEntry>,
    pub tasks: Table<u64, Task>,
    /// By their VM's serial.
    pub guests: Table<u64, Guest>,
    /// Exit codes, by guest and name.
    pub receipts: Table<(u64, String), i32>,
    pub steps: Table<u64, Step>,
    pub clusters: Table<Uuid, ClusterModel>,
    pub nodes: Table<(Uuid, String), Node>,
    pub objects: Table<(Uuid, String), crate::guests::StoredObject>,
    pub violations: Table<u64, Violation>,

    pub pve: Pve,
    pub faults: Faults,
    pub limits: Limits,
    pub tally: Tally,
    pub step_matches: StepMatches,
    pub access: Access,
    pub datacenter: Datacenter,
    pub containers: BTreeMap<u32, Container>,
    pub vnets: BTreeSet<String>,
    /// The network that DHCP serves on each bridge, and on all others.
    pub dhcp: BTreeMap<String, IpNet>,
    pub default_dhcp: Option<IpNet>,
    pub statistics: Statistics,
    pub requests: VecDeque<Request>,
    pub schema_violations: Vec<String>,
    /// The VMs whose description has ever held each UUID.
    pub carriers: HashMap<Uuid, BTreeSet<u32>>,
    /// So that listing them does not cost by all the tasks that have ever run.
    pub running_tasks: BTreeSet<u64>,
    store: Option<Store>,
    /// Why changes are no longer saved. From then on every call fails.
    pub store_failure: Option<String>,
}

impl World {
    pub fn open(path: &Path) -> Result<Self> {
        let mut world = Self::default();
        let store = Store::open(path, &mut world.tables())?;
        world.commit();
        world.store = Some(store);
        Ok(world)
    }

    pub fn close(&mut self) {
        self.step_matches.warn_of_unmatched(&self.faults);
        self.store = None;
        self.store_failure = Some("the simulated site has stopped".to_owned());
    }

    fn tables(&mut self) -> [(&'static str, &mut dyn Rows); 16] {
        [
            ("counters", &mut self.counters),
            ("hosts", &mut self.hosts),
            ("storages", &mut self.storages),
            ("pools", &mut self.pools),
            ("vms", &mut self.vms),
            ("volumes", &mut self.volumes),
            ("usage", &mut self.usage),
            ("ha", &mut self.ha),
            ("tasks", &mut self.tasks),
            ("guests", &mut self.guests),
            ("receipts", &mut self.receipts),
            ("steps", &mut self.steps),
            ("clusters", &mut self.clusters),
            ("nodes", &mut self.nodes),
            ("objects", &mut self.objects),
            ("violations", &mut self.violations),
        ]
    }

    fn commit(&mut self) {
        for (&vmid, vm) in self.vms.changed() {
            for uuid in vm.uuids() {
                self.carriers.entry(uuid).or_default().insert(vmid);
            }
        }
        for (id, task) in self.tasks.changed() {
            match task.status() {
                None => self.running_tasks.insert(*id),
                Some(_) => self.running_tasks.remove(id),
            };
        }
        if let Some(mut store) = self.store.take() {
            match store.append(&self.tables()) {
                Ok(()) => self.store = Some(store),
                Err(error) => {
                    self.store_failure = Some(format!("cannot save the simulated site: {error}"));
                }
            }
        }
        for (_, table) in self.tables() {
            table.forget_changes();
        }
    }

    /// A number that has never been given before.
    pub fn next_serial(&mut self) -> u64 {
        let counter = self.counters.get_or_default("serial".to_owned());
        *counter += 1;
        *counter
    }
}

/// What the server, its tasks and the guests share.
pub(crate) struct Shared {
    world: Mutex<World>,
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    pub schema: Option<Arc<Schema>>,
    pub hook: Vec<String>,
    pub running_tasks: TaskTracker,
    pub connections: TaskTracker,
    pub stalled: watch::Sender<bool>,
    pub stop: CancellationToken,
}

impl Shared {
    pub fn new(mut world: World, schema: Option<Arc<Schema>>, hook: Vec<String>) -> Arc<Self> {
        world.commit();
        let (running_tasks, connections) = (TaskTracker::new(), TaskTracker::new());
        // A closed tracker still takes tasks, and can be waited for.
        running_tasks.close();
        connections.close();
        Arc::new(Self {
            world: Mutex::new(world),
            locks: Mutex::default(),
            schema,
            hook,
            running_tasks,
            connections,
            stalled: watch::Sender::new(false),
            stop: CancellationToken::new(),
        })
    }

    /// Does `change` as one step, which a kill leaves whole or not begun.
    pub fn with<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.world.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut world);
        world.commit();
        result
    }

    /// Takes one of Proxmox's file locks, or gives its error.
    pub async fn lock(&self, host: &str, file: &str, wait_ms: u64) -> Result<FileLock, String> {
        let lock = {
            let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(locks.entry(format!("{host}:{file}")).or_default())
        };
        tokio::time::timeout(Duration::from_millis(wait_ms), lock.lock_owned())
            .await
            .map_err(|_| format!("can't lock file '{file}' - got timeout"))
    }
}

pub(crate) type FileLock = OwnedMutexGuard<()>;

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Sleeps, but for no time at all does not even yield.
pub(crate) async fn pause(ms: u64) {
    if ms > 0 {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
}
