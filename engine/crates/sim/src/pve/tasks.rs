//! Background tasks: running them, and the calls that ask about them.

use std::sync::Arc;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::hook;
use super::work::Work;
use crate::Effect;
use crate::world::{FileLock, HISTORY, Shared, World, now_ms, pause};

const CLONE_LOCK_WAIT_MS: u64 = 1000;
const PAGE: usize = 50;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    host: String,
    kind: String,
    subject: String,
    user: String,
    started: u64,
    state: State,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum State {
    Running(Box<Progress>),
    Stopped { status: String, log: Vec<String>, ended: u64 },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Progress {
    work: Work,
    stage: Stage,
    /// The VM that it has begun on.
    serial: Option<u64>,
    effect: Option<Effect>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Stage {
    Accepted,
    Begun,
    Built,
}

impl Task {
    fn upid(&self, id: u64) -> String {
        let Self { host, kind, subject, user, started, .. } = self;
        format!("UPID:{host}:{id:08X}:{id:09X}:{started:08X}:{kind}:{subject}:{user}:")
    }

    /// None while it runs.
    pub fn status(&self) -> Option<&str> {
        match &self.state {
            State::Running(_) => None,
            State::Stopped { status, .. } => Some(status),
        }
    }

    fn describe(&self, id: u64) -> Value {
        let (user, token) = self.user.split_once('!').unzip();
        let mut entry = json!({
            "upid": self.upid(id), "node": self.host, "pid": id, "pstart": id, "type": self.kind,
            "id": self.subject, "user": user.unwrap_or(&self.user), "starttime": self.started,
        });
        if let Some(token) = token {
            entry["tokenid"] = token.into();
        }
        entry
    }

    /// As a list shows it.
    fn entry(&self, id: u64) -> Value {
        let mut entry = self.describe(id);
        if let State::Stopped { status, ended, .. } = &self.state {
            entry["status"] = status.as_str().into();
            entry["endtime"] = (*ended).into();
        }
        entry
    }
}

/// Records a task, and returns its ID and UPID.
pub(super) fn accept(
    world: &mut World,
    call: &Call,
    work: Work,
    effect: Option<Effect>,
) -> (u64, String) {
    let id = world.next_serial();
    let host =
        if matches!(work, Work::Upload { .. }) { world.receiving_host() } else { call.node() };
    let task = Task {
        host: host.to_owned(),
        kind: work.kind().to_owned(),
        subject: work.subject(),
        user: call.user.clone(),
        started: now_ms() / 1000,
        state: State::Running(Box::new(Progress {
            work,
            stage: Stage::Accepted,
            serial: None,
            effect,
        })),
    };
    let upid = task.upid(id);
    world.tasks.insert(id, task);
    world.tasks.keep_last(HISTORY);
    (id, upid)
}

/// Runs the task as far as it goes without waiting, and the rest in the background.
pub(super) fn launch(shared: &Arc<Shared>, id: u64) {
    let mut running = Box::pin(run(Arc::clone(shared), id));
    if (&mut running).now_or_never().is_none() {
        shared.running_tasks.spawn(shared.stop.clone().run_until_cancelled_owned(running));
    }
}

/// Goes on with the tasks that an earlier process left.
pub(super) fn resume(shared: &Arc<Shared>) {
    let unfinished = shared.with(|world| world.running_tasks.clone());
    unfinished.into_iter().for_each(|id| launch(shared, id));
}

/// How a task that has stopped ended.
pub(super) fn ending(world: &World, id: u64) -> Option<Outcome<()>> {
    let status = world.tasks.get(&id)?.status()?;
    Some(if is_success(status) { Ok(()) } else { Err(Refusal::failed(status)) })
}

fn is_success(status: &str) -> bool {
    status == "OK" || status.starts_with("WARNINGS: ")
}

pub(super) async fn lock_config(
    shared: &Shared,
    host: &str,
    vmid: u32,
    wait_ms: u64,
) -> Outcome<FileLock> {
    let file = format!("/var/lock/qemu-server/lock-{vmid}.conf");
    shared.lock(host, &file, wait_ms).await.map_err(Refusal::failed)
}

async fn run(shared: Arc<Shared>, id: u64) {
    let task = shared.with(|world| world.tasks.get(&id).cloned());
    let Some(Task { host, state: State::Running(progress), .. }) = task else { return };
    let mut run = RunningTask { shared: &shared, id, host, progress: *progress };
    if let Err(refusal) = run.perform().await {
        shared.with(|world| {
            run.progress.work.undo(world, run.progress.serial);
            let status = refusal.line();
            let log = refusal.log.into_iter().chain([format!("TASK ERROR: {status}")]).collect();
            run.stop(world, status, log);
        });
    } else if let Some(work) = run.progress.work.sequel() {
        let params = [("node".to_owned(), run.host)].into();
        let call = Call { user: "root@pam".to_owned(), params, file: None };
        launch(&shared, shared.with(|world| accept(world, &call, work, None)).0);
    }
}

struct RunningTask<'a> {
    shared: &'a Shared,
    id: u64,
    host: String,
    progress: Progress,
}

impl RunningTask<'_> {
    async fn perform(&mut self) -> Outcome<()> {
        let (shared, work, host) = (self.shared, self.progress.work.clone(), self.host.clone());
        let faults = shared.with(|world| world.faults.clone());
        pause(faults.task_ms).await;
        let wait_ms = match work {
            Work::Clone(_) => faults.config_lock_wait_ms.min(CLONE_LOCK_WAIT_MS),
            _ => faults.config_lock_wait_ms,
        };
        let _config = match work.vmid() {
            Some(vmid) => Some(lock_config(shared, &host, vmid, wait_ms).await?),
            None => None,
        };
        self.reach(Stage::Begun, |world, progress| {
            progress.serial = work.begin(world, &host)?;
            Ok(())
        })?;

        let storage = shared.with(|w| work.copies_to(w).map(|name| (w.home(&host, &name), name)));
        let copy_ms = if storage.is_some() { faults.clone_ms } else { 0 };
        let (before_ms, after_ms) = match work {
            Work::Migrate { .. } => (faults.migrate_ms, faults.migrate_ms / 4),
            _ => (copy_ms - copy_ms / 4, copy_ms / 4),
        };
        let _storage = match storage {
            Some((home, name)) => Some(lock_storage(shared, home, &name, &faults).await?),
            None => None,
        };
        pause(before_ms).await;
        if self.progress.effect == Some(Effect::FailTask) {
            return Err(Refusal::failed("injected task failure"));
        }
        self.reach(Stage::Built, |world, _| work.build(world, &host))?;
        pause(after_ms).await;

        if let Some(vmid) = work.vmid() {
            for event in shared.with(|world| work.hook_events(world)) {
                hook::run(shared, event, vmid).await?;
            }
        }
        shared.with(|world| {
            self.check_same_vm(world)?;
            let mut warnings = work.finish(world, &host)?;
            if self.progress.effect == Some(Effect::WarnTask) {
                warnings.push("injected warning".to_owned());
            }
            let count = warnings.len();
            let status = if count == 0 { "OK".to_owned() } else { format!("WARNINGS: {count}") };
            let log = warnings.iter().map(|warning| format!("WARN: {warning}"));
            let log = log.chain([format!("TASK {status}")]).collect();
            self.stop(world, status, log);
            Ok(())
        })
    }

    /// Does `step` unless an earlier process did.
    fn reach(
        &mut self,
        stage: Stage,
        step: impl FnOnce(&mut World, &mut Progress) -> Outcome<()>,
    ) -> Outcome<()> {
        if self.progress.stage >= stage {
            return Ok(());
        }
        self.shared.with(|world| {
            self.check_same_vm(world)?;
            step(world, &mut self.progress)?;
            self.progress.stage = stage;
            self.set_state(world, State::Running(Box::new(self.progress.clone())));
            Ok(())
        })
    }

    /// A test may have deleted the VM in the meantime, and made another.
    fn check_same_vm(&self, world: &World) -> Outcome<()> {
        let host = match &self.progress.work {
            Work::Migrate { target, .. } if self.progress.stage == Stage::Built => target,
            _ => &self.host,
        };
        match self.progress.work.vmid().zip(self.progress.serial) {
            Some((vmid, serial)) if world.vm(host, vmid)?.serial != serial => {
                Err(Refusal::failed("config file was replaced by another user"))
            }
            _ => Ok(()),
        }
    }

    fn stop(&self, world: &mut World, status: String, log: Vec<String>) {
        self.set_state(world, State::Stopped { status, log, ended: now_ms() / 1000 });
    }

    fn set_state(&self, world: &mut World, state: State) {
        if let Some(task) = world.tasks.get_mut(&self.id) {
            task.state = state;
        }
    }
}

