//! What counts towards a tenant's quotas: its components, and its clusters' machines.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use poolwright_model::units::Size;
use poolwright_model::wit::facts::Quota;
use poolwright_model::wit::guarding::PlannedMachine;
use serde_json::Value;
use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::Records;
use crate::api::{Component, Usage};
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::people::{Actor, Role};
use crate::quota::{self, Demand, Reservation};
use crate::tenant::Quotas;

const MOST_COMPONENTS: i64 = 1000;

impl Records {
    pub(crate) async fn put_component(
        &self,
        caller: &Caller,
        digest: &str,
        bytes: Vec<u8>,
    ) -> Answer<()> {
        let (tenant, quota) = (&caller.actor.tenant, caller.tenant.quotas.uploads);
        let mut transaction = self.for_tenant(tenant).await?;
        let added = query("INSERT INTO components VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING")
            .bind(tenant)
            .bind(digest)
            .bind(bytes.len() as i64)
            .bind(bytes)
            .execute(&mut *transaction)
            .await?;
        if added.rows_affected() == 0 {
            return Ok(());
        }
        let used = query_as(
            "SELECT count(*), CAST(sum(size) AS BIGINT) FROM components WHERE tenant = $1",
        );
        let (count, size): (i64, i64) = used.bind(tenant).fetch_one(&mut *transaction).await?;
        if count > MOST_COMPONENTS || Size(size.cast_unsigned()) > quota {
            let message = format!(
                "the quota for uploads is {quota} in {MOST_COMPONENTS} components; delete some"
            );
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        }
        caller.actor.commit(transaction, "upload", digest).await
    }

    pub(crate) async fn component(&self, tenant: &str, digest: &str) -> Answer<Option<Vec<u8>>> {
        let bytes = query_scalar("SELECT bytes FROM components WHERE tenant = $1 AND digest = $2");
        Ok(bytes.bind(tenant).bind(digest).fetch_optional(self.database.pool()).await?)
    }

    pub(crate) async fn components(&self, tenant: &str) -> Answer<Vec<Component>> {
        let rows =
            query_as("SELECT digest, size FROM components WHERE tenant = $1 ORDER BY digest");
        let rows: Vec<(String, i64)> = rows.bind(tenant).fetch_all(self.database.pool()).await?;
        Ok(rows
            .into_iter()
            .map(|(digest, size)| Component { digest, size: size.cast_unsigned() })
            .collect())
    }

    /// A cluster or an open run that names the upload, in whatever way.
    async fn user_of(&self, tenant: &str, digest: &str) -> Answer<Option<String>> {
        for state in self.store.others(tenant, "").await?.states {
            let cluster = &state.cluster.owner.cluster;
            let applied = self.applied((tenant, cluster)).await?;
            if serde_json::to_string(&(&state.cluster.spec, applied))?.contains(digest) {
                return Ok(Some(format!("the cluster `{cluster}`")));
            }
        }
        let open = query_scalar(
            "SELECT id FROM jobs WHERE tenant = $1 AND phase NOT IN ('succeeded', 'failed', 'cancelled')",
        );
        let open: Vec<String> = open.bind(tenant).fetch_all(self.database.pool()).await?;
        for id in open {
            let work = query_scalar::<_, String>("SELECT work FROM jobs WHERE id = $1").bind(&id);
            let work = work.fetch_optional(self.database.pool()).await?;
            let work = work.and_then(|work| self.unseal::<Value>(&["run", &id], &work).ok());
            if work.is_some_and(|work| work.to_string().contains(digest)) {
                return Ok(Some(format!("the run {id}")));
            }
        }
        Ok(None)
    }

    pub(crate) async fn delete_component(&self, actor: &Actor, digest: &str) -> Answer<()> {
        if let Some(user) = self.user_of(&actor.tenant, digest).await? {
            let help = "apply a cluster file without it, and cancel the runs that name it";
            return Err(Error::conflict(format!("{user} uses this component")).help(help));
        }
        let mut transaction = self.database.write().await?;
        let delete = query("DELETE FROM components WHERE tenant = $1 AND digest = $2");
        let deleted = delete.bind(&actor.tenant).bind(digest).execute(&mut *transaction).await?;
        if deleted.rows_affected() == 0 {
            return Err(Error::unknown("component"));
        }
        actor.commit(transaction, "delete-component", digest).await
    }

