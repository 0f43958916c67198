//! One simulated site and one state store, and runs of the engine against them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use poolwright_model::event::{Event, EventKind, Watcher};
use poolwright_model::fleet::{SshKey, TalosLogin, UsersLogin};
use poolwright_model::intent::{self, Intent, Options};
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::plan::Summary;
use poolwright_model::state::{Journal, State};
use poolwright_model::{Failure, Result};
use poolwright_runner::{
    Backup, BackupFile, Connection, Document, Planned, Policy, Runner, Source,
};
use poolwright_sim::{Effect, Faults, Injection, Limits, Pve, Sim, Vm};
use poolwright_state::{KeySource, Location, Store};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::Verdict;
use crate::design::{Design, NAME, holds_data, prefix};
use crate::plugins::BuiltIns;
use crate::tripwire::{Channel, Mishap, Point, Tripwire, Wired};

/// A run that should succeed has hung if it changes nothing for this long.
const HUNG: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub enum Goal {
    Build(Design, Intent),
    /// Into the bench's one backup file.
    Backup,
    Restore(Design, Options),
    Destroy,
    /// With the document.
    Adopt(String),
    Release,
}

impl From<Design> for Goal {
    fn from(design: Design) -> Self {
        Self::Build(design, Intent::default())
    }
}

/// What goes wrong in one run.
#[derive(Debug, Clone, Default)]
pub struct Weather {
    pub faults: Faults,
    pub point: Option<Point>,
    /// The run is stopped once it has changed nothing for this long.
    pub patience: Option<Duration>,
}

#[derive(Debug)]
pub enum Ending {
    Done,
    Refused(Failure),
    Failed(String),
    Stopped,
    /// With what it was doing.
    Stuck(String),
}

pub struct Attempt {
    pub ending: Ending,
    pub summary: Option<Summary>,
    /// How many changes it made, by [`Channel`].
    pub changes: [usize; 3],
}

pub struct Bench {
    pub sim: Sim,
    store: Store,
    /// The VMs that are not the engine's, as they were made, by serial.
    pub strangers: BTreeMap<u64, Vm>,
    /// Disks that are not the engine's.
    pub foreign_disks: BTreeSet<String>,
    /// The serials of the VMs that have data, which the user has not given up.
    holding_data: Mutex<BTreeSet<u64>>,
    /// The serials of the VMs that died with their host, until it is back.
    pub dead: BTreeSet<u64>,
    /// An older state has been put back, and no run has finished since.
    pub state_is_old: AtomicBool,
    /// An older state has ever been put back.
    pub has_forgotten: bool,
    folder: TempDir,
}

pub type Files = Vec<(std::ffi::OsString, Vec<u8>)>;

/// The files of a bench, from which any number of copies can start.
#[derive(Default)]
pub struct Snapshot {
    files: Files,
    holding_data: BTreeSet<u64>,
    strangers: BTreeMap<u64, Vm>,
    dead: BTreeSet<u64>,
}

impl Bench {
    pub async fn from(snapshot: &Snapshot, pve: Pve) -> Self {
        // In memory where that is possible, since the state is synced to disk at every write.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let path = |name: &str| folder.path().join(name);
        for (name, bytes) in &snapshot.files {
            write_private(&folder.path().join(name), bytes);
        }
        let options =
            poolwright_sim::Options { pve, persist: Some(path("site")), ..Default::default() };
        let sim = Sim::start(options).await.unwrap();
        let mut bench = Self {
            sim,
            store: open_store(folder.path()).await,
            strangers: snapshot.strangers.clone(),
            foreign_disks: BTreeSet::new(),
            holding_data: snapshot.holding_data.clone().into(),
            dead: snapshot.dead.clone(),
            state_is_old: false.into(),
            has_forgotten: false,
            folder,
        };
        match bench.state().await {
            // The copy listens on another port.
            Some(State { mut cluster, .. }) => {
                cluster.site = bench.runner(Tripwire::at(None)).site.provider.site();
                let lease = bench.store.lock(LOCAL_TENANT, NAME, "copy").await.unwrap();
                lease.save_cluster(&cluster).await.unwrap();
            }
            None if bench.strangers.is_empty() => {
                bench.add_stranger(100, &format!("{NAME}-control-1"));
            }
            None => {}
        }
        bench
    }

