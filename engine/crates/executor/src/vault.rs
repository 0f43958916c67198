//! Makes, keeps and fills in secrets, and knows which text must not be shown.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use poolwright_model::blueprint::declaration;
use poolwright_model::failure::Doing;
use poolwright_model::fleet::{Fleet, SshKey, TalosLogin, UsersLogin};
use poolwright_model::state::{ClusterRecord, Journal, SecretKey, State};
use poolwright_model::wit::bootstrap::{self, Access, Blueprint, Lifetime, SecretSource};
use poolwright_model::wit::steps::{Part, Source, Text};
use poolwright_model::{Failure, FailureKind, Result, Secret};
use poolwright_secrets::{Redactor, generate, transform};
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

use crate::lock;

/// Where secrets are stored: the part of a journal that rendering needs.
#[async_trait]
pub trait SecretStore: Send + Sync {
    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>>;
    async fn save_secrets(&self, secrets: &[(SecretKey, Secret)]) -> Result<()>;
}

#[async_trait]
impl SecretStore for &dyn Journal {
    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>> {
        Journal::secret(*self, key).await
    }

    async fn save_secrets(&self, secrets: &[(SecretKey, Secret)]) -> Result<()> {
        Journal::save_secrets(*self, secrets).await
    }
}

pub struct Vault<'a> {
    store: &'a dyn SecretStore,
    cache: Mutex<HashMap<SecretKey, Arc<Secret>>>,
    redactor: Redactor,
    talos_login: OnceCell<TalosLogin>,
}

/// The secrets of one attempt at a unit, and whose machine it is.
#[derive(Default)]
pub struct Attempt {
    machine: Option<String>,
    secrets: Mutex<HashMap<String, Arc<Secret>>>,
}

impl Attempt {
    pub fn on(machine: &str) -> Self {
        Self { machine: Some(machine.to_owned()), ..Self::default() }
    }

    fn key(&self, lifetime: Lifetime, name: &str) -> SecretKey {
        let machine = self.machine.clone().filter(|_| lifetime == Lifetime::Machine);
        SecretKey { machine, name: name.to_owned() }
    }
}