async fn lock_storage(
    shared: &Shared,
    home: Option<String>,
    name: &str,
    faults: &crate::Faults,
) -> Outcome<FileLock> {
    let file = format!("/var/lock/pve-manager/pve-storage-{name}");
    let lock = shared.lock(home.as_deref().unwrap_or_default(), &file, faults.storage_lock_wait_ms);
    lock.await.map_err(|local| match home {
        Some(_) => Refusal::failed(local),
        None => {
            Refusal::failed(format!("cfs-lock 'storage-{name}' error: got lock request timeout"))
        }
    })
}

fn may_read(world: &World, call: &Call, task: &Task) -> bool {
    task.user.split('!').next() == Some(&call.user)
        || task.user == call.user
        || world.may(&format!("/nodes/{}", task.host), &["Sys.Audit"])
}

fn find<'a>(world: &'a World, call: &Call) -> Outcome<(u64, &'a Task)> {
    let upid = call.required("upid")?;
    let id = upid.split(':').nth(2).and_then(|pid| u64::from_str_radix(pid, 16).ok());
    let found = id.and_then(|id| Some((id, world.tasks.get(&id)?)));
    let found = found.filter(|(id, task)| task.host == call.node() && task.upid(*id) == upid);
    let (id, task) = found.ok_or(Refusal::parameter("upid", "no such task"))?;
    if !may_read(world, call, task) {
        world.require(&format!("/nodes/{}", task.host), &["Sys.Audit"])?;
    }
    Ok((id, task))
}