    pub async fn into_snapshot(self) -> Snapshot {
        let files = self.close_and_read("").await;
        let holding_data = self.holding_data.into_inner().unwrap();
        Snapshot { files, holding_data, strangers: self.strangers, dead: self.dead }
    }

    /// The files whose names start so. The store cannot be used afterwards.
    async fn close_and_read(&self, start: &str) -> Files {
        self.store.database().pool().close().await;
        let entries = fs::read_dir(self.folder.path()).unwrap().map(Result::unwrap);
        let chosen = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
        chosen.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
    }

    pub async fn copy_state(&mut self) -> Files {
        let files = self.close_and_read("state.db").await;
        self.store = open_store(self.folder.path()).await;
        files
    }

    pub async fn put_back_state(&mut self, files: &Files) {
        let folder = self.folder.path();
        for (name, _) in self.close_and_read("state.db").await {
            fs::remove_file(folder.join(name)).unwrap();
        }
        files.iter().for_each(|(name, bytes)| write_private(&folder.join(name), bytes));
        self.store = open_store(folder).await;
        (self.state_is_old, self.has_forgotten) = (true.into(), true);
    }

    /// `engine recover`.
    pub async fn recover(&self, design: &Design) -> Result<Vec<String>> {
        let lease = self.store.lock(LOCAL_TENANT, NAME, "recover").await.unwrap();
        self.runner(Tripwire::at(None)).recover(&design.loaded(), &*lease).await
    }

    /// Tells the guests what the user has allowed this run, going by the site and not by the state.
    fn set_limits(&self, goal: &Goal) {
        let (design, intent) = match goal {
            Goal::Build(design, intent) => (design, intent),
            Goal::Backup | Goal::Restore(..) | Goal::Destroy | Goal::Adopt(_) | Goal::Release => {
                return self.sim.set_limits(Limits::default());
            }
        };
        let (vms, mut holding_data) = (self.own_vms(), self.holding_data.lock().unwrap());
        for vm in vms.iter().filter(|vm| intent.options.lose_data.contains(vm.name())) {
            holding_data.remove(&vm.serial);
        }
        let servers = vms.iter().filter(|vm| holding_data.contains(&vm.serial));
        let nodes = self.sim.nodes().into_iter().map(|node| node.name);
        let built = Vec::from_iter(servers.map(|vm| vm.name().to_owned()).chain(nodes));
        let least_in_service = design.pool_sizes().map(|(pool, size)| {
            let built = built.iter().filter(|name| name.starts_with(&prefix(pool))).count();
            let spare = if pool == "workers" { design.max_unavailable } else { 1 };
            (prefix(pool), built.min(size as usize).saturating_sub(spare as usize))
        });
        let holding_data = holding_data.clone();
        self.sim.set_limits(Limits { holding_data, least_in_service: least_in_service.into() });
    }

    /// The cluster is in use from now on.
    fn note_finished_run(&self) {
        let servers = self.own_vms().into_iter().filter(|vm| holds_data(vm.name()));
        self.holding_data.lock().unwrap().extend(servers.map(|vm| vm.serial));
        self.state_is_old.store(false, Ordering::Relaxed);
    }

    pub fn add_stranger(&mut self, vmid: u32, name: &str) {
        self.sim.add_vm(vmid, "pve1", &[("name", name), ("description", "not yours")]);
        self.sim.start_vm(vmid);
        self.adopt_as_stranger(vmid);
    }

    pub fn adopt_as_stranger(&mut self, vmid: u32) {
        let vm = self.sim.vm(vmid).unwrap();
        self.strangers.insert(vm.serial, vm);
    }

