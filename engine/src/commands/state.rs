//! `state` and `recover`: exports, history, and getting back what was lost.

use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use clap::Subcommand;
use poolwright_model::failure::Doing;
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::text::count;
use poolwright_model::{Failure, Result, Secret};
use poolwright_runner::Backup;
use secrecy::ExposeSecret;
use serde_json::json;

use super::backup::{first_releases_snapshot, no_snapshot, open, passphrase};
use crate::cli::{Shared, WithSource};
use crate::environment::{self, Access, Environment};
use crate::{source, ui};

#[derive(Subcommand)]
pub enum Command {
    /// Write the state alone, encrypted; the passphrase is asked for, or is POOLWRIGHT_BACKUP_PASSPHRASE
    Export(WithFile),
    /// Take in an export, or the state in a backup, never over newer state
    Import(WithFile),
    /// List the runs that held the cluster's lock
    History(Shared),
    /// Print the datastore snapshot that was taken before the last upgrade
    Snapshot(Snapshot),
}

#[derive(clap::Args)]
pub struct Snapshot {
    /// Print the one in this file from `engine backup` instead
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
pub struct WithFile {
    file: PathBuf,
    #[command(flatten)]
    shared: Shared,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Export(WithFile { file, shared }) => {
            let (store, state) = environment::stored(&shared).await?;
            let name = state.cluster.owner.cluster;
            let backup = store.export(LOCAL_TENANT, &name, &passphrase(true)?).await?;
            let created =
                std::fs::File::options().write(true).create_new(true).mode(0o600).open(&file);
            let written = created.and_then(|mut file| file.write_all(&backup).and(file.sync_all()));
            written.doing(format!("writing {}", file.display()))?;
            ui::note(&format!("Exported `{name}` to {}.", file.display()));
        }
        Command::Import(WithFile { file, shared }) => {
            let imported = if Backup::is_at(&file)? {
                let contents = open(&file).await?.contents.clone();
                environment::store(&shared, Access::Write).await?.import_contents(contents).await
            } else {
                let export = std::fs::read(&file).doing(format!("reading {}", file.display()))?;
                let store = environment::store(&shared, Access::Write).await?;
                store.import(&export, &passphrase(false)?).await
            };
            let name = imported.map_err(|failure| failure.during(file.display()))?;
            ui::note(&format!("Imported `{name}`. `engine plan` shows what has changed since."));
        }
        Command::History(shared) => history(&shared).await?,
        Command::Snapshot(args) => snapshot(args).await?,
    }
    Ok(())
}

async fn snapshot(Snapshot { backup, shared }: Snapshot) -> Result<()> {
    let print = |piece: Secret| match std::io::stdout().is_terminal() {
        true => Err(Failure::invalid("a snapshot is binary").help("redirect it to a file")),
        false => ui::out(piece.expose_secret()),
    };
    let backup = match backup {
        Some(file) => open(&file).await?,
        None => {
            let (store, state) = environment::stored(&shared).await?;
            let owner = &state.cluster.owner;
            if let Some(snapshot) = first_releases_snapshot(&store, owner).await? {
                return print(snapshot);
            }
            store.kept_backup(owner).await?.ok_or_else(no_snapshot)?
        }
    };
    let snapshot = backup.snapshot().await?;
    while let Some(piece) = snapshot.read().await? {
        print(piece)?;
    }
    Ok(())
}

async fn history(shared: &Shared) -> Result<()> {
    let store = environment::store(shared, Access::Read).await?;
    // A destroyed cluster keeps its history, and can still be named.
    let name = match &shared.cluster {
        Some(name) => name.clone(),
        None => environment::stored(shared).await?.1.cluster.owner.cluster,
    };
    let runs = store.history(LOCAL_TENANT, &name).await?;
    if shared.json {
        return ui::json(&json!({ "format_version": 1, "runs": runs }));
    }
    let rows = runs.iter().map(|run| {
        let outcome = run.outcome.clone().unwrap_or_else(|| "running".to_owned());
        vec![format!("{:.0}", run.started), run.operation.clone(), run.holder.clone(), outcome]
    });
    ui::out(ui::table(&["STARTED", "COMMAND", "BY", "OUTCOME"], rows))
}

pub async fn recover(args: WithSource) -> Result<()> {
    let shared = &args.shared;
    let source = source::read(&source::name(args.source()?, shared)?).await?.into_source()?;
    let environment = Environment::open(shared, Access::Write).await?;
    let runner = &environment.runner;
    let loaded = runner.load(source).await?;
    runner
        .locked(&loaded.cluster.name, "recover", async |lease| {
            let machines = runner.recover(&loaded, lease).await?;
            ui::note(&format!("Recovered {}.", count(machines.len(), "machine")));
            match shared.json {
                true => ui::json(&json!({ "format_version": 1, "recovered": machines })),
                false => {
                    ui::out(machines.iter().map(|name| format!("{name}\n")).collect::<String>())
                }
            }
        })
        .await
}