fn page(call: &Call, entries: impl Iterator<Item = Value>) -> Outcome<Answer> {
    let start = call.number("start")?.unwrap_or(0);
    let limit = Some(call.number("limit")?.unwrap_or(PAGE)).filter(|limit| *limit > 0);
    Ok(Vec::from_iter(entries.skip(start).take(limit.unwrap_or(usize::MAX))).into())
}

pub(super) fn status(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (id, task) = find(world, call)?;
    let mut entry = task.describe(id);
    entry["status"] = if task.status().is_some() { "stopped" } else { "running" }.into();
    if let Some(status) = task.status() {
        entry["exitstatus"] = status.into();
    }
    Ok(entry.into())
}

pub(super) fn log(world: &mut World, call: &Call) -> Outcome<Answer> {
    let lines = match &find(world, call)?.1.state {
        State::Running(_) => &vec!["no content".to_owned()],
        State::Stopped { log, .. } => log,
    };
    page(call, lines.iter().zip(1..).map(|(line, number)| json!({ "n": number, "t": line })))
}

pub(super) fn list(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (since, errors_only) = (call.number("since")?.unwrap_or(0), call.flag("errors")?);
    let source = call.get("source").unwrap_or("archive");
    if !["archive", "active", "all"].contains(&source) {
        return Err(Refusal::parameter("source", "value is not one of 'archive, active, all'"));
    }
    let ids: Vec<_> = match source {
        "active" => world.running_tasks.iter().collect(),
        _ => world.tasks.keys().collect(),
    };
    let tasks = ids.into_iter().rev().filter_map(|id| world.tasks.get_key_value(id));
    let tasks = tasks.filter(|(_, task)| {
        task.host == call.node()
            && task.started >= since
            && source != if task.status().is_some() { "active" } else { "archive" }
            && call.get("vmid").is_none_or(|vmid| vmid == task.subject)
            && call.get("typefilter").is_none_or(|kind| kind == task.kind)
            && call.get("userfilter").is_none_or(|user| task.user.contains(user))
            && (!errors_only || task.status().is_some_and(|status| !is_success(status)))
            && may_read(world, call, task)
    });
    page(call, tasks.map(|(id, task)| task.entry(*id)))
}

/// The running tasks of all hosts, and the last few that stopped.
pub(super) fn recent(world: &mut World, call: &Call) -> Outcome<Answer> {
    let tasks = world.tasks.iter().rev().filter(|(_, task)| may_read(world, call, task));
    let tasks = tasks.enumerate().filter(|(age, (_, task))| *age < 25 || task.status().is_none());
    Ok(Vec::from_iter(tasks.map(|(_, (id, task))| task.entry(*id))).into())
}
