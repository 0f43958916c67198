//! `backup` and `restore`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use poolwright_model::event::{Event, EventKind, Watcher};
use poolwright_model::failure::Doing;
use poolwright_model::mark::{LOCAL_TENANT, Owner};
use poolwright_model::plan::Summary;
use poolwright_model::state::SecretKey;
use poolwright_model::units::Size;
use poolwright_model::wit::SNAPSHOT;
use poolwright_model::{Failure, Result, Secret};
use poolwright_runner::{
    self as runner, Approval, BackupFile, Document, KeySource, Operator, Planned, Store, Written,
};
use secrecy::SecretString;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::apply::{carry_out, stop_on_signal};
use crate::cli::{DEFAULT_SOURCE, Force, Shared};
use crate::environment::{self, Access, Environment};
use crate::source;
use crate::ui::{self, progress::Progress};

const PASSPHRASE: &str = "POOLWRIGHT_BACKUP_PASSPHRASE";

#[derive(clap::Args)]
pub struct Backup {
    /// Where to write it; the passphrase is POOLWRIGHT_BACKUP_PASSPHRASE, or is asked for.
    /// A server takes none, and keeps the backup itself
    #[arg(required_unless_present = "server")]
    pub file: Option<PathBuf>,
    /// List the backups that the server keeps, and take none
    #[arg(long, requires = "server")]
    pub list: bool,
    /// How long to wait for another run to let go of the cluster
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    lock_wait: u32,
    /// Print nothing unless it fails
    #[arg(long, short)]
    pub quiet: bool,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `engine backup`; the passphrase is POOLWRIGHT_BACKUP_PASSPHRASE, or is asked for.
    /// On a server, a name from `engine backup --list`
    #[arg(required_unless_present = "before_upgrade")]
    pub file: Option<PathBuf>,
    /// Restore the snapshot that the last upgrade kept in the state
    #[arg(long, conflicts_with = "file")]
    before_upgrade: bool,
    /// The cluster file or plan program [default: that of the last run, ./cluster.yaml, or the backup's copy]
    #[arg(long, value_name = "FILE")]
    pub source: Option<PathBuf>,
    /// Verify the backup, show what a restore would do, and change nothing
    #[arg(long)]
    pub plan: bool,
    #[command(flatten)]
    pub force: Force,
    #[command(flatten)]
    pub shared: Shared,
}

pub async fn backup(Backup { file, lock_wait, quiet, shared, .. }: Backup) -> Result<()> {
    let file = file.ok_or_else(|| Failure::invalid("name the file to write"))?;
    refuse_flags("`engine backup`", &shared)?;
    let state = environment::stored(&shared).await?.1;
    let cluster = &state.cluster.owner.cluster;
    let place = BackupFile::new(&file, KeySource::Passphrase(passphrase(true)?))?;
    let environment = Environment::open(&shared, Access::Write).await?;
    let order = environment.runner.order_backup(cluster, place).await?;

    let overriding = environment::overriding(&shared)?;
    let (cancel, began) = (CancellationToken::new(), Instant::now());
    let stop = stop_on_signal(cancel.clone())?;
    let lock_wait = Duration::from_secs(lock_wait.into());
    let shows_progress = !quiet && std::io::stderr().is_terminal();
    let mut operator = Unattended {
        overriding,
        lock_wait,
        shows_progress,
        progress: None,
        warnings: Mutex::default(),
    };
    let outcome = environment.runner.carry_out(&order, &mut operator, &cancel).await;
    stop.abort();
    operator.progress.map(Progress::finish);
    let warnings = operator.warnings.into_inner().unwrap_or_else(PoisonError::into_inner);
    if !quiet {
        warnings.iter().for_each(|warning| ui::note(&format!("warning: {warning}")));
    }
    let outcome = outcome?;
    if let Some(failure) = outcome.failures.into_iter().next() {
        return Err(failure);
    }
    let Some(Written { taken, size, snapshot_size }) = order.written() else {
        return Err(match outcome.cancelled {
            true => Failure::interrupted("the backup was interrupted"),
            false => Failure::refused(format!("`{cluster}` has no datastore to back up yet"))
                .help("finish building it with `engine run`"),
        });
    };

    let (shown, file) = (Size(*size).rounded(), file.display().to_string());
    let left_out = runner::left_out(&state);
    if !quiet {
        ui::note(&format!("Backed up `{cluster}` to {file}: {shown}, taken {taken}, verified."));
        ui::note(&format!("Not in it: {}.", left_out.join("; ")));
    }
    if shared.json {
        ui::json(&json!({
            "format_version": Summary::FORMAT_VERSION,
            "succeeded": true,
            "failures": [],
            "cluster": cluster,
            "file": file,
            "taken": taken,
            "size": size,
            "snapshot_size": snapshot_size,
            "seconds": began.elapsed().as_millis() as f64 / 1000.0,
            "left_out": left_out,
            "warnings": warnings,
        }))?;
    }
    Ok(())
}

