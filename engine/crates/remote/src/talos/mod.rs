//! The Talos API.

mod configuration;
mod connection;
pub mod messages;
mod readings;
mod recovery;
mod redact;
mod resources;
mod static_pods;
pub mod talosconfig;
mod tls;
mod upgrade;

use std::io::Read;
use std::time::Duration;

use flate2::read::GzDecoder;
use poolwright_model::failure::Doing;
use poolwright_model::fleet::{TalosCall, TalosLogin, Target};
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use self::configuration::etcd_settings;
use self::connection::{ConnectError, Connection, LARGEST_FILE, failure, is_answer};
use self::messages::{
    Acknowledgement, ApplyConfigurationRequest, ApplyConfigurationResponse, ApplyMode, EtcdMember,
    EtcdMemberListRequest, EtcdMemberListResponse, EtcdRemoveMemberRequest, ResetRequest,
    ServiceInfo, ServiceListResponse, ServiceRestartRequest, VersionResponse,
};
use self::readings::{Clock, Log};
use crate::Dialer;

pub const PORT: u16 = 50000;

const REBOOT_DEADLINE: Duration = Duration::from_secs(20 * 60);
const PROBE_DEADLINE: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_millis(400);
const RUNNING: &str = "Running";

/// Makes `call` once, and returns what it prints or captures.
pub async fn call(
    dialer: &Dialer,
    target: &Target,
    login: &TalosLogin,
    call: TalosCall,
) -> Result<Secret> {
    let node = Node { dialer, target, login };
    let nothing = |()| Vec::new();
    let output = match call {
        TalosCall::Version => version(&mut node.connect().await?).await?.into_bytes(),
        TalosCall::ApplyConfiguration { content, allow_maintenance, staged } => {
            nothing(node.configure(&content, allow_maintenance, staged).await?)
        }
        TalosCall::Bootstrap => {
            let reply = node.connect().await?.unary("Bootstrap", ()).await;
            nothing(done_now_or(Code::AlreadyExists, reply)?)
        }
        TalosCall::Kubeconfig => kubeconfig(&mut node.connect().await?).await?,
        TalosCall::ServiceHealth(name) => {
            nothing(check_health(&mut node.connect().await?, &name).await?)
        }
        TalosCall::EtcdMembers => voters(&members(&mut node.connect().await?).await?).into_bytes(),
        TalosCall::EtcdLeave => nothing(leave(&mut node.connect().await?).await?),
        TalosCall::EtcdRemoveMember(name) => {
            nothing(remove_member(&mut node.connect().await?, &name).await?)
        }
        TalosCall::EtcdSnapshot(sink) => {
            nothing(recovery::snapshot(&mut node.connect().await?, &*sink).await?)
        }
        TalosCall::EtcdRecover(source) => {
            nothing(recovery::recover(&mut node.connect().await?, &*source).await?)
        }
        TalosCall::WipeData => nothing(recovery::wipe(&node).await?),
        TalosCall::Reset => {
            let request = ResetRequest { graceful: false, reboot: false, partitions: Vec::new() };
            nothing(node.connect().await?.unary("Reset", request).await.map_err(failure)?)
        }
        TalosCall::Upgrade { image, version } => {
            nothing(upgrade::upgrade(&node, image, &version).await?)
        }
        TalosCall::Manifests => {
            resources::manifests(&mut node.connect().await?).await?.into_bytes()
        }
        TalosCall::ControlPlaneHealth => {
            nothing(static_pods::check(&mut node.connect().await?).await?)
        }
        TalosCall::RestartService(id) => nothing(node.restart(id).await?),
        TalosCall::EditConfiguration(edit) => {
            let present = resources::documents(&mut node.connect().await?).await?;
            let edited = configuration::edited(present.clone(), &edit);
            if edited != present {
                node.configure(&configuration::text(&edited).into(), false, false).await?;
            }
            Vec::new()
        }
        TalosCall::Configuration => {
            configuration::text(&resources::documents(&mut node.connect().await?).await?)
        }
        TalosCall::SecretsBundle => {
            let documents = resources::documents(&mut node.connect().await?).await?;
            configuration::secrets_bundle(&documents).to_string().into_bytes()
        }
        TalosCall::Identity => readings::identity(&mut node.connect().await?).await?.into_bytes(),
        TalosCall::Clock => {
            format!("{}\n", Clock::read(&mut node.connect().await?).await?.now).into_bytes()
        }
        TalosCall::Disks => readings::disks(&mut node.connect().await?).await?.into_bytes(),
        TalosCall::LogTail(service) => {
            Log::Service(&service).tail(&mut node.connect().await?).await?.into_bytes()
        }
    };
    Ok(output.into())
}

