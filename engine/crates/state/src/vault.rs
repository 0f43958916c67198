//! Data keys, and the secrets that they seal.

use std::sync::Arc;

use poolwright_model::failure::Doing;
use poolwright_model::state::SecretKey;
use poolwright_model::{Failure, Result, Secret};
use poolwright_secrets::{DataKey, KeySource};
use secrecy::ExposeSecret;
use sqlx::{query, query_as, query_scalar};

use crate::database::{OrFail, READING, WRITING};
use crate::store::Store;

/// No tenant has this name. Its data keys are wrapped and rotated as a cluster's are.
pub(crate) const NO_TENANT: &str = "";

impl Store {
    pub async fn secret(
        &self,
        tenant: &str,
        cluster: &str,
        key: &SecretKey,
    ) -> Result<Option<Secret>> {
        let Some(sealed) = self.sealed(tenant, cluster, key).await? else { return Ok(None) };
        let lost = || Failure::state(format!("the state has lost the data key of `{cluster}`"));
        open(&*self.data_key(tenant, cluster).await?.ok_or_else(lost)?, key, &sealed).map(Some)
    }

    /// Wraps every data key with `new` instead, and says how many clusters have one. No engine may be
    /// running, since it would go on wrapping with the old key.
    pub async fn rotate_key(&self, new: &KeySource) -> Result<usize> {
        let mut transaction = self.database.write().await.or_fail(WRITING)?;
        let keys = query_as("SELECT tenant, cluster, wrapped FROM data_keys");
        let keys: Vec<(String, String, Vec<u8>)> =
            keys.fetch_all(&mut *transaction).await.or_fail(READING)?;
        new.create_if_missing()?;
        for (tenant, cluster, wrapped) in &keys {
            let key = match self.unwrap_key(tenant, cluster, wrapped.clone()).await {
                // The server's runs have gone on without it.
                Err(_) if tenant == NO_TENANT => continue,
                key => key?,
            };
            query("UPDATE data_keys SET wrapped = $3 WHERE tenant = $1 AND cluster = $2")
                .bind(tenant)
                .bind(cluster)
                .bind(key.wrap(new, &key_context(tenant, cluster))?)
                .execute(&mut *transaction)
                .await
                .or_fail(WRITING)?;
        }
        transaction.commit().await.or_fail(WRITING)?;
        Ok(keys.iter().filter(|(tenant, ..)| tenant != NO_TENANT).count())
    }

    pub(crate) async fn sealed(
        &self,
        tenant: &str,
        cluster: &str,
        key: &SecretKey,
    ) -> Result<Option<Vec<u8>>> {
        query_scalar(
            "SELECT sealed FROM secrets \
             WHERE tenant = $1 AND cluster = $2 AND machine = $3 AND name = $4",
        )
        .bind(tenant)
        .bind(cluster)
        .bind(machine(key))
        .bind(&key.name)
        .fetch_optional(self.database.pool())
        .await
        .or_fail(READING)
    }

    pub(crate) async fn data_key(
        &self,
        tenant: &str,
        cluster: &str,
    ) -> Result<Option<Arc<DataKey>>> {
        self.try_data_key(tenant, cluster).await?.transpose()
    }

    /// The inner failure says why this store's key does not open it.
    pub(crate) async fn try_data_key(
        &self,
        tenant: &str,
        cluster: &str,
    ) -> Result<Option<Result<Arc<DataKey>>>> {
        let wrapped =
            query_scalar("SELECT wrapped FROM data_keys WHERE tenant = $1 AND cluster = $2");
        let wrapped = wrapped.bind(tenant).bind(cluster).fetch_optional(self.database.pool());
        let wrapped: Option<Vec<u8>> = wrapped.await.or_fail(READING)?;
        let Some(wrapped) = wrapped else { return Ok(None) };
        Ok(Some(self.unwrap_once(tenant, cluster, wrapped).await))
    }

