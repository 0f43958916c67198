//! What the executor needs from running machines and from the Kubernetes API.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use uuid::Uuid;

use crate::cluster::Ssh;
use crate::helm::Helm;
use crate::machine::Machine;
use crate::object::{Object, ObjectId};
use crate::provider::Report;
use crate::snapshot::{SnapshotSink, SnapshotSource};
use crate::state::{MachineRecord, NodeMetadata};
use crate::wit::bootstrap::Datastore;
use crate::wit::steps::{Moment, TalosEdit};
use crate::{Failure, Result, Secret};

/// Connections to machines. Each call tries once: a machine that cannot be reached gives a
/// transient failure, and the caller decides how long to wait. Dropping a call is always safe.
#[async_trait]
pub trait Fleet: Send + Sync {
    /// A new SSH private key, in OpenSSH's format.
    fn generate_ssh_key(&self) -> Result<Secret>;
    /// The `authorized_keys` line for that key.
    fn public_ssh_key(&self, private: &Secret) -> Result<String>;
    /// Logs in and returns the host key. If `login` has none, any is accepted.
    async fn host_key(&self, target: &Target, login: &SshLogin) -> Result<String>;
    /// Does `call` as root. It refuses a `login` without a host key.
    async fn shell(
        &self,
        target: &Target,
        login: &SshLogin,
        purpose: &Purpose,
        call: ShellCall,
    ) -> Result<Reply>;
    /// Returns what the call prints or captures.
    async fn talos(
        &self,
        target: &Target,
        login: &TalosLogin,
        purpose: &Purpose,
        call: TalosCall,
    ) -> Result<Secret>;
    /// Keeps only the inline certificates and key of a kubeconfig that came from a machine, and
    /// points it at `server`, which is `HOST:PORT`.
    fn clean_kubeconfig(&self, captured: &Secret, cluster: &str, server: &str) -> Result<Secret>;
    /// A client that uses whichever of `servers` answers.
    async fn kubernetes(
        &self,
        kubeconfig: &Secret,
        servers: &[(String, u16)],
    ) -> Result<Arc<dyn Kubernetes>>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub machine: String,
    pub instance: Uuid,
    pub address: IpAddr,
}

impl MachineRecord {
    pub fn target(&self) -> Result<Target> {
        let Machine { name, instance, .. } = &self.machine;
        let unknown = || Failure::not_found(format!("the address of {name} is not known yet"));
        let address = self.access_address().ok_or_else(unknown)?;
        Ok(Target { machine: name.clone(), instance: *instance, address })
    }

    pub fn ssh_login(&self, ssh: &Ssh, key: SshKey) -> SshLogin {
        let host_key = self.host_key.clone();
        SshLogin { user: ssh.user.clone(), port: ssh.port, key, host_key }
    }
}

impl Target {
    /// The refusal of a machine that offers another host key than the recorded one.
    pub fn changed_host_key(&self) -> Failure {
        let Self { machine, address, .. } = self;
        let failure =
            Failure::untrusted(format!("the host key of {machine} at {address} has changed"));
        Failure { permanent: true, ..failure }.help(format!(
            "cloud-init makes new keys when its data changes, as after a DNS edit on the host or a \
             migration; or another machine has taken the address. Nothing was sent to it. \
             `engine trust {machine}` shows the new key and asks whether to trust it"
        ))
    }
}

#[derive(Debug, Clone)]
pub struct SshLogin {
    pub user: String,
    pub port: u16,
    pub key: SshKey,
    /// In OpenSSH's one-line format.
    pub host_key: Option<String>,
}

#[derive(Debug, Clone)]
pub enum SshKey {
    Private(Arc<Secret>),
    /// Whichever of the SSH agent's the machine accepts.
    Agent,
}

/// In PEM. The key may have Talos's own label.
#[derive(Debug)]
pub struct TalosLogin {
    pub ca: Secret,
    pub certificate: Secret,
    pub key: Secret,
}

