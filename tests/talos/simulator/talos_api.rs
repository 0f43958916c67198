//! `machine.MachineService`, and reading from `cosi.resource.State`.

use std::net::Ipv4Addr;

use flate2::write::GzEncoder;
use http::{Request, Response};
use hyper::body::Incoming;
use poolwright_remote::talos::messages::*;
use prost::Message;
use tonic::body::Body;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::pki::Authority;
use super::world::{Configuration, Etcd, Event, World};
use super::{Caller, Pause, readings};
use crate::fixture::minor;

pub type Reply<T> = Result<Vec<T>, Status>;

pub async fn answer(caller: Caller, request: Request<Incoming>) -> Response<Body> {
    let path = request.uri().path().to_owned();
    let method = path.strip_prefix("/machine.MachineService/").unwrap_or(&path);
    caller.shared.pause_at(method, Pause::Before).await;
    let call = Call { caller: &caller, method, request };
    let response = match method {
        "Version" => call.with(version).await,
        "ApplyConfiguration" => call.with(apply).await,
        "Read" => call.with(readings::file).await,
        "Containers" => call.with(readings::containers).await,
        "Logs" => call.with(readings::log).await,
        "Mounts" => call.with(readings::mounts).await,
        "/cosi.resource.State/Get" => call.with(readings::resource).await,
        "/cosi.resource.State/List" => call.with(readings::resources).await,
        "Reboot" => call.with(reboot).await,
        "ServiceRestart" => call.with(restart).await,
        "EtcdRecover" => call.receive_snapshot().await,
        "ServiceList" => call.with(readings::services).await,
        "Bootstrap" => call.with(bootstrap).await,
        "Kubeconfig" => call.with(kubeconfig).await,
        "EtcdMemberList" => call.with(members).await,
        "EtcdLeaveCluster" => call.with(leave).await,
        "EtcdRemoveMemberByID" => call.with(remove_member).await,
        "EtcdSnapshot" => call.with(snapshot).await,
        "Upgrade" => call.with(upgrade).await,
        "Reset" => call.with(reset).await,
        _ => Status::unimplemented(format!("unknown method {path}")).into_http(),
    };
    caller.shared.pause_at(method, Pause::After).await;
    response
}

struct Call<'a> {
    caller: &'a Caller,
    method: &'a str,
    request: Request<Incoming>,
}

impl Call<'_> {
    /// On the wire, a single reply is a stream of one message.
    async fn with<In: Message + Default + 'static, Out: Message + 'static>(
        self,
        handler: fn(&mut World, Ipv4Addr, In) -> Reply<Out>,
    ) -> Response<Body> {
        let Self { caller, method, request } = self;
        let service = tower::service_fn(|request: tonic::Request<In>| {
            let mut world = caller.shared.world();
            let reply = admit(&world, caller, method)
                .and_then(|()| handler(&mut world, caller.address, request.into_inner()));
            let stream = |all: Vec<Out>| futures::stream::iter(all.into_iter().map(Ok));
            std::future::ready(reply.map(stream).map(tonic::Response::new))
        });
        let mut grpc = tonic::server::Grpc::new(ProstCodec::<Out, In>::default());
        grpc.server_streaming(service, request).await
    }

    async fn receive_snapshot(self) -> Response<Body> {
        let Self { caller, method, request } = self;
        let caller = caller.clone();
        let admitted = admit(&caller.shared.world(), &caller, method);
        let service = tower::service_fn(move |request: tonic::Request<Streaming<Data>>| {
            let (caller, admitted) = (caller.clone(), admitted.clone());
            async move {
                admitted?;
                let (mut pieces, mut file) = (request.into_inner(), Vec::new());
                while let Some(piece) = pieces.message().await? {
                    file.extend(piece.bytes);
                }
                caller.shared.world().machine(caller.address).uploaded = file;
                Ok::<_, Status>(tonic::Response::new(Acknowledgement { messages: vec![()] }))
            }
        });
        let mut grpc = tonic::server::Grpc::new(ProstCodec::<Acknowledgement, Data>::default());
        grpc.client_streaming(service, request).await
    }
}

fn admit(world: &World, caller: &Caller, method: &str) -> Result<(), Status> {
    if !caller.is_current(world) {
        return Err(Status::unavailable("the server is stopping"));
    }
    let for_control_planes =
        method.starts_with("Etcd") || ["Bootstrap", "Kubeconfig"].contains(&method);
    match &world.machines[&caller.address].configuration {
        None if method == "ApplyConfiguration" => Ok(()),
        None => Err(Status::unimplemented("API is not implemented in maintenance mode")),
        Some(_) if !caller.is_admin => Err(Status::permission_denied("not authorized")),
        Some(configuration) if for_control_planes && !configuration.is_control_plane() => {
            Err(Status::unimplemented(format!("{method} is only available on control plane nodes")))
        }
        Some(_) => Ok(()),
    }
}

fn done((): ()) -> Reply<Acknowledgement> {
    Ok(vec![Acknowledgement { messages: vec![()] }])
}

pub fn pieces(bytes: &[u8]) -> Reply<Data> {
    Ok(bytes.chunks(1000).map(|piece| Data { bytes: piece.into() }).collect())
}

fn needs_etcd(world: &World, at: Ipv4Addr) -> Result<(), Status> {
    world.etcd_is_healthy(at).then_some(()).ok_or(Status::unknown("etcdserver: no leader"))
}