    async fn unwrap_once(
        &self,
        tenant: &str,
        cluster: &str,
        wrapped: Vec<u8>,
    ) -> Result<Arc<DataKey>> {
        if let KeySource::File(_) = self.key {
            // It costs little, and a key file that has gone must be noticed.
            return Ok(Arc::new(self.unwrap_key(tenant, cluster, wrapped).await?));
        }
        let (mut unwrapped, owner) = (self.unwrapped.lock().await, (tenant.into(), cluster.into()));
        if let Some((_, key)) = unwrapped.get(&owner).filter(|(known, _)| *known == wrapped) {
            return Ok(Arc::clone(key));
        }
        let key = Arc::new(self.unwrap_key(tenant, cluster, wrapped.clone()).await?);
        unwrapped.insert(owner, (wrapped, Arc::clone(&key)));
        Ok(key)
    }

    async fn unwrap_key(&self, tenant: &str, cluster: &str, wrapped: Vec<u8>) -> Result<DataKey> {
        let doing = format!("unlocking the secrets of `{cluster}`");
        let (source, tenant, cluster) = (self.key.clone(), tenant.to_owned(), cluster.to_owned());
        let work =
            move || DataKey::from_wrapped(&source, &key_context(&tenant, &cluster), &wrapped);
        slowly(work).await.map_err(|failure| failure.during(doing))
    }

    /// A new key, and its wrapped form.
    pub(crate) async fn new_data_key(
        &self,
        tenant: &str,
        cluster: &str,
    ) -> Result<(DataKey, Vec<u8>)> {
        let (source, tenant, cluster) = (self.key.clone(), tenant.to_owned(), cluster.to_owned());
        slowly(move || {
            let key = DataKey::generate();
            let wrapped = key.wrap(&source, &key_context(&tenant, &cluster))?;
            Ok((key, wrapped))
        })
        .await
    }

    pub(crate) async fn prepare_key_file(&self) -> Result<()> {
        self.check_key_file().await?;
        self.key.create_if_missing()
    }

    /// A new key file must not take the place of a lost one.
    async fn check_key_file(&self) -> Result<()> {
        let KeySource::File(path) = &self.key else { return Ok(()) };
        let sealed = query_scalar::<_, i64>("SELECT count(*) FROM data_keys WHERE tenant <> ''");
        if sealed.fetch_one(self.database.pool()).await.or_fail(READING)? == 0 || path.exists() {
            return Ok(());
        }
        let message = format!(
            "the key file {} is missing, and this state holds secrets of other clusters",
            path.display()
        );
        Err(Failure::state(message).help("put the key file back, or keep the state elsewhere"))
    }
}

/// Deriving a key from a passphrase would hold up other tasks.
pub(crate) async fn slowly<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.doing("using the key")?
}

fn key_context<'a>(tenant: &'a str, cluster: &'a str) -> [&'a str; 3] {
    ["data key", tenant, cluster]
}

pub(crate) fn machine(key: &SecretKey) -> &str {
    key.machine.as_deref().unwrap_or_default()
}

pub(crate) fn seal(data_key: &DataKey, key: &SecretKey, value: &Secret) -> Result<Vec<u8>> {
    data_key.seal(&["secret", machine(key), &key.name], value.expose_secret())
}

pub(crate) fn open(data_key: &DataKey, key: &SecretKey, sealed: &[u8]) -> Result<Secret> {
    let opened = data_key.open(&["secret", machine(key), &key.name], sealed);
    opened.map_err(|failure| failure.during(format!("reading the secret `{}`", key.name)))
}

#[cfg(test)]
mod tests {
    use poolwright_model::state::Journal;

    use super::*;
    use crate::Location;

    #[tokio::test]
    async fn a_passphrase_is_stretched_once_for_a_data_key_and_again_for_its_successor() {
        let source = KeySource::Passphrase("correct horse".into());
        let store = Store::open(&Location::Memory, source).await.unwrap();
        let lease = store.lock("team", "demo", "run").await.unwrap();
        let name = SecretKey::cluster("token");
        for value in [b"first", b"later"] {
            lease.save_secrets(&[(name.clone(), value.to_vec().into())]).await.unwrap();
            let key = store.data_key("team", "demo").await.unwrap().unwrap();
            let read = store.secret("team", "demo", &name).await.unwrap().unwrap();
            assert_eq!(read.expose_secret(), value);
            let again = store.clone().data_key("team", "demo").await.unwrap().unwrap();
            assert!(Arc::ptr_eq(&key, &again));
            lease.forget_cluster().await.unwrap();
        }
    }
}
