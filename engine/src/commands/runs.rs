//! `engine runs`: a server's queue, for a tenant or for its operator.

use poolwright_model::{Failure, Result};
use poolwright_server::api::{Phase, Run};
use poolwright_server::{Caller, Records};
use serde_json::json;

use super::serve::Database;
use super::served::login::connect;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// List your tenant's runs on this server. Without it, all tenants' are read from the database
    #[arg(long, value_name = "URL", env = "POOLWRIGHT_SERVER", conflicts_with = "simulate")]
    server: Option<url::Url>,
    /// Only this tenant's, from the database
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only those that are queued, under way or waiting for approval
    #[arg(long)]
    open: bool,
    /// Cancel this run, or turn its plan down, and list only that
    #[arg(long, value_name = "ID")]
    cancel: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    database: Database,
}

pub async fn run(args: Args) -> Result<()> {
    let mut runs = match args.server.as_ref().filter(|_| args.tenant.is_none()) {
        Some(server) => of_tenant(server, &args).await?,
        None => of_operator(&args).await?,
    };
    runs.retain(|(_, run)| !args.open || run.phase == Phase::Planned || run.phase.is_busy());
    runs.sort_by_key(|(_, run)| std::cmp::Reverse(run.created));
    if args.json {
        let runs = runs.into_iter().map(|(tenant, run)| {
            let Run { id, cluster, phase, headline, requester, approver, created, .. } = run;
            json!({
                "id": id, "tenant": tenant, "cluster": cluster, "phase": phase, "headline": headline,
                "requester": requester, "approver": approver, "created": created,
            })
        });
        return ui::json(&Vec::from_iter(runs));
    }
    let rows = runs.into_iter().map(|(tenant, run)| {
        let (requester, approver) = (ui::list(run.requester), ui::list(run.approver));
        let created = format!("{:.0}", run.created);
        vec![
            run.id,
            created,
            tenant,
            run.cluster,
            run.phase.name(),
            requester,
            approver,
            run.headline,
        ]
    });
    ui::out(ui::table(
        &["ID", "ASKED", "TENANT", "CLUSTER", "PHASE", "BY", "APPROVER", "WHAT"],
        rows,
    ))
}

async fn of_tenant(server: &url::Url, args: &Args) -> Result<Vec<(String, Run)>> {
    let client = connect(server)?;
    let tenant = client.me().await?.tenant;
    let runs = match &args.cancel {
        Some(id) => vec![client.cancel(id.trim_start_matches("run:")).await?],
        None => client.runs().await?,
    };
    Ok(runs.into_iter().map(|run| (tenant.clone(), run)).collect())
}

async fn of_operator(args: &Args) -> Result<Vec<(String, Run)>> {
    let records = Records::open(&args.database.open_existing().await?).await?;
    let tenants = match &args.tenant {
        Some(name) => vec![(name.clone(), records.tenant(name).await?)],
        None => records.tenants().await?,
    };
    let mut all = Vec::new();
    for (name, tenant) in tenants {
        let operator = Caller::operator(&name, tenant);
        for run in records.runs(&operator).await? {
            match &args.cancel {
                None => all.push((name.clone(), run)),
                Some(id) if id.trim_start_matches("run:") == run.id => {
                    return Ok(vec![(name, records.cancel(&operator, &run.id).await?)]);
                }
                Some(_) => {}
            }
        }
    }
    args.cancel
        .as_ref()
        .map_or(Ok(all), |id| Err(Failure::not_found(format!("there is no run {id}"))))
}