/// How the user gets into machines that do not know the engine yet. It is never stored.
#[derive(Debug)]
pub struct UsersLogin {
    pub ssh: SshKey,
    pub talos: Option<TalosLogin>,
}

/// Why a call is made. Receipts record it, and simulated guests act on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Purpose {
    pub cluster: Uuid,
    /// The machine that the unit is for, which need not be the one that is called.
    pub subject: String,
    pub control_plane: bool,
    pub moment: Moment,
    pub datastore: Datastore,
    /// The version that the kubelet should report afterwards.
    pub kubernetes_version: String,
    pub title: String,
    /// No further step of its unit follows.
    pub ends_unit: bool,
}

#[derive(Debug)]
pub enum ShellCall {
    /// Fails transiently until first boot has ended. The output is three lines: `ID` and `ID_LIKE`
    /// from os-release, the architecture as Debian names it, and the machine ID. If cloud-init
    /// ended in an error, a fourth has its words.
    AwaitBoot,
    /// Adds and removes lines of the login's `authorized_keys`, and leaves the others.
    AuthorizeKeys {
        add: Vec<String>,
        remove: Vec<String>,
    },
    /// Removes the key that it is called with from the login's `authorized_keys`.
    RevokeOwnKey,
    WriteFile {
        path: String,
        mode: u32,
        content: Secret,
    },
    /// Does nothing if the file there has the same bytes.
    Upload {
        from: PathBuf,
        path: String,
        mode: u32,
    },
    ReadFile {
        path: String,
    },
    Run(DetachedCommand),
    /// A command that only reads. It waits for no lock, and leaves nothing on the machine.
    Ask {
        argv: Vec<String>,
        stdin: Option<Secret>,
        deadline: Duration,
    },
    /// A command whose standard output, of any size, goes into `into` and stays nowhere else.
    SaveSnapshot {
        argv: Vec<String>,
        stdin: Option<Secret>,
        deadline: Duration,
        into: Arc<dyn SnapshotSink>,
    },
    /// Writes the file whole or not at all.
    SendSnapshot {
        from: Arc<dyn SnapshotSource>,
        path: String,
        mode: u32,
    },
    /// Waits for the command with this receipt name if it still runs, and says how it ended.
    Recall {
        receipt: String,
    },
}

/// A command that runs detached, under the machine's lock.
#[derive(Debug)]
pub struct DetachedCommand {
    /// Letters, digits and hyphens. An earlier receipt of this name is replaced.
    pub receipt: String,
    pub argv: Vec<String>,
    pub stdin: Option<Secret>,
    /// The machine itself ends the command after this long.
    pub deadline: Duration,
    /// Standard output is secret: it is returned whole and not left on the machine.
    pub capture: bool,
}

#[derive(Debug)]
pub struct Reply {
    pub ending: Ending,
    /// A file's bytes or standard output: all of it when captured, otherwise the last 64 KiB.
    pub stdout: Secret,
    /// The last 64 KiB.
    pub stderr: Secret,
}

