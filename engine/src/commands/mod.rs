//! One module for each command, or for a few that belong together.

pub mod access;
pub mod adopt;
mod apply;
pub mod backup;
mod demo;
mod destination;
pub mod doctor;
pub mod import;
pub mod init;
mod look;
mod plan;
pub mod plugin;
mod run;
pub mod runs;
pub mod schema;
pub mod serve;
pub mod served;
pub mod sim;
pub mod state;
pub mod tenant;
pub mod trust;

use std::process::ExitCode;

use poolwright_model::Result;

use crate::cli::Command;

pub async fn dispatch(command: Command) -> Result<ExitCode> {
    if let Some((url, shared)) = served::server(&command) {
        return served::dispatch(command, url, shared).await;
    }
    match command {
        Command::Plan(args) => return plan::plan(args).await,
        Command::Ssh(args) => return access::ssh(args).await,
        Command::Doctor(args) => return doctor::run(args).await,
        Command::Init(args) => init::run(*args).await,
        Command::Run(args) => run::run(args).await,
        Command::Validate(args) => plan::validate(args).await,
        Command::Status(shared) => look::status(shared).await,
        Command::Kubeconfig(args) => access::kubeconfig(args).await,
        Command::Talosconfig(shared) => access::output("talosconfig", shared).await,
        Command::Output(args) => access::output(&args.name, args.shared).await,
        Command::Trust(args) => trust::run(args).await,
        Command::Replace(args) => run::replace(args).await,
        Command::Reboot(args) => run::reboot(args).await,
        Command::Evacuate(args) => run::evacuate(args).await,
        Command::Renew(shared) => run::renew(shared).await,
        Command::Backup(args) => backup::backup(args).await,
        Command::Restore(args) => backup::restore(args).await,
        Command::Destroy(args) => run::destroy(args).await,
        Command::Import(args) => import::run(args).await,
        Command::Adopt(args) => adopt::run(args).await,
        Command::Release(args) => run::release(args).await,
        Command::Recover(args) => state::recover(args).await,
        Command::State(command) => state::run(command).await,
        Command::Inventory(shared) => look::inventory(shared).await,
        Command::Plugin(args) => plugin::run(args).await,
        Command::Login(server) => served::login::log_in(server).await,
        Command::Logout(server) => served::login::log_out(server).await,
        Command::Secret(command) => served::secret::run(command).await,
        Command::Runs(args) => runs::run(args).await,
        Command::Serve(args) => serve::run(*args).await,
        Command::Tenant(args) => tenant::run(args).await,
        Command::Sim(args) => sim::run(args).await,
        Command::Schema(args) => schema::run(&args),
        Command::Completions { shell } => schema::completions(shell),
    }
    .map(|()| ExitCode::SUCCESS)
}
