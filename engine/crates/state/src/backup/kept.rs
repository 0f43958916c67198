//! The backup from before a cluster's last upgrade, in the state's database. The cluster's data key
//! seals it, and it goes with the cluster.

use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::mark::Owner;
use poolwright_model::wit::SNAPSHOT;
use poolwright_model::{Failure, Result};
use sqlx::{query, query_scalar};
use uuid::Uuid;

use super::{Backup, BackupWriter, Blocks, Draft, Wrapper};
use crate::database::{OrFail, READING, Tables, WRITING};
use crate::journal::Statement;
use crate::lease::Lease;
use crate::store::Store;

/// Made when they are first needed. An earlier release never looks at them.
const TABLES: Tables = Tables { name: "state's backup", migrations: &[include_str!("tables.sql")] };
const DELETE_UNKEPT: &str = "DELETE FROM backup_blocks WHERE tenant = $1 AND cluster = $2 \
    AND backup NOT IN (SELECT backup FROM kept_backups WHERE tenant = $1 AND cluster = $2)";

impl Store {
    /// For the holder of the cluster's lock. Removes what a killed run had written.
    pub async fn begin_backup(&self, owner: &Owner) -> Result<Arc<BackupWriter>> {
        let wrapper = self.wrapper(owner).await?;
        self.database.prepare(&TABLES).await?;
        let rows = BlockRows::new(self, owner, Uuid::new_v4().to_string());
        rows.write(vec![rows.statement(DELETE_UNKEPT)]).await?;
        BackupWriter::begin(Box::new(RowsDraft { rows, blocks: 0 }), wrapper).await
    }

    /// Verified whole. None if no upgrade has left one.
    pub async fn kept_backup(&self, owner: &Owner) -> Result<Option<Arc<Backup>>> {
        if !self.database.has(&TABLES).await? {
            return Ok(None);
        }
        let id = query_scalar("SELECT backup FROM kept_backups WHERE tenant = $1 AND cluster = $2");
        let id = id.bind(&owner.tenant).bind(&owner.cluster).fetch_optional(self.database.pool());
        let Some(id) = id.await.or_fail(READING)? else { return Ok(None) };
        let rows = Arc::new(BlockRows::new(self, owner, id));
        let backup = Backup::verify(rows, &self.wrapper(owner).await?).await;
        Ok(Some(Arc::new(backup.map_err(|e| e.during("the snapshot from before the upgrade"))?)))
    }

    async fn wrapper(&self, owner: &Owner) -> Result<Wrapper> {
        let lost =
            || Failure::state(format!("the state has lost the data key of `{}`", owner.cluster));
        self.data_key(&owner.tenant, &owner.cluster).await?.map(Wrapper::Cluster).ok_or_else(lost)
    }
}

impl Lease {
    pub(crate) async fn delete_kept_backup(&self) -> Result<Vec<Statement>> {
        Ok(match self.store.database.has(&TABLES).await? {
            true => vec![
                self.statement("DELETE FROM kept_backups WHERE tenant = $1 AND cluster = $2"),
                self.statement(DELETE_UNKEPT),
            ],
            false => Vec::new(),
        })
    }
}

#[derive(Clone)]
struct BlockRows {
    store: Store,
    owner: Owner,
    id: String,
}

impl BlockRows {
    fn new(store: &Store, owner: &Owner, id: String) -> Self {
        Self { store: store.clone(), owner: owner.clone(), id }
    }

    /// A statement whose `$1` and `$2` are the tenant and the cluster.
    fn statement(&self, sql: &'static str) -> Statement {
        query(sql).bind(self.owner.tenant.clone()).bind(self.owner.cluster.clone())
    }

    async fn write(&self, statements: Vec<Statement>) -> Result<()> {
        let mut transaction = self.store.database.write().await.or_fail(WRITING)?;
        for statement in statements {
            statement.execute(&mut *transaction).await.or_fail(WRITING)?;
        }
        transaction.commit().await.or_fail(WRITING)
    }
}

#[async_trait]
impl Blocks for BlockRows {
    async fn block(&self, number: u64) -> Result<Option<Vec<u8>>> {
        query_scalar(
            "SELECT bytes FROM backup_blocks \
             WHERE tenant = $1 AND cluster = $2 AND backup = $3 AND number = $4",
        )
        .bind(&self.owner.tenant)
        .bind(&self.owner.cluster)
        .bind(&self.id)
        .bind(number.cast_signed())
        .fetch_optional(self.store.database.pool())
        .await
        .or_fail(READING)
    }
}

struct RowsDraft {
    rows: BlockRows,
    blocks: i64,
}

#[async_trait]
impl Draft for RowsDraft {
    async fn append(&mut self, bytes: Vec<u8>) -> Result<()> {
        let insert = self.rows.statement("INSERT INTO backup_blocks VALUES ($1, $2, $3, $4, $5)");
        self.rows
            .write(vec![insert.bind(self.rows.id.clone()).bind(self.blocks).bind(bytes)])
            .await?;
        self.blocks += 1;
        Ok(())
    }

    async fn sync(&self) -> Result<Arc<dyn Blocks>> {
        Ok(Arc::new(self.rows.clone()))
    }

    async fn keep(self: Box<Self>) -> Result<()> {
        let rows = &self.rows;
        let keep = rows.statement(
            "INSERT INTO kept_backups VALUES ($1, $2, $3) \
             ON CONFLICT (tenant, cluster) DO UPDATE SET backup = excluded.backup",
        );
        // The first release kept its snapshot as a secret.
        let secret =
            rows.statement("DELETE FROM secrets WHERE tenant = $1 AND cluster = $2 AND name = $3");
        rows.write(vec![
            keep.bind(rows.id.clone()),
            secret.bind(SNAPSHOT),
            rows.statement(DELETE_UNKEPT),
        ])
        .await
    }

    async fn discard(self: Box<Self>) {
        let rows = &self.rows;
        let delete = "DELETE FROM backup_blocks WHERE tenant = $1 AND cluster = $2 AND backup = $3";
        // The next backup removes whatever stays.
        rows.write(vec![rows.statement(delete).bind(rows.id.clone())]).await.ok();
    }
}