impl Reply {
    pub fn success(stdout: impl Into<Vec<u8>>) -> Self {
        Self { ending: Ending::Exited(0), stdout: stdout.into().into(), stderr: Vec::new().into() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    /// It started and left no receipt, as after a power cut.
    Lost,
    NeverStarted,
}

/// A [`crate::wit::steps::TalosCall`] with its references resolved, or a question of the host's own.
#[derive(Debug)]
pub enum TalosCall {
    Version,
    ApplyConfiguration {
        content: Secret,
        allow_maintenance: bool,
        /// It takes effect at the next boot.
        staged: bool,
    },
    Bootstrap,
    Kubeconfig,
    ServiceHealth(String),
    EtcdMembers,
    EtcdLeave,
    EtcdRemoveMember(String),
    EtcdSnapshot(Arc<dyn SnapshotSink>),
    Reset,
    Upgrade {
        image: String,
        version: String,
    },
    ControlPlaneHealth,
    RestartService(String),
    WipeData,
    EtcdRecover(Arc<dyn SnapshotSource>),
    /// Prints the manifests that Talos has made, as YAML documents.
    Manifests,
    EditConfiguration(TalosEdit),
    /// Prints the configuration in force, with its secrets.
    Configuration,
    /// Prints a control plane's secrets, in the form of `talosctl gen secrets`.
    SecretsBundle,
    /// Prints the boot ID, and then the MAC of each link.
    Identity,
    /// Prints the machine's time, in seconds since 1970.
    Clock,
    /// Prints a line `SIZE AVAILABLE MOUNT-POINT`, in bytes, for each writable disk.
    Disks,
    /// Prints the last lines of this service's log.
    LogTail(String),
}

/// A call whose client certificate is not accepted fails as `Unauthorized`.
#[async_trait]
pub trait Kubernetes: Helm {
    async fn node(&self, name: &str) -> Result<Option<NodeStatus>>;
    /// All of them by name, in one request.
    async fn nodes(&self) -> Result<BTreeMap<String, NodeStatus>>;
    /// Sets what is `wanted` and drops what only `previous` has. Others' labels and taints stay.
    async fn update_node(
        &self,
        name: &str,
        previous: &NodeMetadata,
        wanted: &NodeMetadata,
    ) -> Result<()>;
    /// Sets `spec.providerID` if it is empty, since it can never change. Returns the Node's.
    async fn claim_provider_id(&self, name: &str, id: &str) -> Result<String>;
    /// Marks a cordon as the engine's. A missing Node is no error.
    async fn set_schedulable(&self, name: &str, schedulable: bool) -> Result<()>;
    /// Evicts the node's pods and waits until they are gone. At the deadline, the failure names
    /// each pod that is left and the budget that holds it.
    async fn drain(&self, name: &str, drain: Drain, report: &dyn Report) -> Result<()>;
    /// None if it, or its kind, does not exist.
    async fn read(&self, object: &ObjectId) -> Result<Option<Object>>;
    /// Server-side apply, in order, waiting for each CRD to be established.
    async fn apply(&self, objects: &[Object], manager: &str) -> Result<()>;
    /// What `apply` would make of it. Nothing is stored.
    async fn preview(&self, object: &Object, manager: &str) -> Result<Preview>;
    /// A JSON merge patch. A missing object is no error.
    async fn amend(&self, object: &ObjectId, patch: &Value) -> Result<()>;
    /// Why a workload has not rolled out yet, down to a pod. None if it has, or if it is no workload.
    async fn pending_rollout(&self, object: &ObjectId) -> Result<Option<String>>;
    /// Asks for deletion, and says whether the object is gone.
    async fn delete(&self, object: &ObjectId) -> Result<bool>;
    /// Each `GROUP/VERSION` that is served, and each `GROUP/VERSION/KIND`.
    async fn api_versions(&self) -> Result<Vec<String>>;
    /// Has the cluster issue a client certificate for a signing request, both in PEM. It may choose
    /// a shorter `lifetime`.
    async fn sign(&self, request: &str, lifetime: Duration) -> Result<String>;
}

pub enum Preview {
    Becomes(Value),
    /// The server's reason why the object cannot change in this way.
    Immutable(String),
    /// For any other reason, which an earlier object of the run may yet remove.
    Refused(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Drain {
    pub deadline: Duration,
    /// Deletes pods that their budget would not let go.
    pub ignore_budgets: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeStatus {
    pub ready: bool,
    /// The kubelet's own words when it is not ready.
    pub message: String,
    /// What it is short of, such as `DiskPressure`.
    pub pressures: Vec<String>,
    pub schedulable: bool,
    /// The cordon is the engine's own, which a state from before it does not know.
    pub cordoned_by_engine: bool,
    pub kubelet_version: String,
    /// The operating system, as it names itself.
    pub os_image: String,
    pub boot_id: String,
}
