//! The lock on a cluster: a lease that its holder renews, and that fences every write.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use poolwright_model::{Failure, Result};
use poolwright_secrets::DataKey;
use sqlx::{AnyConnection, query, query_as, query_scalar};
use uuid::Uuid;

use crate::column::{decode, encode, time};
use crate::database::{OrFail, READING, Transaction, WRITING};
use crate::holder::Holder;
use crate::store::Store;

/// The leases of this process that have been neither released nor dropped.
fn alive() -> MutexGuard<'static, BTreeSet<String>> {
    static ALIVE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    ALIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub struct Lease {
    pub(crate) store: Store,
    pub(crate) tenant: String,
    pub(crate) cluster: String,
    /// Kept once read, since nobody else can change it under the lock.
    pub(crate) data_key: tokio::sync::Mutex<Option<Arc<DataKey>>>,
    id: String,
    /// The run's place in the cluster's history.
    pub number: i64,
}

impl Store {
    /// Takes the cluster's lock, or says who has it in a transient failure. The cluster need not
    /// exist yet.
    pub async fn lock(&self, tenant: &str, cluster: &str, operation: &str) -> Result<Arc<Lease>> {
        let mut lease = Lease {
            store: self.clone(),
            tenant: tenant.to_owned(),
            cluster: cluster.to_owned(),
            data_key: tokio::sync::Mutex::default(),
            id: Uuid::new_v4().to_string(),
            number: 0,
        };
        alive().insert(lease.id.clone());
        lease.number = lease.acquire(operation).await?;
        let lease = Arc::new(lease);
        tokio::spawn(keep_alive(Arc::downgrade(&lease), self.lease / 6));
        Ok(lease)
    }
}

async fn keep_alive(lease: Weak<Lease>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(lease) = lease.upgrade().filter(|lease| alive().contains(&lease.id)) else {
            return;
        };
        // The holder's next write or check reports whatever is wrong.
        lease.renew().await.ok();
    }
}

impl Lease {
    async fn acquire(&self, operation: &str) -> Result<i64> {
        let database = &self.store.database;
        let topic = format!("lock {} {}", self.tenant, self.cluster);
        let mut transaction = database.write_alone(&topic).await.or_fail(WRITING)?;
        let me = Holder::this_process();
        self.evict_the_dead(&mut transaction, &me).await?;
        let now = database.now(&mut transaction).await.or_fail(READING)?;
        let number = query_scalar(
            "INSERT INTO runs (id, tenant, cluster, number, operation, holder, started, expires) \
             SELECT $1, $2, $3, coalesce(max(number), 0) + 1, $4, $5, $6, $7 \
             FROM runs WHERE tenant = $2 AND cluster = $3 RETURNING number",
        )
        .bind(&self.id)
        .bind(&self.tenant)
        .bind(&self.cluster)
        .bind(operation)
        .bind(encode(&me)?)
        .bind(now)
        .bind(now + self.length())
        .fetch_all(&mut *transaction)
        .await
        .or_fail(WRITING)?
        .pop();
        transaction.commit().await.or_fail(WRITING)?;
        Ok(number.unwrap_or_default())
    }

    async fn evict_the_dead(&self, on: &mut AnyConnection, me: &Holder) -> Result<()> {
        // An update, so that the holder cannot renew between this look and the eviction.
        let held: Option<(String, String, String, i64, i64)> = query_as(
            "UPDATE runs SET expires = expires WHERE tenant = $1 AND cluster = $2 AND ended IS NULL \
             RETURNING id, operation, holder, started, expires",
        )
        .bind(&self.tenant)
        .bind(&self.cluster)
        .fetch_all(&mut *on)
        .await
        .or_fail(WRITING)?
        .pop();
        let Some((id, operation, holder, started, expires)) = held else { return Ok(()) };
        // Only now: the update may have waited for a paused holder for longer than a lease.
        let now = self.store.database.now(on).await.or_fail(READING)?;
        let holder: Holder = decode("the lock", &holder)?;
        let gone = if holder == *me { !alive().contains(&id) } else { holder.is_dead(me) };
        if gone || expires < now {
            return end(on, &id, now, "interrupted").await;
        }
        let (cluster, since) = (&self.cluster, time(started)?);
        let message = format!(
            "the cluster `{cluster}` is locked by {holder} for `{operation}` since {since}"
        );
        Err(Failure { transient: true, ..Failure::locked(message) }.help(format!(
            "wait for that run to end; if it has died, the lock clears by itself within {} s",
            (expires - now) / 1000 + 1
        )))
    }

    /// Adds to what the history calls the run.
    pub async fn note(&self, more: &str) -> Result<()> {
        let update = query("UPDATE runs SET operation = operation || $1 WHERE id = $2");
        self.write(vec![update.bind(more.to_owned()).bind(self.id.clone())]).await
    }

    /// Gives the lock back and ends the run's entry in the history.
    pub async fn release(&self, outcome: &str) -> Result<()> {
        alive().remove(&self.id);
        let database = &self.store.database;
        let mut connection = database.pool().acquire().await.or_fail(WRITING)?;
        let now = database.now(&mut connection).await.or_fail(READING)?;
        end(&mut connection, &self.id, now, outcome).await?;
        drop(connection);
        database.checkpoint().await;
        Ok(())
    }

    /// A transaction during which nobody can take the lock. It renews the lease.
    pub(crate) async fn fenced(&self) -> Result<Transaction> {
        let database = &self.store.database;
        let mut transaction = database.write().await.or_fail(WRITING)?;
        let now = database.now(&mut transaction).await.or_fail(READING)?;
        let renewed = query("UPDATE runs SET expires = $1 WHERE id = $2 AND ended IS NULL")
            .bind(now + self.length())
            .bind(&self.id)
            .execute(&mut *transaction)
            .await
            .or_fail(WRITING)?;
        if renewed.rows_affected() == 0 {
            let message = format!("this run has lost the lock on the cluster `{}`", self.cluster);
            return Err(Failure::locked(message).help("`engine state history` shows who took it"));
        }
        Ok(transaction)
    }

    async fn renew(&self) -> Result<()> {
        self.fenced().await?.commit().await.or_fail(WRITING)
    }

    /// After this, the lock is safe for at least half a lease. It seldom needs a write.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let database = &self.store.database;
        let remaining = async {
            let mut connection = database.pool().acquire().await?;
            let expires = query_scalar("SELECT expires FROM runs WHERE id = $1 AND ended IS NULL");
            let expires: Option<i64> =
                expires.bind(&self.id).fetch_optional(&mut *connection).await?;
            Ok(expires.unwrap_or_default() - database.now(&mut connection).await?)
        };
        if remaining.await.or_fail(READING)? > self.length() / 2 {
            return Ok(());
        }
        self.renew().await
    }

    fn length(&self) -> i64 {
        self.store.lease.as_millis() as i64
    }
}

async fn end(on: &mut AnyConnection, id: &str, now: i64, outcome: &str) -> Result<()> {
    let end = query("UPDATE runs SET ended = $1, outcome = $2 WHERE id = $3 AND ended IS NULL");
    end.bind(now).bind(outcome).bind(id).execute(on).await.map(drop).or_fail(WRITING)
}

impl Drop for Lease {
    fn drop(&mut self) {
        alive().remove(&self.id);
    }
}
