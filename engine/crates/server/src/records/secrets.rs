//! Tenants' secrets. Only runs and webhooks read their values.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use poolwright_model::units::Size;
use poolwright_runner::{StoredSecret, is_dns_label};
use serde_json::{from_str, to_string};
use sqlx::{query, query_as, query_scalar};

use super::Records;
use crate::api::{NewSecret, SecretName};
use crate::error::{Answer, Error};
use crate::people::Actor;

const MOST_SECRETS: i64 = 200;
const LARGEST: Size = Size(256 << 10);

fn is_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Records {
    pub(crate) async fn put_secret(&self, actor: &Actor, name: &str, new: NewSecret) -> Answer<()> {
        let NewSecret { value, clusters } = new;
        let size = BASE64_STANDARD.decode(&value).map_or(0, |bytes| bytes.len() as u64);
        if !is_name(name) {
            return Err(Error::invalid("a secret's name is letters, digits, `-`, `_` and `.`"));
        } else if !(1..=LARGEST.0).contains(&size) {
            return Err(Error::invalid(format!("a secret is 1 byte to {LARGEST}, sent in Base64")));
        } else if clusters.iter().flatten().any(|name| !is_dns_label(name)) {
            return Err(Error::invalid(
                "a cluster's name is lower-case letters, digits and hyphens",
            ));
        }
        let (tenant, set_by) = (&actor.tenant, actor.person.clone());
        let detail =
            format!("{name} for {}", clusters.as_ref().map_or("all".into(), |it| it.join(", ")));
        let about = SecretName { name: name.to_owned(), clusters, set_by, set: Timestamp::now() };
        let mut transaction = self.for_tenant(tenant).await?;
        query(
            "INSERT INTO tenant_secrets VALUES ($1, $2, $3, $4) \
             ON CONFLICT (tenant, name) DO UPDATE SET about = $3, sealed = $4",
        )
        .bind(tenant)
        .bind(name)
        .bind(to_string(&about)?)
        .bind(self.seal(&["secret", tenant, name], &value)?)
        .execute(&mut *transaction)
        .await?;
        let count = query_scalar::<_, i64>("SELECT count(*) FROM tenant_secrets WHERE tenant = $1");
        if count.bind(tenant).fetch_one(&mut *transaction).await? > MOST_SECRETS {
            let message = format!("a tenant may have {MOST_SECRETS} secrets; delete some");
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        }
        actor.commit(transaction, "set-secret", &detail).await
    }

    pub(crate) async fn delete_secret(&self, actor: &Actor, name: &str) -> Answer<()> {
        let mut transaction = self.database.write().await?;
        let delete = query("DELETE FROM tenant_secrets WHERE tenant = $1 AND name = $2");
        let delete = delete.bind(&actor.tenant).bind(name);
        if !is_name(name) || delete.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Error::unknown("secret"));
        }
        actor.commit(transaction, "delete-secret", name).await
    }

    pub(crate) async fn secret_names(&self, tenant: &str) -> Answer<Vec<SecretName>> {
        let rows = query_scalar("SELECT about FROM tenant_secrets WHERE tenant = $1 ORDER BY name");
        let rows: Vec<String> = rows.bind(tenant).fetch_all(self.database.pool()).await?;
        rows.iter().map(|about| Ok(from_str(about)?)).collect()
    }

    /// One under a key that is lost counts as missing, so that it can be set again.
    pub(crate) async fn secrets(&self, tenant: &str) -> Answer<BTreeMap<String, StoredSecret>> {
        let rows = query_as("SELECT about, sealed FROM tenant_secrets WHERE tenant = $1");
        let rows: Vec<(String, String)> = rows.bind(tenant).fetch_all(self.database.pool()).await?;
        let open = |(about, sealed): &(String, String)| {
            let SecretName { name, clusters, set_by, set } = from_str(about).ok()?;
            let value: String = self.unseal(&["secret", tenant, &name], sealed).ok()?;
            let value = BASE64_STANDARD.decode(value).ok()?.into();
            Some((
                name,
                StoredSecret { value, clusters, version: format!("set by {set_by} at {set}") },
            ))
        };
        Ok(rows.iter().filter_map(open).collect())
    }
}