/// A backup changes nothing, so it has no plan to show and nothing to ask.
struct Unattended {
    overriding: Option<runner::Override>,
    lock_wait: Duration,
    shows_progress: bool,
    progress: Option<Progress>,
    warnings: Mutex<Vec<String>>,
}

impl Watcher for Unattended {
    fn event(&self, event: Event) {
        if let EventKind::Warning { message } = &event.kind {
            let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
            warnings.push(format!("{}: {message}", event.subject));
        } else if let Some(progress) = &self.progress {
            progress.event(event);
        }
    }
}

#[async_trait(?Send)]
impl Operator for Unattended {
    fn overriding(&self) -> Option<&runner::Override> {
        self.overriding.as_ref()
    }

    fn lock_wait(&self) -> Duration {
        self.lock_wait
    }

    async fn approve(&mut self, Planned { plan, .. }: &Planned) -> Result<Approval> {
        let findings = plan.summary.findings.iter();
        let findings =
            findings.map(|f| format!("{}: {} (guard `{}`)", f.subject, f.message, f.guard));
        self.warnings = Mutex::new(plan.summary.warnings.iter().cloned().chain(findings).collect());
        Ok(Approval::AtOnce)
    }

    fn begin(&mut self, planned: &Planned) -> Result<&dyn Watcher> {
        self.progress =
            self.shows_progress.then(|| Progress::new(planned.plan.shown_actions(), false, false));
        Ok(self)
    }
}

pub async fn restore(args: Restore) -> Result<()> {
    let Restore { file, source: path, plan, force, shared, .. } = args;
    refuse_flags("`engine restore`", &shared)?;
    let backup = match &file {
        Some(file) => open(file).await?,
        None => before_upgrade(&shared).await?,
    };
    let record = &backup.contents.state.cluster;
    let cluster = &record.owner.cluster;
    let size = Size(backup.snapshot_size).rounded();
    ui::note(&format!(
        "The backup of `{cluster}` from {} is intact, with {size} of data.",
        backup.taken
    ));

    let store = environment::store(&shared, Access::Read).await?;
    check_cluster_is_meant(cluster, &store, path.as_deref(), &shared).await?;
    let name = match &path {
        Some(path) => Some(source::name(path, &shared)?),
        None => {
            // A damaged record is one of the things that a restore mends.
            let state = store.load(LOCAL_TENANT, cluster).await.ok().flatten();
            let last = state.as_ref().map_or(record, |state| &state.cluster).source.as_ref();
            source::find(cluster, last, &shared)?
        }
    };
    let source = match &name {
        Some(name) => Some(source::read(name).await?.into_source()?),
        None => {
            ui::note("That is the copy in the backup.");
            None
        }
    };

    let access = if plan { Access::Read } else { Access::Write };
    let environment = Environment::open(&shared, access).await?;
    let runner = &environment.runner;
    let loaded = match source {
        Some(source) => Some(runner.load(source).await?),
        None => None,
    };
    let mut order = runner.order_restore(backup, force.options(&shared), loaded).await?;
    if let Some(name) = name {
        order.name_source(name);
    }
    environment.prepare(&order);
    if !plan {
        return carry_out(runner, &order, &shared, &force, None).await;
    }
    let summary = runner.propose(&order).await?.plan.summary;
    match shared.json {
        true => runner::refuse_denied(&summary).and_then(|()| ui::json(&summary)),
        false => ui::out(ui::plan::render(&summary, ui::Stream::Out))
            .and_then(|()| runner::refuse_denied(&summary)),
    }
}