    /// Fails if the planned `machines` would pass a quota now. It holds nothing.
    pub(crate) async fn check_quotas(
        &self,
        (tenant, cluster): (&str, &str),
        quotas: &Quotas,
        machines: &[PlannedMachine],
    ) -> Answer<()> {
        let mut connection = self.database.pool().acquire().await?;
        demand(&mut connection, (tenant, cluster), quotas, machines).await.map(drop)
    }

    /// Checks and takes the room in one transaction. Returns what to `settle` for on success.
    pub(crate) async fn reserve(
        &self,
        (tenant, cluster): (&str, &str),
        quotas: &Quotas,
        machines: &[PlannedMachine],
    ) -> Answer<Reservation> {
        let mut transaction = self.for_tenant(tenant).await?;
        let demand = demand(&mut transaction, (tenant, cluster), quotas, machines).await?;
        hold(&mut transaction, (tenant, cluster), &demand.during).await?;
        transaction.commit().await?;
        Ok(demand.after)
    }

    /// What the others leave to each cluster, and with None to a new one.
    pub(crate) async fn quota_left(
        &self,
        tenant: &str,
        quotas: &Quotas,
    ) -> Answer<BTreeMap<Option<String>, Quota>> {
        let held = reservations(&mut *self.database.pool().acquire().await?, tenant).await?;
        Ok(quota::left(quotas, &held))
    }

    pub async fn usage(&self, caller: &Caller) -> Answer<Usage> {
        let tenant = &caller.actor.tenant;
        let held = reservations(&mut *self.database.pool().acquire().await?, tenant).await?;
        let seen = held.iter().filter(|(cluster, _)| caller.has(Role::View, cluster));
        Ok(Usage {
            quotas: caller.tenant.quotas.clone(),
            total: quota::amounts(held.values()),
            clusters: seen.map(|(name, own)| (name.clone(), quota::amounts([own]))).collect(),
            uploads: self.components(tenant).await?.iter().map(|it| it.size).sum(),
        })
    }

    pub(crate) async fn settle(&self, owner: (&str, &str), machines: &Reservation) -> Answer<()> {
        hold(&mut *self.database.pool().acquire().await?, owner, machines).await
    }
}

/// By cluster.
async fn reservations(
    on: &mut AnyConnection,
    tenant: &str,
) -> Answer<BTreeMap<String, Reservation>> {
    let rows = query_as("SELECT cluster, machines FROM reservations WHERE tenant = $1");
    let rows: Vec<(String, String)> = rows.bind(tenant).fetch_all(on).await?;
    rows.into_iter().map(|(name, text)| Ok((name, serde_json::from_str(&text)?))).collect()
}

async fn demand(
    on: &mut AnyConnection,
    (tenant, cluster): (&str, &str),
    quotas: &Quotas,
    machines: &[PlannedMachine],
) -> Answer<Demand> {
    let mut others = reservations(on, tenant).await?;
    let held = others.remove(cluster).unwrap_or_default();
    let others = Vec::from_iter(others.into_values());
    let demand = Demand::new(&held, machines);
    demand.check(&held, &others, quotas).map_err(|why| Error(StatusCode::FORBIDDEN, why))?;
    Ok(demand)
}

async fn hold(
    on: &mut AnyConnection,
    (tenant, cluster): (&str, &str),
    machines: &Reservation,
) -> Answer<()> {
    let statement = if machines.is_empty() {
        query("DELETE FROM reservations WHERE tenant = $1 AND cluster = $2")
            .bind(tenant)
            .bind(cluster)
    } else {
        query(
            "INSERT INTO reservations VALUES ($1, $2, $3) \
             ON CONFLICT (tenant, cluster) DO UPDATE SET machines = $3",
        )
        .bind(tenant)
        .bind(cluster)
        .bind(serde_json::to_string(machines)?)
    };
    statement.execute(on).await?;
    Ok(())
}
