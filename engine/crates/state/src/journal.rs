//! The writes that a lock's holder makes.

use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::state::{ClusterRecord, Journal, MachineRecord, SecretKey};
use poolwright_model::{Result, Secret};
use poolwright_secrets::DataKey;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, query};

use crate::column::encode;
use crate::database::{OrFail, WRITING};
use crate::lease::Lease;
use crate::record::numbered;
use crate::vault;

pub(crate) type Statement = Query<'static, Any, AnyArguments>;

impl Lease {
    /// A statement whose `$1` and `$2` are the tenant and the cluster.
    pub(crate) fn statement(&self, sql: &'static str) -> Statement {
        query(sql).bind(self.tenant.clone()).bind(self.cluster.clone())
    }

    /// Runs all of them or none, and only while the lock is held.
    pub(crate) async fn write(&self, statements: Vec<Statement>) -> Result<()> {
        let mut transaction = self.fenced().await?;
        for statement in statements {
            statement.execute(&mut *transaction).await.or_fail(WRITING)?;
        }
        transaction.commit().await.or_fail(WRITING)
    }

    fn raise_serial(&self) -> Statement {
        self.statement(
            "INSERT INTO clusters (tenant, cluster, serial) VALUES ($1, $2, 1) \
             ON CONFLICT (tenant, cluster) DO UPDATE SET serial = clusters.serial + 1",
        )
    }

    pub(crate) fn put_machine(&self, record: &MachineRecord) -> Result<Statement> {
        let put = self.statement(
            "INSERT INTO machines VALUES ($1, $2, $3, $4) \
             ON CONFLICT (tenant, cluster, machine) DO UPDATE SET record = excluded.record",
        );
        Ok(put.bind(record.machine.name.clone()).bind(encode(&numbered(record))?))
    }

    pub(crate) fn put_data_key(&self, wrapped: Vec<u8>) -> Statement {
        self.statement("INSERT INTO data_keys VALUES ($1, $2, $3)").bind(wrapped)
    }

    pub(crate) fn put_secret(
        &self,
        data_key: &DataKey,
        key: &SecretKey,
        value: &Secret,
    ) -> Result<Statement> {
        let sealed = vault::seal(data_key, key, value)?;
        let put = self.statement(
            "INSERT INTO secrets VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (tenant, cluster, machine, name) DO UPDATE SET sealed = excluded.sealed",
        );
        Ok(put.bind(vault::machine(key).to_owned()).bind(key.name.clone()).bind(sealed))
    }

    pub(crate) async fn delete_everything(&self) -> Result<Vec<Statement>> {
        let mut statements = vec![
            self.statement("DELETE FROM secrets WHERE tenant = $1 AND cluster = $2"),
            self.statement("DELETE FROM data_keys WHERE tenant = $1 AND cluster = $2"),
            self.statement("DELETE FROM machines WHERE tenant = $1 AND cluster = $2"),
            self.statement("DELETE FROM clusters WHERE tenant = $1 AND cluster = $2"),
        ];
        statements.extend(self.delete_kept_backup().await?);
        Ok(statements)
    }

    /// The cluster's data key, which is made if it has none yet.
    async fn data_key(&self) -> Result<Arc<DataKey>> {
        let mut cached = self.data_key.lock().await;
        if let Some(key) = &*cached {
            return Ok(Arc::clone(key));
        }
        let key = match self.store.data_key(&self.tenant, &self.cluster).await? {
            Some(key) => key,
            None => {
                self.store.prepare_key_file().await?;
                let (key, wrapped) = self.store.new_data_key(&self.tenant, &self.cluster).await?;
                self.write(vec![self.put_data_key(wrapped)]).await?;
                Arc::new(key)
            }
        };
        Ok(Arc::clone(cached.insert(key)))
    }
}

#[async_trait]
impl Journal for Lease {
    async fn save_cluster(&self, record: &ClusterRecord) -> Result<()> {
        let put =
            self.statement("UPDATE clusters SET record = $3 WHERE tenant = $1 AND cluster = $2");
        self.write(vec![self.raise_serial(), put.bind(encode(&numbered(record))?)]).await
    }

    async fn save_machine(&self, record: &MachineRecord) -> Result<()> {
        self.write(vec![self.raise_serial(), self.put_machine(record)?]).await
    }

    async fn forget_machine(&self, name: &str) -> Result<()> {
        let delete = |sql| self.statement(sql).bind(name.to_owned());
        self.write(vec![
            self.raise_serial(),
            delete("DELETE FROM secrets WHERE tenant = $1 AND cluster = $2 AND machine = $3"),
            delete("DELETE FROM machines WHERE tenant = $1 AND cluster = $2 AND machine = $3"),
        ])
        .await
    }

    async fn forget_cluster(&self) -> Result<()> {
        self.data_key.lock().await.take();
        self.write(self.delete_everything().await?).await
    }

    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>> {
        let sealed = self.store.sealed(&self.tenant, &self.cluster, key).await?;
        let Some(sealed) = sealed else { return Ok(None) };
        vault::open(&*self.data_key().await?, key, &sealed).map(Some)
    }

    async fn save_secrets(&self, secrets: &[(SecretKey, Secret)]) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        let data_key = self.data_key().await?;
        let puts = secrets.iter().map(|(key, value)| self.put_secret(&data_key, key, value));
        self.write(puts.collect::<Result<_>>()?).await
    }

    async fn check_lock(&self) -> Result<()> {
        self.confirm().await
    }
}
