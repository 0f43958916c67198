//! Encrypts what belongs to no cluster's record: the server's runs, and parts of saved plans.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::{Failure, Result, Secret};
use poolwright_secrets::DataKey;
use secrecy::ExposeSecret;
use sqlx::{query, query_scalar};

use crate::database::{OrFail, READING, WRITING};
use crate::store::Store;
use crate::vault::{NO_TENANT, slowly};

const PREFIX: &str = "sealed:";
const FILE: [&str; 1] = ["part of a file"];

/// Has at least one key.
#[derive(Clone)]
pub struct Sealer(Vec<Arc<DataKey>>);

impl Sealer {
    pub fn seal(&self, context: &[&str], text: &str) -> Result<String> {
        Ok(format!("{PREFIX}{}", BASE64_STANDARD.encode(self.0[0].seal(context, text.as_bytes())?)))
    }

    /// A text that is not sealed is returned as it is.
    pub fn open(&self, context: &[&str], text: &str) -> Result<Secret> {
        let Some(sealed) = text.strip_prefix(PREFIX) else {
            return Ok(text.as_bytes().to_vec().into());
        };
        let sealed = BASE64_STANDARD.decode(sealed).unwrap_or_default();
        let opened = self.0.iter().find_map(|key| key.open(context, &sealed).ok());
        opened.ok_or_else(|| {
            Failure::state("the run was stored under another key").help("make a new plan")
        })
    }
}

impl Store {
    /// With a new data key if this store's key opens none, so that a lost key costs only old runs.
    pub async fn sealer(&self) -> Result<Sealer> {
        for _ in 0..2 {
            let names =
                query_scalar::<_, String>("SELECT cluster FROM data_keys WHERE tenant = $1");
            let names =
                names.bind(NO_TENANT).fetch_all(self.database.pool()).await.or_fail(READING)?;
            let mut keys = Vec::new();
            for name in &names {
                keys.extend(self.try_data_key(NO_TENANT, name).await?.and_then(Result::ok));
            }
            if !keys.is_empty() {
                return Ok(Sealer(keys));
            }
            self.prepare_key_file().await?;
            // Of two servers that start at once, one wins, and the other reads its key.
            let name = format!("runs {}", names.len() + 1);
            let (_, wrapped) = self.new_data_key(NO_TENANT, &name).await?;
            let insert = query("INSERT INTO data_keys VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
            let insert = insert.bind(NO_TENANT).bind(name).bind(wrapped);
            insert.execute(self.database.pool()).await.or_fail(WRITING)?;
        }
        Err(Failure::state("another server with another key uses this state"))
    }

    /// Under this store's key itself, since a plan writes nothing to the state.
    pub async fn seal_for_file(&self, plain: Vec<u8>) -> Result<Vec<u8>> {
        self.prepare_key_file().await?;
        let (key, plain) = (self.key.clone(), Secret::from(plain));
        slowly(move || key.seal(&FILE, plain.expose_secret())).await
    }

    pub async fn open_from_file(&self, sealed: Vec<u8>) -> Result<Secret> {
        let key = self.key.clone();
        slowly(move || key.open(&FILE, &sealed)).await
    }
}