fn version(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<VersionResponse> {
    let version = Some(VersionInfo { tag: world.machine(at).version.clone() });
    Ok(vec![VersionResponse { messages: vec![Version { version }] }])
}

fn apply(
    world: &mut World,
    at: Ipv4Addr,
    request: ApplyConfigurationRequest,
) -> Reply<ApplyConfigurationResponse> {
    if request.mode() == ApplyMode::NoReboot {
        return Err(Status::unimplemented("this mode is not simulated"));
    }
    let in_maintenance = world.machine(at).configuration.is_none();
    let new = Configuration::parse(str::from_utf8(&request.data).unwrap())?;
    let reboots = world.configure(at, new, request.mode())?;
    let mode = if reboots || in_maintenance { ApplyMode::Reboot } else { ApplyMode::NoReboot };
    let applied = AppliedConfiguration { mode: mode.into() };
    Ok(vec![ApplyConfigurationResponse { messages: vec![applied] }])
}

fn reboot(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<Acknowledgement> {
    world.machine(at).reboot_into(None);
    done(())
}

fn bootstrap(world: &mut World, at: Ipv4Addr, request: BootstrapRequest) -> Reply<Acknowledgement> {
    world.bootstrap(at, request.recover_etcd).and_then(done)
}

fn restart(
    world: &mut World,
    at: Ipv4Addr,
    ServiceRestartRequest { id }: ServiceRestartRequest,
) -> Reply<Acknowledgement> {
    if id != "kubelet" {
        let refusal = format!("service {id:?} doesn't support restart operation via API");
        return Err(Status::unknown(refusal));
    }
    world.restart_kubelet(at);
    done(())
}

fn kubeconfig(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<Data> {
    let configuration = world.machine(at).configuration.as_ref().unwrap();
    let file = Authority::read(&configuration.kubernetes_ca())
        .kubeconfig(&configuration.part("KubeClusterConfig", "/cluster/controlPlane")["endpoint"]);
    let mut header = tar::Header::new_ustar();
    header.set_size(file.len() as u64);
    header.set_mode(0o600);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    archive.append_data(&mut header, "kubeconfig", file.as_bytes()).unwrap();
    pieces(&archive.into_inner().unwrap().finish().unwrap())
}

fn members(
    world: &mut World,
    at: Ipv4Addr,
    _: EtcdMemberListRequest,
) -> Reply<EtcdMemberListResponse> {
    needs_etcd(world, at)?;
    let voters = (world.members.iter()).map(|(&id, name)| EtcdMember {
        id,
        hostname: name.clone(),
        is_learner: false,
    });
    let learner = world.learner.map(|id| EtcdMember { id, is_learner: true, ..Default::default() });
    let members = voters.chain(learner).collect();
    Ok(vec![EtcdMemberListResponse { messages: vec![EtcdMembers { members }] }])
}

fn leave(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<Acknowledgement> {
    needs_etcd(world, at)?;
    if let Etcd::Member(id) = std::mem::replace(&mut world.machine(at).etcd, Etcd::Left) {
        world.members.remove(&id);
    }
    world.note(at, Event::LeftEtcd);
    done(())
}

fn remove_member(
    world: &mut World,
    at: Ipv4Addr,
    EtcdRemoveMemberRequest { member_id }: EtcdRemoveMemberRequest,
) -> Reply<Acknowledgement> {
    needs_etcd(world, at)?;
    if world.learner.take_if(|id| *id == member_id).is_none() {
        let name = world.members.remove(&member_id);
        let name = name.ok_or(Status::not_found("etcdserver: member not found"))?;
        world.events.push((name, Event::RemovedFromEtcd));
    }
    done(())
}

fn snapshot(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<Data> {
    needs_etcd(world, at)?;
    world.note(at, Event::Snapshot);
    world.last_snapshot = world.snapshot();
    // Talos does not pass on that etcd broke off.
    let lost = if std::mem::take(&mut world.cuts_next_snapshot) { 512 } else { 0 };
    pieces(&world.last_snapshot[..world.last_snapshot.len() - lost])
}

fn upgrade(world: &mut World, at: Ipv4Addr, request: UpgradeRequest) -> Reply<Acknowledgement> {
    if !request.image.contains("installer") {
        return Err(Status::unknown(format!("error validating installer image {}", request.image)));
    }
    if world.machine(at).etcd != Etcd::Empty {
        needs_etcd(world, at)?;
        // From 1.12 on, it checks only before an upgrade that wipes the data.
        if world.members.len() == 2 && minor(&world.machine(at).version) < 12 {
            return Err(Status::unknown("etcd member count(2) is insufficient to maintain quorum"));
        }
    }
    if !request.preserve {
        return Err(Status::unimplemented("only an upgrade that keeps the data is simulated"));
    }
    let fails = world.upgrades_fail;
    world.machine(at).reboot_into((!fails).then_some(request.image));
    done(())
}

fn reset(world: &mut World, at: Ipv4Addr, request: ResetRequest) -> Reply<Acknowledgement> {
    if request.graceful && matches!(world.machine(at).etcd, Etcd::Member(_)) {
        leave(world, at, ())?;
    }
    let machine = world.machine(at);
    match request.partitions.as_slice() {
        [] => {}
        [ResetPartition { label, wipe: true }] if label == "EPHEMERAL" && request.reboot => {
            machine.wipe_and_reboot();
            return done(());
        }
        _ => return Err(Status::unimplemented("these partitions are not simulated")),
    }
    (machine.configuration, machine.etcd) = (None, Etcd::Empty);
    if request.reboot {
        world.power_on(at)
    } else {
        world.power_off(at)
    }
    done(())
}
