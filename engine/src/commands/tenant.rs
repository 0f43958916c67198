//! `engine tenant`: the operator's commands, which work on the server's database directly.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use poolwright_model::Result;
use poolwright_model::text::count;
use poolwright_runner::KeySource;
use poolwright_server::{Records, Role, Tenant};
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
    /// Create a tenant, or replace its grants, quotas and guards, from a tenant file
    #[command(alias = "create")]
    Set { tenant: String, file: PathBuf },
    /// Print each tenant's grants and quotas, as JSON
    List,
    /// Remove a tenant that has no cluster
    Remove { tenant: String },
    /// Print a new token. Only its hash is kept
    Issue {
        tenant: String,
        /// view, plan or apply; each includes those before it
        #[arg(long)]
        role: Role,
        /// How long it is valid
        #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u16).range(1..=3650))]
        days: u16,
    },
    /// List a tenant's tokens
    Tokens { tenant: String },
    /// Revoke a token, by its ID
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
        Command::Set { tenant, file } => records.put_tenant(&tenant, &Tenant::read(&file)?).await?,
        Command::List => {
            ui::json(&std::collections::BTreeMap::from_iter(records.tenants().await?))?
        }
        Command::Remove { tenant } => records.remove_tenant(&tenant).await?,
        Command::Issue { tenant, role, days } => {
            let expires = Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days));
            let (id, token) = records.issue(&tenant, role, expires).await?;
            ui::note(&format!("Issued the token {id}, valid until {expires:.0}."));
            ui::out(format!("{}\n", token.expose_secret()))?;
        }
        Command::Tokens { tenant } => {
            let rows = records.tokens(&tenant).await?.into_iter().map(|token| {
                let end =
                    if token.revoked { "revoked".into() } else { format!("{:.0}", token.expires) };
                vec![token.id, token.role.name().to_owned(), end]
            });
            ui::out(ui::table(&["ID", "ROLE", "EXPIRES"], rows))?;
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
        let Some((last, _)) = page.last() else { return Ok(()) };
        after = *last;
        ui::out(page.iter().map(|(_, entry)| format!("{}\n", json!(entry))).collect::<String>())?;
    }
}
