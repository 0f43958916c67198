//! The server's own tables, beside the state's. Every query for a tenant names that tenant.

mod holdings;
mod queue;
mod runs;
mod sealed;
mod tenants;

use jiff::Timestamp;
use poolwright_model::Result;
use poolwright_runner::database::{Database, Tables, Transaction};
use poolwright_runner::{Sealer, Store};
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, query, query_as};

pub use self::queue::{Claim, Stage};
pub use self::tenants::{Caller, Token};
use crate::error::Answer;

const SQLITE: &str = concat!(include_str!("tables.sql"), include_str!("audit-sqlite.sql"));
const POSTGRES: &str = concat!(include_str!("tables.sql"), include_str!("audit-postgres.sql"));
const LONGEST_DETAIL: usize = 4000;

#[derive(Clone)]
pub struct Records {
    database: Database,
    /// None for the operator's commands, which need no key and read no run.
    sealer: Option<Sealer>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AuditEntry {
    pub time: Timestamp,
    pub tenant: String,
    /// A token's ID, or `operator`.
    pub actor: String,
    pub action: String,
    pub detail: String,
}

/// Who does something, and for which tenant.
#[derive(Debug, Clone)]
pub struct Actor {
    pub tenant: String,
    pub id: String,
}

impl Actor {
    fn operator(tenant: &str) -> Self {
        Self { tenant: tenant.to_owned(), id: "operator".to_owned() }
    }

    /// Commits a change together with its entry in the audit log.
    async fn commit(&self, mut transaction: Transaction, action: &str, detail: &str) -> Answer<()> {
        self.audit(&mut transaction, action, detail).await?;
        Ok(transaction.commit().await?)
    }

    async fn audit(&self, on: &mut AnyConnection, action: &str, detail: &str) -> Answer<()> {
        let entry = serde_json::to_string(&AuditEntry {
            time: Timestamp::now(),
            tenant: self.tenant.clone(),
            actor: self.id.clone(),
            action: action.to_owned(),
            detail: detail.chars().take(LONGEST_DETAIL).collect(),
        })?;
        let insert = query("INSERT INTO audit (tenant, entry) VALUES ($1, $2)");
        insert.bind(&self.tenant).bind(entry).execute(on).await?;
        Ok(())
    }
}

impl Records {
    pub async fn open(store: &Store) -> Result<Self> {
        let database = store.database().clone();
        let definition = if database.is_postgres() { POSTGRES } else { SQLITE };
        database.prepare(&Tables { name: "server's database", version: 1, definition }).await?;
        Ok(Self { database, sealer: None })
    }

    /// A transaction that waits for every other one of the tenant's.
    async fn for_tenant(&self, tenant: &str) -> Answer<Transaction> {
        Ok(self.database.write_alone(&format!("tenant {tenant}")).await?)
    }

    pub(crate) async fn audit(&self, actor: &Actor, action: &str, detail: &str) -> Answer<()> {
        actor.audit(&mut *self.database.pool().acquire().await?, action, detail).await
    }

    /// A page of the log, of one tenant or of all. Each entry's number serves as the next `after`.
    pub async fn audit_log(
        &self,
        tenant: Option<&str>,
        after: i64,
    ) -> Answer<Vec<(i64, AuditEntry)>> {
        let rows: Vec<(i64, String)> = query_as(
            "SELECT number, entry FROM audit WHERE number > $1 AND $2 IN ('', tenant) \
             ORDER BY number LIMIT 1000",
        )
        .bind(after)
        .bind(tenant.unwrap_or_default())
        .fetch_all(self.database.pool())
        .await?;
        rows.into_iter()
            .map(|(number, entry)| Ok((number, serde_json::from_str(&entry)?)))
            .collect()
    }
}
