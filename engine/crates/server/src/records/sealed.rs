//! Documents, and whatever may quote them, may hold secrets, so they are stored encrypted.

use poolwright_model::{Failure, Result};
use poolwright_runner::Sealer;
use poolwright_runner::database::OrFail;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, query, query_as};

use super::Records;
use crate::error::Answer;

impl Records {
    /// Also encrypts what the first release stored in clear.
    pub async fn with_key(self) -> Result<Self> {
        const DOING: &str = "encrypting the stored runs";
        let (sealer, pool) = (self.store.sealer().await?, self.database.pool());
        for (column, start) in [("work", "{"), ("failures", "[{")] {
            let clear = format!("SELECT id, {column} FROM jobs WHERE {column} LIKE '{start}%'");
            let clear = query_as::<_, (String, String)>(AssertSqlSafe(clear));
            for (id, text) in clear.fetch_all(pool).await.or_fail(DOING)? {
                self.database.expect_traces("jobs").await?;
                let sealed = sealer.seal(&["run", &id], &text)?;
                let update =
                    format!("UPDATE jobs SET {column} = $3 WHERE id = $1 AND {column} = $2");
                let update = query(AssertSqlSafe(update)).bind(id).bind(text).bind(sealed);
                update.execute(pool).await.or_fail(DOING)?;
            }
        }
        self.database.erase_traces("jobs").await;
        Ok(Self { sealer: Some(sealer), ..self })
    }

    fn sealer(&self) -> Result<&Sealer> {
        self.sealer.as_ref().ok_or_else(|| Failure::state("only a server reads runs"))
    }

    /// It opens only for the same `place`.
    pub(super) fn seal(&self, place: &[&str], value: &impl Serialize) -> Answer<String> {
        Ok(self.sealer()?.seal(place, &serde_json::to_string(value)?)?)
    }

    pub(super) fn unseal<T: DeserializeOwned>(&self, place: &[&str], text: &str) -> Answer<T> {
        Ok(serde_json::from_slice(self.sealer()?.open(place, text)?.expose_secret())?)
    }
}
