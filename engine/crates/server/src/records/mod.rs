//! The server's own tables, beside the state's. Every query for a tenant names that tenant.

mod approvals;
mod audit;
mod holdings;
mod queue;
mod runs;
mod sealed;
mod secrets;
mod tenants;
mod tokens;
mod watched;

use poolwright_model::Result;
use poolwright_runner::database::{Database, Tables, Transaction};
use poolwright_runner::{Sealer, Store};

pub use self::approvals::may_approve;
pub use self::queue::{Claim, Stage};
pub use self::runs::Details;
pub use self::tokens::{Token, new_secret};
pub use self::watched::Figures;
use crate::error::Answer;

const SECOND: &str = include_str!("tables-2.sql");
const SQLITE: &[&str] =
    &[concat!(include_str!("tables.sql"), include_str!("audit-sqlite.sql")), SECOND];
const POSTGRES: &[&str] =
    &[concat!(include_str!("tables.sql"), include_str!("audit-postgres.sql")), SECOND];

#[derive(Clone)]
pub struct Records {
    store: Store,
    database: Database,
    /// None for the operator's commands that need no key.
    sealer: Option<Sealer>,
}

impl Records {
    pub async fn open(store: &Store) -> Result<Self> {
        let database = store.database().clone();
        let migrations = if database.is_postgres() { POSTGRES } else { SQLITE };
        database.prepare(&Tables { name: "server's database", migrations }).await?;
        Ok(Self { store: store.clone(), database, sealer: None })
    }

    /// A transaction that waits for every other one of the tenant's.
    async fn for_tenant(&self, tenant: &str) -> Answer<Transaction> {
        Ok(self.database.write_alone(&format!("tenant {tenant}")).await?)
    }
}
