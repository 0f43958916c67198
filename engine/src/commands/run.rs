//! The commands that only make an order, and have it carried out at the terminal.

use std::path::Path;

use poolwright_model::intent::{Goal, Intent};
use poolwright_model::{Failure, Result};

use super::apply::carry_out;
use super::plan::ordered;
use crate::cli::{Destroy, Evacuate, Force, Reboot, Release, Replace, RunArgs, Shared};
use crate::environment::{self, Access, Environment};
use crate::{source, ui};

pub async fn run(args: RunArgs) -> Result<()> {
    let (environment, order) = ordered(&args, Access::Write, None).await?;
    let (runner, shared) = (&environment.runner, &args.target.shared);
    carry_out(runner, &order, shared, &args.force, args.report.as_deref()).await?;
    if order.intent.goal == Goal::Converge && !order.intent.options.skip_bootstrap {
        let mut flags = shared.flags();
        if runner.clusters().await?.len() > 1 {
            flags.push_str(&format!(" --cluster {}", order.cluster));
        }
        ui::note(&format!("Get its kubeconfig with: engine kubeconfig{flags} > kubeconfig"));
    }
    Ok(())
}

pub async fn replace(args: Replace) -> Result<()> {
    on_stored_cluster(args.goal(), args.source.as_deref(), &args.force, &args.shared).await
}

pub async fn reboot(args: Reboot) -> Result<()> {
    let Reboot { all, update_packages, .. } = args;
    let goal = Goal::Reboot { names: args.names.iter().cloned().collect(), all, update_packages };
    on_stored_cluster(goal, None, &args.force(), &args.shared).await
}

pub async fn evacuate(Evacuate { host, source, force, shared }: Evacuate) -> Result<()> {
    on_stored_cluster(Goal::Evacuate { host }, source.as_deref(), &force, &shared).await
}

pub async fn renew(shared: Shared) -> Result<()> {
    on_stored_cluster(Goal::Renew, None, &Force::default(), &shared).await
}

pub async fn destroy(args: Destroy) -> Result<()> {
    on_stored_cluster(Goal::Destroy, args.source.as_deref(), &args.force(), &args.shared).await
}

pub async fn release(Release { dead_host, shared }: Release) -> Result<()> {
    on_stored_cluster(Goal::Release, None, &Force { dead_host, ..Force::default() }, &shared).await
}

/// Any goal for a cluster that the state knows. `path` is what `--source` names.
async fn on_stored_cluster(
    goal: Goal,
    path: Option<&Path>,
    force: &Force,
    shared: &Shared,
) -> Result<()> {
    // With no state this is an error, not a success: the cluster may live on under another folder.
    let record = environment::stored(shared).await?.1.cluster;
    let cluster = &record.owner.cluster;
    let name = match path {
        Some(path) => Some(source::name(path, shared)?),
        None if goal.builds() => source::find(cluster, record.source.as_ref(), shared)?,
        None => None,
    };
    let source = match &name {
        None => None,
        Some(name) => match source::read(name).await? {
            source::Read::Source(source) => Some(source),
            source::Read::Saved(_) => {
                return Err(Failure::invalid(format!("{} is a saved plan", name.path))
                    .help("name a cluster file or a plan program"));
            }
        },
    };
    let environment = Environment::open(shared, Access::Write).await?;
    let intent = Intent { goal, options: force.options(shared) };
    let mut order = environment.runner.order(intent, Some(cluster), source).await?;
    if let Some(name) = name {
        order.name_source(name);
    }
    environment.prepare(&order);
    carry_out(&environment.runner, &order, shared, force, None).await
}