impl<'a> Vault<'a> {
    pub fn new(store: &'a dyn SecretStore) -> Self {
        Self {
            store,
            cache: Mutex::default(),
            redactor: Redactor::default(),
            talos_login: OnceCell::new(),
        }
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    /// Stores the `given` secrets and makes the cluster's missing ones. Returns the names
    /// that the cluster's record has yet to list.
    pub async fn stock(
        &self,
        record: &ClusterRecord,
        given: Vec<(SecretKey, Secret)>,
        fleet: &dyn Fleet,
    ) -> Result<Vec<String>> {
        self.store(given).await?;
        // Whatever is read is hidden from then on, so everything is read first.
        for name in record.spec.secrets.keys() {
            self.stored(&SecretKey::supplied(name)).await?;
        }
        for name in &record.secrets {
            self.required(&SecretKey::cluster(name)).await?;
        }

        let mut names = Vec::new();
        let ssh_key = SecretKey::ssh_key();
        if record.blueprint.access == Access::Ssh {
            if self.stored(&ssh_key).await?.is_none() {
                self.store(vec![(ssh_key.clone(), fleet.generate_ssh_key()?)]).await?;
            }
            names.push(ssh_key.name);
        }
        for secret in record.blueprint.secrets.iter().filter(|s| s.lifetime == Lifetime::Cluster) {
            let name = match secret.source {
                SecretSource::Captured => continue,
                SecretSource::Authority(_) | SecretSource::ClientCertificate(_) => {
                    format!("{}.key", secret.name)
                }
                _ => secret.name.clone(),
            };
            self.get(&record.blueprint, &name, &Attempt::default()).await?;
            if !matches!(secret.source, SecretSource::Supplied(_)) {
                names.push(name);
            }
        }
        names.retain(|name| !record.secrets.contains(name));
        Ok(names)
    }

    async fn stored(&self, key: &SecretKey) -> Result<Option<Arc<Secret>>> {
        if let Some(value) = lock(&self.cache).get(key) {
            return Ok(Some(value.clone()));
        }
        Ok(self.store.secret(key).await?.map(|value| self.keep(key.clone(), value)))
    }

    pub async fn required(&self, key: &SecretKey) -> Result<Arc<Secret>> {
        self.stored(key).await?.ok_or_else(|| {
            Failure::state(format!("the secret `{}` is not in the state", key.name))
                .help("it is never made anew; restore a backup with `engine state import`")
        })
    }

    /// The user's, or else the engine's own.
    pub async fn ssh_key(&self, login: Option<&UsersLogin>) -> Result<SshKey> {
        match login {
            Some(login) => Ok(login.ssh.clone()),
            None => self.required(&SecretKey::ssh_key()).await.map(SshKey::Private),
        }
    }

    /// Made by the first attempt that needs it, since one certificate serves every machine.
    pub async fn talos_login(
        &self,
        blueprint: &Blueprint,
        attempt: &Attempt,
    ) -> Result<&TalosLogin> {
        let Access::Talos(access) = &blueprint.access else {
            return Err(Failure::plugin("the flavour declares no access to the Talos API"));
        };
        let late = |_: &Source| Err(Failure::plugin("a login to Talos may refer only to secrets"));
        let make = || async {
            Ok(TalosLogin {
                ca: self.render(blueprint, &access.ca, attempt, &late).await?,
                certificate: self.render(blueprint, &access.certificate, attempt, &late).await?,
                key: self.render(blueprint, &access.key, attempt, &late).await?,
            })
        };
        self.talos_login.get_or_try_init(make).await
    }

    fn keep(&self, key: SecretKey, value: Secret) -> Arc<Secret> {
        self.redactor.add(&value);
        let value = Arc::new(value);
        // A machine's secrets go with its instance, so they are read afresh each time.
        if key.machine.is_none() {
            lock(&self.cache).insert(key, value.clone());
        }
        value
    }

    pub async fn store(&self, secrets: Vec<(SecretKey, Secret)>) -> Result<()> {
        if !secrets.is_empty() {
            self.store.save_secrets(&secrets).await?;
        }
        secrets.into_iter().for_each(|(key, value)| drop(self.keep(key, value)));
        Ok(())
    }

    /// Keeps values under their lifetime's rules. A supplied one is derived each time, so that it
    /// follows the user's.
    pub async fn put(
        &self,
        declared: Option<&bootstrap::Secret>,
        values: Vec<(String, Secret)>,
        attempt: &Attempt,
    ) -> Result<()> {
        match lifetime(declared) {
            Lifetime::Attempt => {
                values.iter().for_each(|(_, value)| self.redactor.add(value));
                lock(&attempt.secrets).extend(values.into_iter().map(|(n, v)| (n, Arc::new(v))));
                Ok(())
            }
            lifetime => {
                // A write makes saved plans stale, and each backup captures the same keys.
                let mut changed = Vec::new();
                for (name, value) in values {
                    let key = attempt.key(lifetime, &name);
                    let old = self.stored(&key).await?;
                    if old.is_none_or(|old| old.expose_secret() != value.expose_secret()) {
                        changed.push((key, value));
                    }
                }
                self.store(changed).await
            }
        }
    }

    async fn existing(
        &self,
        declared: Option<&bootstrap::Secret>,
        name: &str,
        attempt: &Attempt,
    ) -> Result<Option<Arc<Secret>>> {
        match lifetime(declared) {
            Lifetime::Attempt => Ok(lock(&attempt.secrets).get(name).cloned()),
            lifetime => self.stored(&attempt.key(lifetime, name)).await,
        }
    }

    /// The secret `name`, which is made now if it is of a kind that can be.
    pub async fn get(
        &self,
        blueprint: &Blueprint,
        name: &str,
        attempt: &Attempt,
    ) -> Result<Arc<Secret>> {
        let declared = declaration(blueprint, name);
        if let Some(value) = self.existing(declared, name, attempt).await? {
            return Ok(value);
        }
        if let Some(secret) = declared {
            let mut inputs = HashMap::new();
            match &secret.source {
                SecretSource::Supplied(supplied) => {
                    let value = self.required(&SecretKey::supplied(&supplied.name)).await?;
                    inputs.insert(supplied.name.clone(), value);
                }
                SecretSource::ClientCertificate(client) => {
                    for half in ["crt", "key"].map(|half| format!("{}.{half}", client.issuer)) {
                        inputs.insert(
                            half.clone(),
                            Box::pin(self.get(blueprint, &half, attempt)).await?,
                        );
                    }
                }
                _ => {}
            }
            let (own, source) = (secret.name.clone(), secret.source.clone());
            let lookup = move |name: &str| Some(inputs.get(name)?.expose_secret().to_vec().into());
            let made = tokio::task::spawn_blocking(move || generate(&own, &source, &lookup));
            self.put(declared, made.await.doing("making a secret")??, attempt).await?;
        }
        let value = self.existing(declared, name, attempt).await?;
        value
            .ok_or_else(|| Failure::plugin(format!("no step has captured the secret `{name}` yet")))
    }

    /// Fills in `text`. `late` gives the values that are not secrets.
    pub async fn render(
        &self,
        blueprint: &Blueprint,
        text: &Text,
        attempt: &Attempt,
        late: &(dyn Fn(&Source) -> Result<String> + Sync),
    ) -> Result<Secret> {
        let mut rendered = Vec::new();
        for part in &text.parts {
            match part {
                Part::Literal(literal) => rendered.extend(literal.as_bytes()),
                Part::Reference(reference) => {
                    let value = match &reference.source {
                        Source::Secret(name) => {
                            let secret = self.get(blueprint, name, attempt).await?;
                            let value =
                                transform(&secret, &reference.transforms).map_err(|failure| {
                                    failure
                                        .or_kind(FailureKind::Plugin)
                                        .during(format!("the secret `{name}`"))
                                })?;
                            self.redactor.add(&value);
                            value
                        }
                        other => {
                            transform(&late(other)?.into_bytes().into(), &reference.transforms)?
                        }
                    };
                    rendered.extend(value.expose_secret());
                }
            }
        }
        Ok(rendered.into())
    }
}

fn lifetime(declared: Option<&bootstrap::Secret>) -> Lifetime {
    match declared {
        Some(secret) if matches!(secret.source, SecretSource::Supplied(_)) => Lifetime::Attempt,
        Some(secret) => secret.lifetime,
        None => Lifetime::Cluster,
    }
}

/// Fills in one of a flavour's outputs.
pub async fn render_output(store: &dyn SecretStore, state: &State, text: &Text) -> Result<Secret> {
    let late = |source: &Source| {
        let record = match source {
            Source::PublicEndpoint => return Ok(state.reachable_endpoint().host),
            Source::Address(machine) => state.machines.get(machine),
            _ => state.machines.values().find(|record| record.machine.is_control_plane()),
        };
        let address = record.and_then(|record| record.access_address());
        address
            .map(|a| a.to_string())
            .ok_or_else(|| Failure::not_found("an address is not known yet"))
    };
    Vault::new(store).render(&state.cluster.blueprint, text, &Attempt::default(), &late).await
}
