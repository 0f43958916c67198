//! Reads the secrets that the user supplies, and notices which have changed.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use poolwright_model::cluster::SecretLocation;
use poolwright_model::state::{SecretKey, State};
use poolwright_model::{Problem, Result, Secret};
use poolwright_planner::Refusal;
use secrecy::ExposeSecret;
use tokio::io::AsyncReadExt;

use crate::Runner;
use crate::source::Loaded;

const LARGEST: u64 = 1 << 20;

/// The values that differ from the stored ones, and each secret's revision once they are stored.
pub async fn changed(
    runner: &Runner,
    loaded: &Loaded,
    state: Option<&State>,
) -> Result<(Vec<(SecretKey, Secret)>, BTreeMap<String, u32>)> {
    let mut revisions =
        state.map(|state| state.cluster.secret_revisions.clone()).unwrap_or_default();
    let mut changed = Vec::new();
    for (name, (key, value)) in loaded.cluster.secrets.keys().zip(read_all(loaded).await?) {
        let stored = runner.store.secret(&runner.tenant, &loaded.cluster.name, &key).await?;
        if stored.is_none_or(|stored| stored.expose_secret() != value.expose_secret()) {
            *revisions.entry(name.clone()).or_default() += 1;
            changed.push((key, value));
        }
    }
    Ok((changed, revisions))
}

/// In the document's order.
pub async fn read_all(loaded: &Loaded) -> Result<Vec<(SecretKey, Secret)>> {
    let (mut values, mut problems) = (Vec::new(), Vec::new());
    for (name, location) in &loaded.cluster.secrets {
        match read(location).await {
            Ok(value) => values.push((SecretKey::supplied(name), value)),
            Err(why) => problems.push(Problem::new(format!("/secrets/{name}"), why)),
        }
    }
    match problems.is_empty() {
        true => Ok(values),
        false => Err(loaded.explain(Refusal::Problems(problems))),
    }
}

async fn read(location: &SecretLocation) -> Result<Secret, String> {
    let bytes = match location {
        SecretLocation::Env(variable) => {
            std::env::var_os(variable).ok_or_else(|| format!("{variable} is not set"))?.into_vec()
        }
        SecretLocation::File(path) => {
            let mut bytes = Vec::new();
            let read = async {
                tokio::fs::File::open(path).await?.take(LARGEST + 1).read_to_end(&mut bytes).await
            };
            read.await.map_err(|error| format!("{} cannot be read: {error}", path.display()))?;
            bytes
        }
    };
    match bytes.len() as u64 {
        0 => Err("the secret is empty".to_owned()),
        1..=LARGEST => Ok(bytes.into()),
        _ => Err("the secret is larger than 1 MiB".to_owned()),
    }
}
