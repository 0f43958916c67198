//! `engine adopt`: takes over a running cluster with the user's own login.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use poolwright_model::failure::Doing;
use poolwright_model::fleet::{SshKey, UsersLogin};
use poolwright_model::intent::Options;
use poolwright_model::{Result, Secret};
use poolwright_runner::{check_name, check_ssh_key, talos_login};

use super::apply::carry_out;
use crate::cli::{Force, WithSource};
use crate::environment::{self, Access, Environment};
use crate::source;

#[derive(clap::Args)]
pub struct Args {
    /// Your private SSH key, which the machines know [default: those of the SSH agent]
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// Your talosconfig; not needed if the cluster file names the cluster's secrets
    #[arg(long, value_name = "FILE")]
    talosconfig: Option<PathBuf>,
    /// Adopt without taking a snapshot of the datastore first
    #[arg(long)]
    skip_snapshot: bool,
    #[command(flatten)]
    target: WithSource,
}

pub async fn run(Args { ssh_key, talosconfig, skip_snapshot, target }: Args) -> Result<()> {
    let shared = &target.shared;
    environment::refuse_server(shared, "`engine adopt`")?;
    let ssh =
        ssh_key.map(|path| read(&path, |key| check_ssh_key(&key).map(|()| key))).transpose()?;
    let login = UsersLogin {
        ssh: ssh.map_or(SshKey::Agent, |key| SshKey::Private(Arc::new(key))),
        talos: talosconfig.map(|path| read(&path, |text| talos_login(&text))).transpose()?,
    };
    let name = source::name(target.source()?, shared)?;
    let source = source::read(&name).await?.into_source()?;
    let environment = Environment::open(shared, Access::Write).await?;
    let (runner, force) = (&environment.runner, Force::default());
    let options = Options { skip_snapshot, ..force.options(shared) };
    let mut order = runner.order_adoption(source, options, login).await?;
    shared.cluster.iter().try_for_each(|named| check_name(named, &order.cluster))?;
    order.name_source(name);
    environment.prepare(&order);
    carry_out(runner, &order, shared, &force, None).await
}

fn read<T>(path: &Path, parse: impl FnOnce(Secret) -> Result<T>) -> Result<T> {
    let doing = format!("reading {}", path.display());
    parse(std::fs::read(path).doing(&doing)?.into()).map_err(|failure| failure.during(doing))
}
