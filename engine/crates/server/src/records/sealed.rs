//! A run's document and plan may hold secrets, so they are stored encrypted.

use poolwright_model::{Failure, Result};
use poolwright_runner::database::OrFail;
use poolwright_runner::{Sealer, Store};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as};

use super::Records;
use crate::error::Answer;

impl Records {
    /// Also encrypts the documents that the first release stored.
    pub(crate) async fn with_runs(self, store: &Store) -> Result<Self> {
        const DOING: &str = "encrypting the stored runs";
        let (sealer, pool) = (store.sealer().await?, self.database.pool());
        let clear =
            query_as::<_, (String, String)>("SELECT id, work FROM jobs WHERE work LIKE '{%'");
        for (id, work) in clear.fetch_all(pool).await.or_fail(DOING)? {
            self.database.expect_traces("jobs").await?;
            let sealed = sealer.seal(&["run", &id], &work)?;
            let update = query("UPDATE jobs SET work = $3 WHERE id = $1 AND work = $2");
            update.bind(id).bind(work).bind(sealed).execute(pool).await.or_fail(DOING)?;
        }
        self.database.erase_traces("jobs").await;
        Ok(Self { sealer: Some(sealer), ..self })
    }

    fn sealer(&self) -> Result<&Sealer> {
        self.sealer.as_ref().ok_or_else(|| Failure::state("only a server reads runs"))
    }

    pub(super) fn seal(&self, run: &str, value: &impl Serialize) -> Answer<String> {
        Ok(self.sealer()?.seal(&["run", run], &serde_json::to_string(value)?)?)
    }

    pub(super) fn unseal<T: DeserializeOwned>(&self, run: &str, text: &str) -> Answer<T> {
        Ok(serde_json::from_slice(self.sealer()?.open(&["run", run], text)?.expose_secret())?)
    }
}