    /// Gives each VMID that the state remembers and no VM has to a stranger of the same name.
    pub async fn squat(&mut self) {
        for (name, record) in self.state().await.into_iter().flat_map(|state| state.machines) {
            let vmid = record.footprint.id.or(record.machine.id).map(|id| id.parse().unwrap());
            if let Some(vmid) = vmid.filter(|vmid| self.sim.vm(*vmid).is_none()) {
                self.add_stranger(vmid, &name);
            }
        }
    }

    pub fn own_vms(&self) -> Vec<Vm> {
        let mut vms = self.sim.vms();
        vms.retain(|vm| {
            !self.strangers.contains_key(&vm.serial) && !self.dead.contains(&vm.serial)
        });
        vms
    }

    pub fn kill_host(&mut self, host: &str) {
        let dying = self.own_vms().into_iter().filter(|vm| vm.host == host);
        self.dead.extend(dying.map(|vm| vm.serial));
        self.sim.switch_off(host);
    }

    /// None if there is no such file.
    pub async fn backup(&self) -> Result<Option<Arc<Backup>>> {
        let (path, key) = self.backup_place();
        if path.exists() { Backup::open(&path, &key).await.map(Some) } else { Ok(None) }
    }

    /// With a key file, since a passphrase is slow on purpose.
    fn backup_place(&self) -> (PathBuf, KeySource) {
        let folder = self.folder.path();
        (folder.join("backup"), KeySource::File(folder.join("key")))
    }

    pub async fn state(&self) -> Option<State> {
        self.store.load(LOCAL_TENANT, NAME).await.unwrap()
    }

    /// A new one each time: nothing that a stopped engine held in memory may help the next.
    pub fn runner(&self, wire: Arc<Tripwire>) -> Runner {
        let (site, fleet) = (self.sim.site(), Wired(self.sim.fleet(), wire));
        let site =
            Connection::with(&site, Policy::default(), Arc::new(fleet), self.sim.artefacts());
        let (store, loader) = (self.store.clone(), Arc::new(BuiltIns));
        Runner {
            tenant: LOCAL_TENANT.to_owned(),
            site: site.unwrap(),
            store,
            loader,
            caller: Default::default(),
        }
    }

    pub async fn plan(&self, goal: &Goal) -> Result<Planned> {
        self.plan_with(&self.runner(Tripwire::at(None)), goal).await
    }

    async fn plan_with(&self, runner: &Runner, goal: &Goal) -> Result<Planned> {
        let order = match goal {
            Goal::Build(_, intent) if !intent.goal.builds() => {
                runner.order(intent.clone(), Some(NAME), None).await?
            }
            Goal::Build(design, intent) => return runner.plan(&design.loaded(), intent).await,
            Goal::Backup => {
                let (path, key) = self.backup_place();
                runner.order_backup(NAME, BackupFile::new(&path, key)?).await?
            }
            Goal::Restore(design, options) => {
                let backup = self.backup().await?.expect("a backup");
                runner.order_restore(backup, options.clone(), Some(design.loaded())).await?
            }
            Goal::Destroy => runner.order(intent::Goal::Destroy.into(), Some(NAME), None).await?,
            Goal::Release => runner.order(intent::Goal::Release.into(), Some(NAME), None).await?,
            Goal::Adopt(document) => {
                // An inspection changes nothing, so no point is in it.
                let runner = self.runner(Tripwire::at(None));
                let document = Document::parse("cluster.yaml", document)?;
                let source = Source::Document { document, base: ".".into(), trusted: true };
                let unused = || Vec::new().into();
                let talos = Some(TalosLogin { ca: unused(), certificate: unused(), key: unused() });
                let login = UsersLogin { ssh: SshKey::Agent, talos };
                return runner
                    .propose(&runner.order_adoption(source, Options::default(), login).await?)
                    .await;
            }
        };
        runner.propose(&order).await
    }

