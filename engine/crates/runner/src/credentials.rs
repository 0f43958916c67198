//! The files with which a user talks to a cluster. Reading them takes no lock and no plugin.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use poolwright_executor::{Look, SecretStore, render_output};
use poolwright_model::object::{FIELD_MANAGER, Object};
use poolwright_model::observation::Expiry;
use poolwright_model::provider::Sighting;
use poolwright_model::state::{ClusterRecord, SecretKey, State};
use poolwright_model::wit::KUBECONFIG;
use poolwright_model::{Failure, Result, Secret};
use poolwright_remote::{Credentials, reduce_kubeconfig};
use poolwright_secrets::{Certificate, certificates_in, signing_request};
use poolwright_state::Store;
use serde_json::json;

use crate::Runner;
use crate::look::control_planes;

/// The API server refuses a request for less.
const SHORTEST_TTL: Duration = Duration::from_secs(600);
/// The controller manager signs for no longer, unless it is told to.
const LONGEST_TTL: Duration = Duration::from_secs(365 * 86_400);

const USER: &str = "poolwright:admin";
/// No request may name `system:masters`, and only kubeadm binds another group to `cluster-admin`.
const GROUP: &str = "poolwright:admins";

/// The kubeconfig, or one of the flavour's outputs, such as `talosconfig`.
pub async fn credentials(store: &Store, state: &State, name: &str) -> Result<Secret> {
    let record = &state.cluster;
    let store = ReadOnly { store, record };
    if name == KUBECONFIG {
        let kubeconfig = store.secret(&SecretKey::cluster(name)).await?;
        let kubeconfig =
            kubeconfig.filter(|_| record.credentials_for.is_some()).ok_or_else(|| {
                Failure::not_found(format!("`{}` has no kubeconfig yet", record.owner.cluster))
                    .help("finish building it with `engine run`, without --skip-bootstrap")
            })?;
        let server = state.reachable_endpoint().to_string();
        return reduce_kubeconfig(&kubeconfig, &record.owner.cluster, &server);
    }
    let output = record.blueprint.outputs.iter().find(|output| output.name == name);
    let missing = || Failure::not_found(format!("the flavour `{}` has no {name}", record.flavour));
    render_output(&store, state, &output.ok_or_else(missing)?.content).await
}

/// None if its client certificate cannot be read.
pub fn kubeconfig_expiry(kubeconfig: &Secret) -> Option<Expiry> {
    Certificate::first_expiry(&certificates_of(kubeconfig), Timestamp::now())
}

fn certificates_of(kubeconfig: &Secret) -> Vec<Certificate> {
    let Ok(credentials) = Credentials::extract(kubeconfig) else { return Vec::new() };
    let read = |pem: &[u8]| certificates_in(pem).unwrap_or_default();
    let mut all = read(&credentials.certificate);
    all.extend(read(&credentials.authority).into_iter().filter(|found| found.is_authority));
    all
}

pub fn check_ttl(ttl: Duration) -> Result<()> {
    if ttl < SHORTEST_TTL {
        return Err(Failure::invalid("Kubernetes signs for no less than 10 minutes"));
    }
    if ttl > LONGEST_TTL {
        return Err(Failure::invalid("a short-lived kubeconfig lasts at most 365 days"));
    }
    Ok(())
}

impl Runner {
    /// An admin kubeconfig with a key of its own, which is stored nowhere. The cluster signs it,
    /// and may choose another lifetime than `ttl`.
    pub async fn short_lived_kubeconfig(&self, cluster: &str, ttl: Duration) -> Result<Secret> {
        check_ttl(ttl)?;
        let state = self.state(cluster).await?;
        let stored = Credentials::extract(&credentials(&self.store, &state, KUBECONFIG).await?)?;
        let secrets = ReadOnly { store: &self.store, record: &state.cluster };
        let unasked = control_planes(&state, |_| Sighting::Unknown { reason: String::new() });
        let look = Look::new(&state, unasked, &*self.site.fleet, &secrets);
        let (_, api) = look.nodes().await.map_err(|failure| Failure {
            help: failure.help.clone().or(Some("`engine doctor` says what is wrong".to_owned())),
            ..failure.during("the cluster must sign it")
        })?;

        const RBAC: &str = "rbac.authorization.k8s.io";
        let binding = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": { "name": GROUP },
            "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin" },
            "subjects": [{ "apiGroup": RBAC, "kind": "Group", "name": GROUP }],
        });
        api.apply(&[Object::new(binding, None)?], FIELD_MANAGER).await?;
        let (request, key) = signing_request(USER, GROUP)?;
        let certificate = api.sign(&request, ttl).await?.into_bytes();
        let issued = Credentials { certificate, key, ..stored };
        Ok(issued.kubeconfig(cluster, &state.reachable_endpoint().to_string()))
    }
}

pub(crate) struct ReadOnly<'a> {
    pub store: &'a Store,
    pub record: &'a ClusterRecord,
}

impl ReadOnly<'_> {
    /// The client's and the authorities', as far as they can be read.
    pub async fn kubeconfig_certificates(&self) -> Vec<Certificate> {
        let kubeconfig = self.secret(&SecretKey::cluster(KUBECONFIG)).await.ok().flatten();
        kubeconfig.as_ref().map(certificates_of).unwrap_or_default()
    }
}

#[async_trait]
impl SecretStore for ReadOnly<'_> {
    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>> {
        let ClusterRecord { owner, endpoint, .. } = self.record;
        match self.store.secret(&owner.tenant, &owner.cluster, key).await? {
            // An earlier release could store it as a machine sent it.
            Some(stored) if *key == SecretKey::cluster(KUBECONFIG) => {
                reduce_kubeconfig(&stored, &owner.cluster, &endpoint.to_string()).map(Some)
            }
            stored => Ok(stored),
        }
    }

    async fn save_secrets(&self, _: &[(SecretKey, Secret)]) -> Result<()> {
        Err(Failure::state("the cluster's secrets are not in the state")
            .help("build it with `engine run`, or restore a backup with `engine state import`"))
    }
}
