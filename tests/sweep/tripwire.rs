//! Stands between the engine and its journal and guests, to stop it at a chosen call.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::fleet::{
    Drain, Fleet, Kubernetes, NodeStatus, Preview, Purpose, Reply, ShellCall, SshLogin, TalosCall,
    TalosLogin, Target,
};
use poolwright_model::helm::{Helm, Release, ReleaseName, ReleaseStatus, Rendering};
use poolwright_model::object::{Object, ObjectId, ObjectSet};
use poolwright_model::provider::Report;
use poolwright_model::state::{ClusterRecord, Journal, MachineRecord, NodeMetadata, SecretKey};
use poolwright_model::wit::bootstrap::{KeyAlgorithm, SecretSource};
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

/// Where a change goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Journal,
    Site,
    /// Machines and the Kubernetes API.
    Guests,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    StopBefore,
    StopAfter,
    LoseReply,
}

/// What happens at the `nth` change on a channel, counting from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Point {
    pub channel: Channel,
    pub nth: usize,
    pub mishap: Mishap,
}

#[derive(Default)]
pub struct Tripwire {
    point: Option<Point>,
    counts: [AtomicUsize; 3],
    pub tripped: CancellationToken,
}

impl Tripwire {
    pub fn at(point: Option<Point>) -> Arc<Self> {
        Arc::new(Self { point, ..Self::default() })
    }

    pub fn count(&self, channel: Channel) -> usize {
        self.counts[channel as usize].load(Ordering::Relaxed)
    }

    async fn pass<T>(
        &self,
        channel: Channel,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if self.tripped.is_cancelled() {
            return self.stop().await;
        }
        let nth = self.counts[channel as usize].fetch_add(1, Ordering::Relaxed) + 1;
        let here = self.point.filter(|point| point.channel == channel && point.nth == nth);
        let Some(Point { mishap, .. }) = here else { return change.await };
        if mishap != Mishap::StopBefore {
            change.await.ok();
        }
        match mishap {
            Mishap::LoseReply => Err(Failure::transient("the reply was lost")),
            _ => self.stop().await,
        }
    }

    /// As after a kill, the caller never hears back.
    async fn stop<T>(&self) -> T {
        self.tripped.cancel();
        std::future::pending().await
    }
}

pub struct Wired<T: ?Sized>(pub Arc<T>, pub Arc<Tripwire>);

/// Making a key for each case would take most of the time.
fn shared_rsa_key() -> Secret {
    static KEY: LazyLock<Secret> = LazyLock::new(|| {
        let source = SecretSource::PrivateKey(KeyAlgorithm::Rsa2048);
        poolwright_secrets::generate("key", &source, &|_| None).unwrap().remove(0).1
    });
    KEY.expose_secret().to_vec().into()
}

#[async_trait]
impl<J: Journal> Journal for Wired<J> {
    async fn save_cluster(&self, record: &ClusterRecord) -> Result<()> {
        self.1.pass(Channel::Journal, self.0.save_cluster(record)).await
    }

    async fn save_machine(&self, record: &MachineRecord) -> Result<()> {
        self.1.pass(Channel::Journal, self.0.save_machine(record)).await
    }

    async fn forget_machine(&self, name: &str) -> Result<()> {
        self.1.pass(Channel::Journal, self.0.forget_machine(name)).await
    }

    async fn forget_cluster(&self) -> Result<()> {
        self.1.pass(Channel::Journal, self.0.forget_cluster()).await
    }

    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>> {
        if key.name == "service-account" && self.0.secret(key).await?.is_none() {
            self.save_secrets(&[(key.clone(), shared_rsa_key())]).await?;
        }
        self.0.secret(key).await
    }

    async fn save_secrets(&self, secrets: &[(SecretKey, Secret)]) -> Result<()> {
        for (_, kubeconfig) in secrets.iter().filter(|(key, _)| key.name == "kubeconfig") {
            let is_raw = String::from_utf8_lossy(kubeconfig.expose_secret()).contains("127.0.0.1");
            assert!(!is_raw, "a kubeconfig is being stored as its machine sent it");
        }
        self.1.pass(Channel::Journal, self.0.save_secrets(secrets)).await
    }

    async fn check_lock(&self) -> Result<()> {
        self.0.check_lock().await
    }
}

#[async_trait]
impl Fleet for Wired<dyn Fleet> {
    fn generate_ssh_key(&self) -> Result<Secret> {
        self.0.generate_ssh_key()
    }

