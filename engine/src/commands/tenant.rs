//! `engine tenant`: the operator's commands, which work on the server's database directly.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use poolwright_model::Result;
use poolwright_model::text::count;
use poolwright_model::units::Size;
use poolwright_runner::KeySource;
use poolwright_server::api::{Amounts, Quotas, Right, Role};
use poolwright_server::{Caller, Records, Tenant};
use secrecy::ExposeSecret;
use serde_json::json;

use super::serve::Database;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a tenant, or change it, from a tenant file
    #[command(alias = "create")]
    Set { tenant: String, file: PathBuf },
    /// Print what each tenant's file says, as JSON
    List,
    /// Show each tenant's clusters and its use of its quotas
    Usage {
        tenant: Option<String>,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Refuse all of a tenant's requests and stop its runs. Its clusters run on
    Suspend { tenant: String },
    /// Let a suspended tenant work again
    Resume { tenant: String },
    /// Suspend a tenant, have a running server destroy its clusters, and remove it
    Offboard {
        tenant: String,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove a tenant that has no cluster
    Remove { tenant: String },
    /// Print a new token. Only its hash is kept
    Issue {
        tenant: String,
        /// view, plan, apply or admin; each includes those before it
        #[arg(long)]
        role: Role,
        /// Whose it is: a person's address as they log in with it, or a program's name
        #[arg(long)]
        name: Option<String>,
        /// Limit the role to this cluster; repeat it for more [default: all]
        #[arg(long = "cluster", value_name = "NAME")]
        clusters: Option<Vec<String>>,
        /// How long it is valid
        #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..=3650))]
        days: u16,
    },
    /// List a tenant's tokens and logins
    Tokens { tenant: String },
    /// Revoke a token or a login by its ID, or all of a person's logins by their `oidc:` ID
    Revoke { id: String },
    /// Print the audit log, one JSON object a line
    Audit { tenant: Option<String> },
    /// Wrap every cluster's data key with another key file. Stop all servers first
    RotateKey {
        /// It is made if it is missing
        new_key_file: PathBuf,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let store = args.database.open().await?;
    let records = Records::open(&store).await?;
    match args.command {
        Command::Set { tenant, file } => {
            records.put_tenant(&tenant, Tenant::read(&file)?).await?;
            ui::note(&format!("The tenant `{tenant}` now has the settings in {}.", file.display()));
        }
        Command::List => ui::json(&BTreeMap::from_iter(records.tenants().await?))?,
        Command::Remove { tenant } => records.remove_tenant(&tenant).await?,
        Command::Usage { tenant, json } => usage(&records, tenant, json).await?,
        Command::Suspend { tenant } => records.suspend(&tenant, true).await?,
        Command::Resume { tenant } => records.suspend(&tenant, false).await?,
        Command::Offboard { tenant, yes } => offboard(records, &tenant, yes).await?,
        Command::Issue { tenant, role, name, clusters, days } => {
            let expires = Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days));
            let (id, token) =
                records.issue(&tenant, name, Right { role, clusters }, expires).await?;
            ui::note(&format!("Issued the token {id}, valid until {expires:.0}."));
            ui::out(format!("{}\n", token.expose_secret()))?;
        }
        Command::Tokens { tenant } => {
            let rules = records.tenant(&tenant).await?;
            let rows = records.tokens(&tenant).await?.into_iter().map(|token| {
                let end =
                    if token.revoked { "revoked".into() } else { format!("{:.0}", token.expires) };
                let rights = ui::list(token.rights(&rules));
                vec![token.id, rights, end, ui::list(token.holder.name), ui::list(token.subject)]
            });
            ui::out(ui::table(&["ID", "ROLE", "EXPIRES", "NAME", "LOGIN OF"], rows))?;
        }
        Command::Revoke { id } => records.revoke(&id).await?,
        Command::Audit { tenant } => audit(&records, tenant.as_deref()).await?,
        Command::RotateKey { new_key_file } => {
            let keys = store.rotate_key(&KeySource::File(new_key_file.clone())).await?;
            let (keys, file) = (count(keys, "data key"), new_key_file.display());
            ui::note(&format!(
                "Wrapped {keys} anew. Start the servers with POOLWRIGHT_KEY_FILE={file}."
            ));
        }
    }
    store.database().checkpoint().await;
    Ok(())
}

async fn audit(records: &Records, tenant: Option<&str>) -> Result<()> {
    let mut after = 0;
    loop {
        let page = records.audit_log(tenant, after).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.number;
        ui::out(page.iter().map(|entry| format!("{}\n", json!(entry))).collect::<String>())?;
    }
}

async fn offboard(records: Records, tenant: &str, yes: bool) -> Result<()> {
    records.tenant(tenant).await?;
    let clusters = records.clusters(tenant).await?;
    ui::note(&format!(
        "These clusters of `{tenant}` go, with all their data: {}",
        ui::list(clusters)
    ));
    if !yes {
        ui::ask("Type the tenant's name to destroy them and remove it", |it| it == tenant).await?;
    }
    let tell = |cluster: &str| ui::note(&format!("Destroying `{cluster}`."));
    records.with_key().await?.offboard(tenant, tell).await?;
    ui::note(&format!("The tenant `{tenant}` is removed. Its audit log and its backups stay."));
    Ok(())
}

async fn usage(records: &Records, only: Option<String>, as_json: bool) -> Result<()> {
    let tenants = match only {
        Some(name) => vec![(name.clone(), records.tenant(&name).await?)],
        None => records.tenants().await?,
    };
    let (mut rows, mut json) = (Vec::new(), json!({}));
    for (name, tenant) in tenants {
        let state = if tenant.suspended { "suspended" } else { "" };
        let usage = records.usage(&Caller::operator(&name, tenant)).await?;
        rows.push(row([&name, "(all)"], usage.total, Some(&usage.quotas), state.to_owned()));
        let checked = BTreeMap::from_iter(records.figures(Some(&name)).await?);
        for cluster in records.clusters(&name).await? {
            let found = checked.get(&cluster).map(|it| count(it.findings.len(), "finding"));
            let amounts = usage.clusters.get(&cluster).copied().unwrap_or_default();
            rows.push(row(
                [&name, &cluster],
                amounts,
                None,
                found.unwrap_or("not checked yet".into()),
            ));
        }
        json[name] = json!(usage);
    }
    let header = ["TENANT", "CLUSTER", "MACHINES", "CORES", "MEMORY", "DISK", "STATE"];
    if as_json { ui::json(&json) } else { ui::out(ui::table(&header, rows)) }
}

fn row(
    [tenant, cluster]: [&str; 2],
    used: Amounts,
    quotas: Option<&Quotas>,
    state: String,
) -> Vec<String> {
    let (number, size) = (|n: u64| n.to_string(), |bytes| Size(bytes).rounded());
    let cell = |used, limit: fn(&Quotas) -> Option<u64>, show: fn(u64) -> String| {
        quotas
            .and_then(limit)
            .map_or(show(used), |limit| format!("{} of {}", show(used), show(limit)))
    };
    vec![
        tenant.to_owned(),
        cluster.to_owned(),
        cell(used.machines, |it| it.machines, number),
        cell(used.cores, |it| it.cores, number),
        cell(used.memory, |it| Some(it.memory?.0), size),
        cell(used.disk, |it| Some(it.disk?.0), size),
        state,
    ]
}
