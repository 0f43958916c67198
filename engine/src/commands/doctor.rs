//! `doctor`.

use std::path::Path;
use std::process::ExitCode;

use poolwright_model::Result;
use poolwright_model::intent::SourceName;
use poolwright_runner::{Diagnosis, Trouble};
use poolwright_server::Client;

use crate::cli::{DEFAULT_SOURCE, Shared};
use crate::environment::{self, Access, Environment};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Examine only this machine, and show the logs of what fails on it
    machine: Option<String>,
    #[command(flatten)]
    pub shared: Shared,
}

pub async fn run(Args { machine, shared }: Args) -> Result<ExitCode> {
    let record = environment::stored(&shared).await?.1.cluster;
    let environment = Environment::open(&shared, Access::Read).await?;
    let diagnosis = environment.runner.doctor(&record.owner.cluster, machine.as_deref()).await?;
    report(diagnosis, &shared, record.source.as_ref())
}

pub async fn served(client: &Client, cluster: &str, args: &Args) -> Result<ExitCode> {
    report(client.doctor(cluster, args.machine.as_deref()).await?, &args.shared, None)
}

fn report(mut found: Diagnosis, shared: &Shared, source: Option<&SourceName>) -> Result<ExitCode> {
    let mut flags = match &shared.server {
        Some(url) => format!(" --server {}", quoted(url.as_str())),
        None => shared.flags(),
    };
    flags.extend(shared.cluster.iter().map(|name| format!(" --cluster {}", quoted(name))));
    let source = source.map(arguments).unwrap_or_default();
    for trouble in &mut found.troubles {
        complete(trouble, &flags, &source, shared.server.is_some());
    }
    if shared.json { ui::json(&found) } else { ui::out(ui::doctor::render(&found, &flags)) }?;
    Ok(if found.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Makes a mend work when it is pasted where `doctor` was run.
fn complete(trouble: &mut Trouble, flags: &str, source: &str, is_served: bool) {
    let Some(command) = trouble.mend.take() else { return };
    trouble.mend = match (command.split(' ').nth(1), command.split_once(" -- ")) {
        // Only the server has the engine's key.
        (_, Some((_, remote))) if is_served => {
            let advice = [format!("log in to {} and run `{remote}`", trouble.subject)];
            let advice: Vec<_> = advice.into_iter().chain(trouble.advice.take()).collect();
            trouble.advice = Some(advice.join("; "));
            None
        }
        (_, Some((own, remote))) => Some(format!("{own}{flags} -- {remote}")),
        (Some("run" | "recover"), None) => Some(format!("{command}{source}{flags}")),
        _ => Some(format!("{command}{flags}")),
    };
}

/// The arguments that name the last run's source, which `run` does not look for by itself.
fn arguments(SourceName { folder, path, values, sets }: &SourceName) -> String {
    let find = |path: &str| match Path::new(path).exists() {
        true => quoted(path),
        false => quoted(&Path::new(folder).join(path).to_string_lossy()),
    };
    let path =
        Some(find(path)).filter(|path| path != DEFAULT_SOURCE).map(|path| format!(" {path}"));
    let values = values.iter().map(|path| format!(" --values {}", find(path)));
    let sets = sets.iter().map(|set| format!(" --set {}", quoted(set)));
    path.into_iter().chain(values).chain(sets).collect()
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