struct Node<'a> {
    dialer: &'a Dialer,
    target: &'a Target,
    login: &'a TalosLogin,
}

impl Node<'_> {
    async fn connect(&self) -> Result<Connection, ConnectError> {
        Connection::open(self.dialer, self.target, tls::mutual(self.login)?).await
    }

    async fn configure(
        &self,
        content: &Secret,
        allow_maintenance: bool,
        staged: bool,
    ) -> Result<()> {
        match self.connect().await {
            Ok(mut api) if staged => apply(&mut api, content, ApplyMode::Staged).await.map(drop),
            Ok(mut api) => {
                let boot = boot_id(&mut api).await?;
                let reboots = if mends_etcd(&mut api, content).await? {
                    apply(&mut api, content, ApplyMode::Staged).await?;
                    api.unary::<Acknowledgement>("Reboot", ()).await.map_err(failure)?;
                    true
                } else {
                    let reply = apply(&mut api, content, ApplyMode::Auto).await?;
                    reply.messages.iter().any(|applied| applied.mode() == ApplyMode::Reboot)
                };
                if reboots {
                    self.await_reboot(&boot).await?;
                }
                Ok(())
            }
            Err(ConnectError::Stranger) if allow_maintenance => {
                let mut api = self.connect_in_maintenance().await?;
                apply(&mut api, content, ApplyMode::Auto).await.map(drop)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// In TLS 1.3 a server that wants a client certificate says so only after we may have sent a
    /// request. So a harmless one goes first, and another cluster's node never sees our keys.
    async fn connect_in_maintenance(&self) -> Result<Connection> {
        let mut api = Connection::open(self.dialer, self.target, tls::maintenance()?).await?;
        match api.unary::<()>("Version", ()).await {
            Ok(()) => Ok(api),
            Err(status) if is_answer(&status) && status.code() == Code::Unimplemented => Ok(api),
            Err(status) => Err(Failure { transient: true, ..failure(status) }
                .during("the machine is neither in maintenance mode nor part of this cluster")
                .help("check that no other machine has this address")),
        }
    }

    /// None for a machine in maintenance mode, which has no data and runs no service.
    async fn connect_if_configured(&self) -> Result<Option<Connection>> {
        match self.connect().await {
            Err(ConnectError::Stranger) => self.connect_in_maintenance().await.map(|_| None),
            connected => Ok(Some(connected?)),
        }
    }

    async fn restart(&self, id: String) -> Result<()> {
        let Some(mut api) = self.connect_if_configured().await? else { return Ok(()) };
        let request = ServiceRestartRequest { id };
        api.unary::<Acknowledgement>("ServiceRestart", request).await.map(drop).map_err(failure)
    }

    /// Talos answers for a while before it goes down, so only a new boot ID shows that it is back.
    async fn await_reboot(&self, before: &[u8]) -> Result<Connection> {
        let probe = || async {
            let mut api = self.connect().await.ok()?;
            (boot_id(&mut api).await.ok()? != before).then_some(api)
        };
        let wait = async {
            loop {
                if let Ok(Some(api)) = timeout(PROBE_DEADLINE, probe()).await {
                    return api;
                }
                sleep(PROBE_INTERVAL).await;
            }
        };
        timeout(REBOOT_DEADLINE, wait).await.map_err(|_| {
            let minutes = REBOOT_DEADLINE.as_secs() / 60;
            Failure::timeout(format!("the machine did not finish rebooting in {minutes} minutes"))
        })
    }
}

async fn version(api: &mut Connection) -> Result<String> {
    let reply: VersionResponse = api.unary("Version", ()).await.map_err(failure)?;
    let version = reply.messages.into_iter().find_map(|message| message.version);
    version.map(|info| info.tag).ok_or_else(|| Failure::step("the Talos API reported no version"))
}

async fn boot_id(api: &mut Connection) -> Result<Vec<u8>> {
    api.read("/proc/sys/kernel/random/boot_id").await
}

/// Talos gives etcd new settings only at boot. So an etcd that is down would stay down, however
/// its settings are corrected.
async fn mends_etcd(api: &mut Connection, content: &Secret) -> Result<bool> {
    if service(api, "etcd").await?.is_none_or(|etcd| is_healthy(&etcd)) {
        return Ok(false);
    }
    let present = resources::configuration(api).await?.spec.yaml;
    Ok(etcd_settings(present.as_bytes()) != etcd_settings(content.expose_secret()))
}

async fn apply(
    api: &mut Connection,
    content: &Secret,
    mode: ApplyMode,
) -> Result<ApplyConfigurationResponse> {
    let content = content.expose_secret();
    let request = ApplyConfigurationRequest { data: content.into(), mode: mode.into() };
    api.unary("ApplyConfiguration", request).await.map_err(|status| {
        if !is_answer(&status) {
            return failure(status);
        }
        let reason = redact::rejection(status.message(), content);
        match status.code() {
            // Maintenance mode gives no code for a configuration that it cannot parse.
            Code::InvalidArgument | Code::Unknown => Failure::step(
                "Talos rejected the machine configuration",
            )
            .detail(printable(&reason))
            .help(
                "correct the flavour's settings or patches, or use a newer `image`, and run again",
            ),
            code => failure(Status::new(code, reason)),
        }
    })
}

async fn kubeconfig(api: &mut Connection) -> Result<Vec<u8>> {
    let packed = api.download("Kubeconfig", (), LARGEST_FILE).await.map_err(failure)?;
    let unpack = || -> std::io::Result<Vec<u8>> {
        let mut archive = tar::Archive::new(GzDecoder::new(&*packed).take(LARGEST_FILE as u64));
        let mut entry = archive.entries()?.next().ok_or(std::io::ErrorKind::UnexpectedEof)??;
        let mut file = Vec::new();
        entry.read_to_end(&mut file)?;
        Ok(file)
    };
    unpack().doing("unpacking the kubeconfig from Talos")
}

async fn service(api: &mut Connection, name: &str) -> Result<Option<ServiceInfo>> {
    let reply: ServiceListResponse = api.unary("ServiceList", ()).await.map_err(failure)?;
    Ok(reply.messages.into_iter().flat_map(|list| list.services).find(|info| info.id == name))
}

async fn check_health(api: &mut Connection, name: &str) -> Result<()> {
    resources::check_handover(api).await?;
    let Some(info) = service(api, name).await? else {
        return Err(Failure::transient(format!("the service {name} has not started")));
    };
    if is_healthy(&info) {
        return Ok(());
    }
    Err(Failure::transient(format!("the service {name} is not healthy ({})", condition(info))))
}

fn is_healthy(info: &ServiceInfo) -> bool {
    info.state == RUNNING && info.health.as_ref().is_some_and(|health| health.healthy)
}

/// A service's state and its last event.
fn condition(info: ServiceInfo) -> String {
    let last = info.events.and_then(|mut log| log.events.pop()).unwrap_or_default().message;
    printable(&format!("{}: {last}", info.state)).into_owned()
}

async fn members(api: &mut Connection) -> Result<Vec<EtcdMember>> {
    let request = EtcdMemberListRequest { query_local: true };
    let reply: EtcdMemberListResponse =
        api.unary("EtcdMemberList", request).await.map_err(failure)?;
    Ok(reply.messages.into_iter().flat_map(|list| list.members).collect())
}

/// A voter that has never started has no name, but counts towards quorum.
fn voters(members: &[EtcdMember]) -> String {
    let line = |member: &EtcdMember| match member.hostname.as_str() {
        "" => format!("{:016x}\n", member.id),
        name => format!("{name}\n"),
    };
    members.iter().filter(|member| !member.is_learner).map(line).collect()
}

/// Talos stops etcd when it leaves, and then fails a second request.
async fn leave(api: &mut Connection) -> Result<()> {
    if service(api, "etcd").await?.is_some_and(|etcd| etcd.state == RUNNING) {
        api.unary::<Acknowledgement>("EtcdLeaveCluster", ()).await.map_err(failure)?;
    }
    Ok(())
}

/// A machine that died while it joined has left a learner with no name, which would keep the
/// next one out. Control planes change one at a time, so such a learner is nobody else's.
async fn remove_member(api: &mut Connection, name: &str) -> Result<()> {
    for member in members(api).await? {
        if member.hostname == name || (member.is_learner && member.hostname.is_empty()) {
            let request = EtcdRemoveMemberRequest { member_id: member.id };
            done_now_or(Code::NotFound, api.unary("EtcdRemoveMemberByID", request).await)?;
        }
    }
    Ok(())
}

/// Takes the error `done_before` for success.
fn done_now_or(done_before: Code, reply: Result<Acknowledgement, Status>) -> Result<()> {
    match reply {
        Err(status) if status.code() != done_before => Err(failure(status)),
        _ => Ok(()),
    }
}
