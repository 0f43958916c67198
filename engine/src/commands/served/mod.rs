//! The commands that work through a server, with `--server`.

mod backups;
pub mod login;
mod run;
pub mod secret;
mod sources;

use std::path::Path;
use std::process::ExitCode;

use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use poolwright_server::Client;
use poolwright_server::api::{Goal, Trust};
use secrecy::ExposeSecret;
use url::Url;

use self::sources::Sent;
use super::{access, backup, doctor, trust};
use crate::cli::{self, Command, Force, Shared};
use crate::ui;

/// The server that the command names, if it names one.
pub fn server(command: &Command) -> Option<(Url, Shared)> {
    let shared = match command {
        Command::Run(run) | Command::Plan(cli::Plan { run, .. }) => &run.target.shared,
        Command::Status(shared)
        | Command::Kubeconfig(access::Kubeconfig { shared, .. })
        | Command::Doctor(doctor::Args { shared, .. })
        | Command::Reboot(cli::Reboot { shared, .. })
        | Command::Evacuate(cli::Evacuate { shared, .. })
        | Command::Backup(backup::Backup { shared, .. })
        | Command::Restore(backup::Restore { shared, .. })
        | Command::Renew(shared)
        | Command::Talosconfig(shared)
        | Command::Destroy(cli::Destroy { shared, .. })
        | Command::Inventory(shared)
        | Command::Output(cli::Output { shared, .. })
        | Command::Trust(cli::Trust { shared, .. })
        | Command::Replace(cli::Replace { shared, .. }) => shared,
        _ => return None,
    };
    Some((shared.server.clone()?, shared.clone()))
}

pub async fn dispatch(command: Command, url: Url, shared: Shared) -> Result<ExitCode> {
    let served = Served { client: login::connect(&url)?, shared };
    match command {
        Command::Plan(args) if args.out.is_none() && args.save_fixtures.is_none() => {
            return served.plan(&args).await;
        }
        Command::Doctor(args) => {
            return doctor::served(&served.client, &served.cluster().await?, &args).await;
        }
        Command::Run(args) => served.run(&args).await,
        Command::Replace(cli::Replace { machines, outdated, source, force, .. }) => {
            let (cluster, machines) = (served.cluster().await?, machines.into_iter().collect());
            let Sent { source, attached } =
                served.send_current(&cluster, source.as_deref()).await?;
            served
                .carry_out(Goal::Replace { cluster, machines, outdated, source }, attached, &force)
                .await
        }
        Command::Evacuate(cli::Evacuate { host, source, force, .. }) => {
            let cluster = served.cluster().await?;
            let Sent { source, attached } =
                served.send_current(&cluster, source.as_deref()).await?;
            served.carry_out(Goal::Evacuate { cluster, host, source }, attached, &force).await
        }
        Command::Reboot(args) => {
            let (cluster, names) = (served.cluster().await?, args.names.iter().cloned().collect());
            let cli::Reboot { all, update_packages, .. } = args;
            let goal = Goal::Reboot { cluster, names, all, update_packages };
            served.carry_out(goal, Default::default(), &args.force()).await
        }
        Command::Renew(_) => {
            let goal = Goal::Renew { cluster: served.cluster().await? };
            served.carry_out(goal, Default::default(), &Force::default()).await
        }
        Command::Destroy(args) => {
            let cluster = served.cluster().await?;
            let Sent { source, attached } = served.send_if(args.source.as_deref()).await?;
            served.carry_out(Goal::Destroy { cluster, source }, attached, &args.force()).await
        }
        Command::Backup(args) => served.backup(&args).await,
        Command::Restore(args) => served.restore(&args).await,
        Command::Status(_) => {
            let status = served.client.status(&served.cluster().await?).await?;
            if served.shared.json {
                ui::json(&status)
            } else {
                ui::out(ui::status::render(&status))
            }
        }
        Command::Trust(args) => served.trust(&args).await,
        Command::Kubeconfig(args) => {
            access::served_kubeconfig(&served.client, &served.cluster().await?, &args).await
        }
        Command::Talosconfig(_) => served.output("talosconfig").await,
        Command::Output(args) => served.output(&args.name).await,
        Command::Inventory(_) => ui::json(&served.client.inventory().await?),
        _ => Err(Failure::invalid("--out and --save-fixtures do not work through a server")),
    }
    .map(|()| ExitCode::SUCCESS)
}

struct Served {
    client: Client,
    shared: Shared,
}

impl Served {
    async fn cluster(&self) -> Result<String> {
        if let Some(name) = &self.shared.cluster {
            return Ok(name.clone());
        }
        match &self.client.clusters().await?[..] {
            [only] => Ok(only.clone()),
            [] => Err(Failure::not_found("the tenant has no cluster on this server")),
            names => Err(Failure::invalid(format!("the tenant has {} clusters", names.len()))
                .help(format!("choose one with --cluster: {}", names.join(", ")))),
        }
    }

    async fn output(&self, name: &str) -> Result<()> {
        ui::out(self.client.output(&self.cluster().await?, name).await?.expose_secret())
    }

    async fn trust(&self, args: &cli::Trust) -> Result<()> {
        let (client, cluster) = (&self.client, self.cluster().await?);
        trust::review(
            args,
            async |machine| client.host_key(&cluster, machine).await,
            async |key| {
                let trust = Trust { fingerprint: key.offered.clone() };
                client.trust(&cluster, &key.machine, &trust).await
            },
        )
        .await
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).doing(format!("reading {}", path.display()))
}