    pub async fn run(&self, goal: &Goal, weather: &Weather) -> Attempt {
        let mut faults = weather.faults.clone();
        if let Some(Point { channel: Channel::Site, nth, mishap }) = weather.point {
            let effect = match mishap {
                Mishap::StopBefore => Effect::StallRequest,
                Mishap::StopAfter => Effect::StallReply,
                Mishap::LoseReply => Effect::DropReply,
            };
            faults.injections.push(Injection::once("", nth, effect));
        }
        self.sim.set_faults(faults);
        let (wire, earlier) = (Tripwire::at(weather.point), self.sim.mutations().len());
        let changes = || {
            let on_site = self.sim.mutations().len() - earlier;
            [wire.count(Channel::Journal), on_site, wire.count(Channel::Guests)]
        };
        let runner = self.runner(wire.clone());
        let lease = self.store.lock(LOCAL_TENANT, NAME, "run").await.unwrap();
        let mut planned = match self.plan_with(&runner, goal).await {
            Ok(planned) => planned,
            Err(why) => {
                return Attempt { ending: Ending::Refused(why), summary: None, changes: changes() };
            }
        };
        let summary = Some(planned.plan.summary.clone());
        runner.take_in(&mut planned, &lease).await.unwrap();
        self.set_limits(goal);
        let (journal, doing) = (Wired(lease, wire.clone()), Doing::default());
        let idle = async {
            let mut before = None;
            while before.replace(changes()) != Some(changes()) {
                tokio::time::sleep(weather.patience.unwrap_or(HUNG)).await;
            }
        };
        let never = CancellationToken::new();
        // Dropping the run, and with it the lease, gives it no more chance to tidy up than a kill.
        let ending = tokio::select! {
            biased;
            () = wire.tripped.cancelled() => Ending::Stopped,
            () = self.sim.stalled() => Ending::Stopped,
            outcome = runner.apply(planned, &journal, &doing, &never) => match outcome {
                Ok(outcome) if outcome.failures.is_empty() => Ending::Done,
                Ok(outcome) => Ending::Failed(format!("{:?}", outcome.failures)),
                Err(failure) => Ending::Failed(format!("{failure:?}")),
            },
            () = idle => Ending::Stuck(format!("{:?}", doing.0.lock().unwrap().values())),
        };
        // What it had sent already must not be taken for the next run's doing.
        drop(runner);
        tokio::time::timeout(HUNG, self.sim.deserted())
            .await
            .expect("a connection outlives its run");
        match (&ending, goal) {
            (Ending::Done, Goal::Build(_, Intent { goal: intent::Goal::Converge, .. }))
            | (Ending::Done, Goal::Restore(..)) => self.note_finished_run(),
            _ => {}
        }
        Attempt { ending, summary, changes: changes() }
    }

    /// A run that must succeed.
    pub async fn finish(&self, goal: &Goal, faults: &Faults) -> Verdict<Attempt> {
        let run = self.run(goal, &Weather { faults: faults.clone(), ..Weather::default() }).await;
        match &run.ending {
            Ending::Done => Ok(run),
            Ending::Refused(why) => Err(format!("a clean run was refused: {why:?}")),
            Ending::Failed(why) => Err(format!("a clean run failed: {why}")),
            Ending::Stuck(doing) => Err(format!("a clean run hung at {doing}")),
            Ending::Stopped => unreachable!("nothing stops it"),
        }
    }
}

async fn open_store(folder: &Path) -> Store {
    let key = KeySource::File(folder.join("key"));
    Store::open(&Location::Folder(folder.to_owned()), key).await.unwrap()
}

fn write_private(path: &Path, bytes: &[u8]) {
    use std::os::unix::fs::PermissionsExt;
    fs::write(path, bytes).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
}

/// The last word from each action that has not finished.
#[derive(Default)]
struct Doing(Mutex<BTreeMap<usize, String>>);

impl Watcher for Doing {
    fn event(&self, Event { action, subject, title, kind, .. }: Event) {
        let mut doing = self.0.lock().unwrap();
        match kind {
            EventKind::Finished => doing.remove(&action.0),
            kind => doing.insert(action.0, format!("{subject}: {title}: {kind:?}")),
        };
    }
}