/// A backup names its own cluster, so the wrong file would add a second cluster to the state. The
/// runner compares the name with the source's.
async fn check_cluster_is_meant(
    cluster: &str,
    store: &Store,
    source: Option<&Path>,
    shared: &Shared,
) -> Result<()> {
    let refusal = |but: String, help: String| {
        Err(Failure::refused(format!("the backup is of the cluster `{cluster}`, {but}"))
            .help(format!("nothing was changed; {help}")))
    };
    match &shared.cluster {
        Some(named) if named != cluster => {
            refusal(format!("not of `{named}`"), format!("name a backup of `{named}`"))
        }
        None if source.is_none() => {
            let stored = store.clusters(LOCAL_TENANT).await?;
            let document = Document::read(Path::new(DEFAULT_SOURCE)).ok();
            let described =
                document.as_ref().and_then(|document| document.value()["name"].as_str());
            let but = match (described, &stored[..]) {
                _ if stored.iter().any(|name| name == cluster) => return Ok(()),
                (Some(name), _) if name == cluster => return Ok(()),
                (Some(other), _) => format!("and {DEFAULT_SOURCE} is for `{other}`"),
                (None, []) => return Ok(()),
                (None, others) => format!("and this state holds `{}`", others.join("`, `")),
            };
            refusal(
                but,
                format!("name the right backup, or add `--cluster {cluster}` to restore this one"),
            )
        }
        _ => Ok(()),
    }
}

pub async fn open(file: &Path) -> Result<Arc<runner::Backup>> {
    runner::Backup::open(file, &KeySource::Passphrase(passphrase(false)?)).await
}

async fn before_upgrade(shared: &Shared) -> Result<Arc<runner::Backup>> {
    let (store, state) = environment::stored(shared).await?;
    let owner = &state.cluster.owner;
    if first_releases_snapshot(&store, owner).await?.is_some() {
        return Err(Failure::refused(
            "an earlier release took the last upgrade's snapshot, without the keys that a restore needs",
        )
        .help("`engine state snapshot` prints it, for the datastore's own tools"));
    }
    store.kept_backup(owner).await?.ok_or_else(no_snapshot)
}

/// The first release kept it as a secret. If that is there, it is the latest.
pub async fn first_releases_snapshot(store: &Store, owner: &Owner) -> Result<Option<Secret>> {
    store.secret(&owner.tenant, &owner.cluster, &SecretKey::cluster(SNAPSHOT)).await
}

pub fn no_snapshot() -> Failure {
    Failure::not_found("no upgrade has taken a snapshot yet")
}

fn refuse_flags(command: &str, shared: &Shared) -> Result<()> {
    match shared.skip_bootstrap {
        true => Err(Failure::invalid(format!("{command} has to reach the control planes"))
            .help("leave out --skip-bootstrap")),
        false => Ok(()),
    }
}

pub fn passphrase(twice: bool) -> Result<SecretString> {
    let passphrase = match std::env::var_os(PASSPHRASE) {
        Some(set) => {
            set.into_string().map_err(|_| Failure::invalid(format!("{PASSPHRASE} is not UTF-8")))?
        }
        None => ask_for_passphrase(twice)?,
    };
    if passphrase.is_empty() {
        return Err(
            Failure::invalid("the passphrase is empty").help(format!("set {PASSPHRASE} to one"))
        );
    }
    Ok(passphrase.into())
}

fn ask_for_passphrase(twice: bool) -> Result<String> {
    let terminal = console::Term::stderr();
    if !terminal.is_term() {
        return Err(
            Failure::invalid("a backup needs a passphrase").help(format!("set {PASSPHRASE}"))
        );
    }
    let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
    let passphrase = ask("Passphrase: ").doing("reading the passphrase")?;
    if twice && ask("Again: ").doing("reading the passphrase")? != passphrase {
        return Err(Failure::invalid("the passphrases differ"));
    }
    Ok(passphrase)
}
