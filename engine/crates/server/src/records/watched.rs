//! What the server keeps of each cluster between runs: its last document, and its last check.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{from_str, to_string};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

use super::Records;
use crate::api::{FindingKind, Health};
use crate::applied::Applied;
use crate::error::Answer;

/// A tenant and its cluster.
type Owner<'a> = (&'a str, &'a str);

/// What metrics are made of, which needs no key to read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Figures {
    pub checked: Timestamp,
    pub findings: Vec<FindingKind>,
    /// Of the first certificate to do so.
    pub expires: Option<Timestamp>,
    pub backed_up: Option<Timestamp>,
}

impl Records {
    async fn watched(
        &self,
        (tenant, cluster): Owner<'_>,
        column: &'static str,
    ) -> Answer<Option<String>> {
        let select = format!("SELECT {column} FROM watched WHERE tenant = $1 AND cluster = $2");
        let select = query_scalar(AssertSqlSafe(select)).bind(tenant).bind(cluster);
        Ok(select.fetch_optional(self.database.pool()).await?)
    }

    /// None also if it is under a key that is lost.
    pub(crate) async fn applied(&self, owner: Owner<'_>) -> Answer<Option<Applied>> {
        let text = self.watched(owner, "applied").await?;
        Ok(text.and_then(|text| self.unseal(&["applied", owner.0, owner.1], &text).ok()?))
    }

    pub(crate) async fn put_applied(
        &self,
        (tenant, cluster): Owner<'_>,
        applied: &Applied,
    ) -> Answer<()> {
        query(
            "INSERT INTO watched (tenant, cluster, applied) VALUES ($1, $2, $3) \
             ON CONFLICT (tenant, cluster) DO UPDATE SET applied = $3",
        )
        .bind(tenant)
        .bind(cluster)
        .bind(self.seal(&["applied", tenant, cluster], applied)?)
        .execute(self.database.pool())
        .await?;
        Ok(())
    }

    /// Has the cluster checked as soon as no run is changing it.
    pub(crate) async fn check_soon(&self, (tenant, cluster): Owner<'_>) -> Answer<()> {
        query(
            "INSERT INTO watched (tenant, cluster) VALUES ($1, $2) \
             ON CONFLICT (tenant, cluster) DO UPDATE SET due = 0",
        )
        .bind(tenant)
        .bind(cluster)
        .execute(self.database.pool())
        .await?;
        Ok(())
    }

    pub(crate) async fn stop_watching(&self, (tenant, cluster): Owner<'_>) -> Answer<()> {
        let delete = query("DELETE FROM watched WHERE tenant = $1 AND cluster = $2");
        delete.bind(tenant).bind(cluster).execute(self.database.pool()).await?;
        Ok(())
    }

    /// The cluster whose check is longest due. No other server takes it for the next `interval`.
    pub(crate) async fn claim_check(&self, interval: Duration) -> Answer<Option<(String, String)>> {
        let mut connection = self.database.pool().acquire().await?;
        let now = self.database.now(&mut connection).await?;
        let next = query_as(
            "SELECT tenant, cluster FROM watched w WHERE due <= $1 AND NOT EXISTS (SELECT 1 FROM jobs j \
             WHERE j.tenant = w.tenant AND j.cluster = w.cluster AND j.phase IN ('approved', 'applying')) \
             ORDER BY due LIMIT 1",
        );
        let next: Option<(String, String)> =
            next.bind(now).fetch_optional(&mut *connection).await?;
        let Some((tenant, cluster)) = next else { return Ok(None) };
        let taken =
            query("UPDATE watched SET due = $4 WHERE tenant = $1 AND cluster = $2 AND due <= $3")
                .bind(&tenant)
                .bind(&cluster)
                .bind(now)
                .bind(now + interval.as_millis() as i64)
                .execute(&mut *connection)
                .await?;
        Ok((taken.rows_affected() > 0).then_some((tenant, cluster)))
    }

    pub(crate) async fn health(&self, owner: Owner<'_>) -> Answer<Option<Health>> {
        let text = self.watched(owner, "health").await?;
        Ok(text.and_then(|text| self.unseal(&["health", owner.0, owner.1], &text).ok()?))
    }

    /// What the webhook last got, summed up. Empty if it has got nothing, or no findings.
    pub(crate) async fn told(&self, owner: Owner<'_>) -> Answer<String> {
        Ok(self.watched(owner, "told").await?.unwrap_or_default())
    }

    pub(crate) async fn put_health(
        &self,
        (tenant, cluster): Owner<'_>,
        health: &Health,
        figures: &Figures,
        told: &str,
    ) -> Answer<()> {
        query("UPDATE watched SET health = $3, figures = $4, told = $5 WHERE tenant = $1 AND cluster = $2")
            .bind(tenant)
            .bind(cluster)
            .bind(self.seal(&["health", tenant, cluster], health)?)
            .bind(to_string(figures)?)
            .bind(told)
            .execute(self.database.pool())
            .await?;
        Ok(())
    }

    /// By cluster, of those that have been checked, of one tenant or of all.
    pub async fn figures(&self, tenant: Option<&str>) -> Answer<Vec<(String, Figures)>> {
        let rows = query_as(
            "SELECT cluster, figures FROM watched WHERE $1 IN ('', tenant) AND figures <> 'null' \
             ORDER BY cluster",
        );
        let rows = rows.bind(tenant.unwrap_or_default()).fetch_all(self.database.pool());
        let rows: Vec<(String, String)> = rows.await?;
        rows.into_iter().map(|(cluster, text)| Ok((cluster, from_str(&text)?))).collect()
    }
}
