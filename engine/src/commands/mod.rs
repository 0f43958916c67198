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

use std::pin::Pin;
use std::process::ExitCode;

use poolwright_model::Result;

use crate::cli::Command;

type Work = Pin<Box<dyn Future<Output = Result<ExitCode>>>>;

/// Not `async`, or every poll would pass through a stack frame with room for all the commands.
pub fn dispatch(command: Command) -> Work {
    if let Some((url, shared)) = served::server(&command) {
        return Box::pin(served::dispatch(command, url, shared));
    }
    match command {
        Command::Plan(args) => Box::pin(plan::plan(args)),
        Command::Ssh(args) => Box::pin(access::ssh(args)),
        Command::Doctor(args) => Box::pin(doctor::run(args)),
        Command::Init(args) => succeeding(init::run(*args)),
        Command::Run(args) => succeeding(run::run(args)),
        Command::Validate(args) => succeeding(plan::validate(args)),
        Command::Status(shared) => succeeding(look::status(shared)),
        Command::Kubeconfig(args) => succeeding(access::kubeconfig(args)),
        Command::Talosconfig(shared) => succeeding(access::output("talosconfig", shared)),
        Command::Output(args) => {
            succeeding(async move { access::output(&args.name, args.shared).await })
        }
        Command::Trust(args) => succeeding(trust::run(args)),
        Command::Replace(args) => succeeding(run::replace(args)),
        Command::Reboot(args) => succeeding(run::reboot(args)),
        Command::Evacuate(args) => succeeding(run::evacuate(args)),
        Command::Renew(shared) => succeeding(run::renew(shared)),
        Command::Backup(args) => succeeding(backup::backup(args)),
        Command::Restore(args) => succeeding(backup::restore(args)),
        Command::Destroy(args) => succeeding(run::destroy(args)),
        Command::Import(args) => succeeding(import::run(args)),
        Command::Adopt(args) => succeeding(adopt::run(args)),
        Command::Release(args) => succeeding(run::release(args)),
        Command::Recover(args) => succeeding(state::recover(args)),
        Command::State(command) => succeeding(state::run(command)),
        Command::Inventory(shared) => succeeding(look::inventory(shared)),
        Command::Plugin(args) => succeeding(plugin::run(args)),
        Command::Login(server) => succeeding(served::login::log_in(server)),
        Command::Logout(server) => succeeding(served::login::log_out(server)),
        Command::Secret(command) => succeeding(served::secret::run(command)),
        Command::Runs(args) => succeeding(runs::run(args)),
        Command::Serve(args) => succeeding(serve::run(*args)),
        Command::Tenant(args) => succeeding(tenant::run(args)),
        Command::Sim(args) => succeeding(sim::run(args)),
        Command::Schema(args) => succeeding(async move { schema::run(&args) }),
        Command::Completions { shell } => succeeding(async move { schema::completions(shell) }),
    }
}

fn succeeding(work: impl Future<Output = Result<()>> + 'static) -> Work {
    let work = Box::pin(work);
    Box::pin(async { work.await.map(|()| ExitCode::SUCCESS) })
}