    fn public_ssh_key(&self, private: &Secret) -> Result<String> {
        self.0.public_ssh_key(private)
    }

    async fn host_key(&self, target: &Target, login: &SshLogin) -> Result<String> {
        self.0.host_key(target, login).await
    }

    async fn shell(
        &self,
        target: &Target,
        login: &SshLogin,
        purpose: &Purpose,
        call: ShellCall,
    ) -> Result<Reply> {
        let reads = matches!(purpose.moment, Moment::Observe | Moment::Certificates)
            || matches!(
                call,
                ShellCall::AwaitBoot | ShellCall::ReadFile { .. } | ShellCall::Recall { .. }
            );
        let call = self.0.shell(target, login, purpose, call);
        if reads { call.await } else { self.1.pass(Channel::Guests, call).await }
    }

    async fn talos(
        &self,
        target: &Target,
        login: &TalosLogin,
        purpose: &Purpose,
        call: TalosCall,
    ) -> Result<Secret> {
        let reads = matches!(
            call,
            TalosCall::Version
                | TalosCall::ServiceHealth(_)
                | TalosCall::EtcdMembers
                | TalosCall::ControlPlaneHealth
        );
        let call = self.0.talos(target, login, purpose, call);
        if reads { call.await } else { self.1.pass(Channel::Guests, call).await }
    }

    fn clean_kubeconfig(&self, captured: &Secret, cluster: &str, server: &str) -> Result<Secret> {
        self.0.clean_kubeconfig(captured, cluster, server)
    }

    async fn kubernetes(
        &self,
        kubeconfig: &Secret,
        servers: &[(String, u16)],
    ) -> Result<Arc<dyn Kubernetes>> {
        Ok(Arc::new(Wired(self.0.kubernetes(kubeconfig, servers).await?, self.1.clone())))
    }
}

#[async_trait]
impl Helm for Wired<dyn Kubernetes> {
    async fn release(&self, name: &ReleaseName) -> Result<Option<ReleaseStatus>> {
        self.0.release(name).await
    }

    async fn render(&self, release: &Release, is_upgrade: bool) -> Result<Rendering> {
        self.0.render(release, is_upgrade).await
    }

    async fn install(&self, release: &Release, planned: &[Object]) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.install(release, planned)).await
    }

    async fn uninstall(&self, name: &ReleaseName, keep: &ObjectSet, limit: Duration) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.uninstall(name, keep, limit)).await
    }

    async fn disown(&self, name: &ReleaseName) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.disown(name)).await
    }
}

#[async_trait]
impl Kubernetes for Wired<dyn Kubernetes> {
    async fn node(&self, name: &str) -> Result<Option<NodeStatus>> {
        self.0.node(name).await
    }

    async fn nodes(&self) -> Result<BTreeMap<String, NodeStatus>> {
        self.0.nodes().await
    }

    async fn update_node(
        &self,
        name: &str,
        previous: &NodeMetadata,
        wanted: &NodeMetadata,
    ) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.update_node(name, previous, wanted)).await
    }

    async fn claim_provider_id(&self, name: &str, id: &str) -> Result<String> {
        self.1.pass(Channel::Guests, self.0.claim_provider_id(name, id)).await
    }

    async fn set_schedulable(&self, name: &str, schedulable: bool) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.set_schedulable(name, schedulable)).await
    }

    async fn drain(&self, name: &str, drain: Drain, report: &dyn Report) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.drain(name, drain, report)).await
    }

    async fn read(&self, object: &ObjectId) -> Result<Option<Object>> {
        self.0.read(object).await
    }

    async fn apply(&self, objects: &[Object], manager: &str) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.apply(objects, manager)).await
    }

    async fn preview(&self, object: &Object, manager: &str) -> Result<Preview> {
        self.0.preview(object, manager).await
    }

    async fn amend(&self, object: &ObjectId, patch: &Value) -> Result<()> {
        self.1.pass(Channel::Guests, self.0.amend(object, patch)).await
    }

    async fn pending_rollout(&self, object: &ObjectId) -> Result<Option<String>> {
        self.0.pending_rollout(object).await
    }

    async fn api_versions(&self) -> Result<Vec<String>> {
        self.0.api_versions().await
    }

    async fn sign(&self, request: &str, lifetime: Duration) -> Result<String> {
        self.0.sign(request, lifetime).await
    }

    async fn delete(&self, object: &ObjectId) -> Result<bool> {
        self.1.pass(Channel::Guests, self.0.delete(object)).await
    }
}
