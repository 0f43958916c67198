//! Reads the secrets that the user supplies, and notices which have changed.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_document::{Context, Document, Local};
use poolwright_model::attached::Attached;
use poolwright_model::cluster::SecretLocation;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::state::{SecretKey, State};
use poolwright_model::{Problem, Result, Secret};
use poolwright_planner::Refusal;
use secrecy::ExposeSecret;
use tokio::io::AsyncReadExt;

use crate::Runner;
use crate::caller::StoredSecret;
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
    for (name, (key, value)) in loaded.cluster.secrets.keys().zip(read_all(runner, loaded).await?) {
        let stored = runner.store.secret(&runner.tenant, &loaded.cluster.name, &key).await?;
        if stored.is_none_or(|stored| stored.expose_secret() != value.expose_secret()) {
            *revisions.entry(name.clone()).or_default() += 1;
            changed.push((key, value));
        }
    }
    Ok((changed, revisions))
}

/// In the document's order.
pub async fn read_all(runner: &Runner, loaded: &Loaded) -> Result<Vec<(SecretKey, Secret)>> {
    let (mut values, mut problems) = (Vec::new(), Vec::new());
    for (name, location) in &loaded.cluster.secrets {
        let value = match location {
            SecretLocation::Attached => attached(&loaded.origin.attached, name),
            SecretLocation::Stored(name) => stored(runner, &loaded.cluster.name, name),
            local => read(local).await,
        };
        match value {
            Ok(value) => values.push((SecretKey::supplied(name), value)),
            Err(why) => problems.push(Problem::new(format!("/secrets/{name}"), why)),
        }
    }
    match problems.is_empty() {
        true => Ok(values),
        false => Err(loaded.explain(Refusal::Problems(problems))),
    }
}

/// What a server must be sent with the operator's own `document`. The plugins and artefacts that
/// are returned beside it have yet to be uploaded, and entered under `uploads`.
pub async fn to_attach(
    document: &Document,
    base: &Path,
) -> Result<(Attached, BTreeMap<String, PathBuf>)> {
    let context = Context { base, trusted: true, grants: &Grants::default() };
    let Local { texts, binaries, secrets, unreadable: mut problems } =
        poolwright_document::cluster(document, &context).local;
    let mut attached = Attached { texts, ..Attached::default() };
    for (name, location) in secrets {
        match read(&location).await {
            Ok(value) => {
                attached.secrets.insert(name, BASE64_STANDARD.encode(value.expose_secret()));
            }
            Err(why) => problems.push(Problem::new(format!("/secrets/{name}"), why)),
        }
    }
    if problems.is_empty() {
        Ok((attached, binaries))
    } else {
        Err(document.explain(problems).into())
    }
}

fn attached(attached: &Attached, name: &str) -> Result<Secret, String> {
    let text = attached.secrets.get(name).ok_or("it was not sent with the cluster file")?;
    sized(BASE64_STANDARD.decode(text).map_err(|_| "what was sent for it is not Base64")?)
}

fn stored(runner: &Runner, cluster: &str, name: &str) -> Result<Secret, String> {
    if runner.tenant == LOCAL_TENANT {
        return Err("only a server has `stored` secrets; write `env` or `file`".to_owned());
    }
    let is_for_it = |it: &&StoredSecret| allows(&it.clusters, cluster);
    let found = runner.caller.secrets.get(name).filter(is_for_it).map(|it| it.value.clone());
    found.ok_or_else(|| format!("`{cluster}` has no stored secret `{name}`; see `engine secret`"))
}

async fn read(location: &SecretLocation) -> Result<Secret, String> {
    let bytes = match location {
        SecretLocation::Attached | SecretLocation::Stored(_) => Vec::new(),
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
    sized(bytes)
}

fn sized(bytes: Vec<u8>) -> Result<Secret, String> {
    match bytes.len() as u64 {
        0 => Err("the secret is empty".to_owned()),
        1..=LARGEST => Ok(bytes.into()),
        _ => Err("the secret is larger than 1 MiB".to_owned()),
    }
}
