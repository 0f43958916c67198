//! Tenants, as the operator sets, suspends and removes them.

use poolwright_model::mark::LOCAL_TENANT;
use serde_json::{from_str, to_string};
use sqlx::{AnyConnection, query, query_as, query_scalar};

use super::Records;
use super::audit::last_removal;
use crate::error::{Answer, Error};
use crate::people::Actor;
use crate::tenant::Tenant;

async fn all(on: &mut AnyConnection) -> Answer<Vec<(String, Tenant)>> {
    let rows = query_as("SELECT tenant, definition FROM tenants ORDER BY tenant");
    let rows: Vec<(String, String)> = rows.fetch_all(on).await?;
    rows.into_iter().map(|(name, text)| Ok((name, from_str(&text)?))).collect()
}

async fn one(on: &mut AnyConnection, name: &str) -> Answer<Tenant> {
    let text = query_scalar("SELECT definition FROM tenants WHERE tenant = $1").bind(name);
    let text: Option<String> = text.fetch_optional(on).await?;
    Ok(from_str(&text.ok_or_else(|| Error::unknown("tenant"))?)?)
}

async fn save(on: &mut AnyConnection, name: &str, tenant: &Tenant) -> Answer<()> {
    query(
        "INSERT INTO tenants (tenant, definition, most_runs) VALUES ($1, $2, $3) \
         ON CONFLICT (tenant) DO UPDATE SET definition = $2, most_runs = $3",
    )
    .bind(name)
    .bind(to_string(tenant)?)
    .bind(i64::from(tenant.quotas.runs))
    .execute(on)
    .await?;
    Ok(())
}

async fn is_applying(on: &mut AnyConnection, name: &str) -> Answer<bool> {
    let runs = query_scalar::<_, i64>(
        "SELECT count(*) FROM jobs WHERE tenant = $1 AND phase IN ('approved', 'applying')",
    );
    Ok(runs.bind(name).fetch_one(on).await? > 0)
}

impl Records {
    /// Creates the tenant, or replaces what its file says.
    pub async fn put_tenant(&self, name: &str, mut tenant: Tenant) -> Answer<()> {
        if !poolwright_runner::is_dns_label(name) || name == LOCAL_TENANT {
            return Err(Error::invalid(format!(
                "a tenant's name is lower-case letters, digits and hyphens, and not `{LOCAL_TENANT}`"
            )));
        }
        let trespass = self.trespass(name, &tenant).await?;
        let mut transaction = self.database.write_alone("tenants").await?;
        let mut others = all(&mut transaction).await?;
        let old = others.extract_if(.., |(other, _)| other == name).next();
        for (other, theirs) in others {
            if let Some(key) = tenant.overlap(&theirs) {
                return Err(Error::conflict(format!(
                    "{key} overlaps a grant of the tenant `{other}`"
                )));
            }
        }
        trespass.map_or(Ok(()), Err)?;
        match old {
            Some((_, old)) => {
                // The run goes by the old grants, and has yet to record all that it takes.
                if old.grants.addresses != tenant.grants.addresses
                    && is_applying(&mut transaction, name).await?
                {
                    return Err(Error::conflict(format!(
                        "`{name}` is applying a run; change its addresses when that has ended"
                    )));
                }
                (tenant.suspended, tenant.namesake_removed) = (old.suspended, old.namesake_removed);
            }
            None => tenant.namesake_removed = last_removal(&mut transaction, name).await?,
        }
        save(&mut transaction, name, &tenant).await?;
        // A webhook's URL is often its own password.
        tenant.watch.webhook.iter_mut().for_each(|webhook| webhook.url.clear());
        Actor::operator(name).commit(transaction, "set-tenant", &to_string(&tenant)?).await
    }

    /// Machines keep their addresses when their tenant's grant is narrowed.
    async fn trespass(&self, name: &str, tenant: &Tenant) -> Answer<Option<Error>> {
        for (other, _) in self.tenants().await?.into_iter().filter(|(other, _)| other != name) {
            for theirs in self.store.others(&other, "").await?.states {
                if let Some(what) = tenant.trespass(&theirs) {
                    let cluster = &theirs.cluster.owner.cluster;
                    let message = format!(
                        "{what}, which the cluster `{cluster}` of the tenant `{other}` holds"
                    );
                    let help = "leave it out, until that cluster has moved or is destroyed";
                    return Ok(Some(Error::conflict(message).help(help)));
                }
            }
        }
        Ok(None)
    }

    /// Suspending stops its runs, but keeps the plans that wait for approval.
    pub async fn suspend(&self, name: &str, suspended: bool) -> Answer<()> {
        let mut transaction = self.database.write_alone("tenants").await?;
        let tenant = Tenant { suspended, ..one(&mut transaction, name).await? };
        save(&mut transaction, name, &tenant).await?;
        if suspended {
            query(
                "UPDATE jobs SET cancelled = 1, \
                 phase = CASE WHEN phase IN ('queued', 'approved') THEN 'cancelled' ELSE phase END \
                 WHERE tenant = $1 AND phase IN ('queued', 'planning', 'approved', 'applying')",
            )
            .bind(name)
            .execute(&mut *transaction)
            .await?;
        }
        let action = if suspended { "suspend-tenant" } else { "resume-tenant" };
        Actor::operator(name).commit(transaction, action, "").await
    }

    /// Removes a tenant that has no cluster, with all but its entries in the audit log.
    pub async fn remove_tenant(&self, name: &str) -> Answer<()> {
        self.tenant(name).await?;
        let mut transaction = self.for_tenant(name).await?;
        let clusters = query_scalar::<_, i64>("SELECT count(*) FROM clusters WHERE tenant = $1");
        if clusters.bind(name).fetch_one(&mut *transaction).await? > 0
            || is_applying(&mut transaction, name).await?
        {
            let error = Error::conflict(format!("`{name}` still has a cluster"));
            return Err(error.help("`engine tenant offboard` destroys its clusters too"));
        }
        query("DELETE FROM tenants WHERE tenant = $1")
            .bind(name)
            .execute(&mut *transaction)
            .await?;
        Actor::operator(name).commit(transaction, "remove-tenant", "").await
    }

    pub async fn clusters(&self, tenant: &str) -> Answer<Vec<String>> {
        Ok(self.store.clusters(tenant).await?)
    }

    pub async fn tenants(&self) -> Answer<Vec<(String, Tenant)>> {
        all(&mut *self.database.pool().acquire().await?).await
    }

    pub async fn tenant(&self, name: &str) -> Answer<Tenant> {
        one(&mut *self.database.pool().acquire().await?, name).await
    }
}
