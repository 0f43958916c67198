//! Ways into a cluster: its credentials, and SSH.

use std::process::ExitCode;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use poolwright_model::observation::{Expiry, Urgency};
use poolwright_model::text::suggest;
use poolwright_model::wit::KUBECONFIG;
use poolwright_model::{Failure, Result, Secret};
use poolwright_runner::{Shell, check_ttl, credentials, kubeconfig_expiry};
use poolwright_server::Client;
use secrecy::ExposeSecret;

use crate::cli::{Shared, Ssh};
use crate::environment::{self, Access, Environment};
use crate::ui;

pub async fn output(name: &str, shared: Shared) -> Result<()> {
    let (store, state) = environment::stored(&shared).await?;
    note_simulation(&shared);
    ui::out(credentials(&store, &state, name).await?.expose_secret())
}

fn note_simulation(shared: &Shared) {
    if shared.simulate {
        ui::note("This is a simulation: these credentials open nothing.");
    }
}

/// Exits as the remote command does.
pub async fn ssh(Ssh { machine, command, shared }: Ssh) -> Result<ExitCode> {
    let (store, state) = environment::stored(&shared).await?;
    let record = state.machines.get(&machine).ok_or_else(|| {
        Failure::not_found(format!("there is no machine `{machine}`"))
            .help(suggest(&machine, state.machines.keys().map(String::as_str)))
    })?;
    if shared.simulate {
        return Err(Failure::invalid("this is a simulation, and its machines have no shell"));
    }
    let shell = Shell::to(&store, &state, record).await?;
    let status = shell.open(environment::site(&shared)?, &command).await?;
    Ok(u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from))
}

#[derive(clap::Args)]
pub struct Kubeconfig {
    /// Have the cluster issue one that lasts only this long, such as 30m, 8h or 7d
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<Duration>,
    #[command(flatten)]
    pub shared: Shared,
}

fn ttl(text: &str) -> Result<Duration> {
    let length = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
    let ttl = text.parse().and_then(length).and_then(Duration::try_from);
    let ttl = ttl.map_err(|_| Failure::invalid("write a duration such as 30m, 8h or 7d"))?;
    check_ttl(ttl).map(|()| ttl)
}

pub async fn kubeconfig(Kubeconfig { ttl, shared }: Kubeconfig) -> Result<()> {
    let (store, state) = environment::stored(&shared).await?;
    let kubeconfig = match ttl {
        Some(ttl) => {
            let environment = Environment::open(&shared, Access::Read).await?;
            environment.runner.short_lived_kubeconfig(&state.cluster.owner.cluster, ttl).await?
        }
        None => credentials(&store, &state, KUBECONFIG).await?,
    };
    note_simulation(&shared);
    print_kubeconfig(&kubeconfig, ttl)
}

pub async fn served_kubeconfig(client: &Client, cluster: &str, args: &Kubeconfig) -> Result<()> {
    let kubeconfig = match args.ttl {
        Some(ttl) => client.short_lived_kubeconfig(cluster, ttl).await?,
        None => client.output(cluster, KUBECONFIG).await?,
    };
    print_kubeconfig(&kubeconfig, args.ttl)
}

fn print_kubeconfig(kubeconfig: &Secret, ttl: Option<Duration>) -> Result<()> {
    match kubeconfig_expiry(kubeconfig) {
        Some(Expiry { at, .. }) if ttl.is_some() => {
            ui::note(&format!("This kubeconfig expires at {at}."));
        }
        Some(Expiry { urgency: Urgency::None, .. }) | None => {}
        Some(Expiry { at, urgency }) => {
            let verb = if urgency == Urgency::Lapsed { "expired" } else { "expires" };
            ui::note(&format!("This kubeconfig {verb} at {at}. `engine renew` gets a new one."));
        }
    }
    ui::out(kubeconfig.expose_secret())
}
