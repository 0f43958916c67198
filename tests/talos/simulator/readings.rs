//! The calls that only read a machine.

use std::net::Ipv4Addr;

use poolwright_remote::talos::messages::*;
use serde_json::json;
use tonic::Status;

use super::talos_api::{Reply, pieces};
use super::world::{Configuration, Etcd, World};

pub const DISK: u64 = 20 << 30;

pub fn file(world: &mut World, at: Ipv4Addr, ReadRequest { path }: ReadRequest) -> Reply<Data> {
    let machine = &world.machines[&at];
    let runtime = &machine.runtime;
    let mut running = runtime.containers.iter().filter(|(name, _)| runtime.runs(name));
    let process = running.find(|(_, it)| path == format!("/proc/{}/stat", it.pid));
    let text = match (path.as_str(), process) {
        ("/proc/sys/kernel/random/boot_id", _) => format!("{}\n", machine.boot),
        ("/proc/stat", _) => format!("cpu  1 2 3\nctxt 4\nbtime {}\nprocesses 5\n", runtime.booted),
        ("/proc/uptime", _) => format!("{}.25 7.50\n", runtime.uptime()),
        ("/var/lib/etcd/member/snap/db", _) if matches!(machine.etcd, Etcd::Member(_)) => {
            "a database".to_owned()
        }
        (_, Some((name, it))) => {
            format!("{} ({name:.15}) S{} {} 0 0\n", it.pid, " 1".repeat(18), it.started * 100)
        }
        _ => return Err(Status::not_found(format!("stat {path}: no such file or directory"))),
    };
    pieces(text.as_bytes())
}

pub fn services(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<ServiceListResponse> {
    let machine = &world.machines[&at];
    let service = |id: &str, state: &str, healthy: bool| {
        let crashes = machine.runtime.crashing.contains_key(id);
        let events = vec![ServiceEvent { message: "simulated".into() }];
        ServiceInfo {
            id: id.to_owned(),
            state: if crashes { "Waiting" } else { state }.to_owned(),
            events: Some(ServiceEvents { events }),
            health: Some(ServiceHealth { unknown: false, healthy: healthy && !crashes }),
        }
    };
    let mut services = vec![
        service("cri", "Running", true),
        service("kubelet", "Running", machine.kubelet_is_healthy()),
    ];
    if machine.configuration.as_ref().is_some_and(Configuration::is_control_plane) {
        services.push(service("trustd", "Running", true));
        services.push(match machine.etcd {
            Etcd::Empty => service("etcd", "Preparing", false),
            Etcd::Member(_) => service("etcd", "Running", world.etcd_is_healthy(at)),
            Etcd::Left => service("etcd", "Finished", false),
            Etcd::Failed => service("etcd", "Failed", false),
        });
    }
    Ok(vec![ServiceListResponse { messages: vec![ServiceList { services }] }])
}

pub fn containers(
    world: &mut World,
    at: Ipv4Addr,
    request: ContainersRequest,
) -> Reply<ContainersResponse> {
    let machine = &world.machines[&at];
    let pods =
        machine.runtime.containers.iter().filter(|_| request.cri && request.namespace == "k8s.io");
    let containers = pods.flat_map(|(&name, container)| {
        let pod =
            format!("kube-system/{name}-{}", machine.configuration.as_ref().unwrap().hostname());
        let (status, pid) = match container.last_words {
            None => ("CONTAINER_RUNNING", container.pid),
            Some(_) => ("CONTAINER_EXITED", 0),
        };
        let info = |id: &str, name: &str, status: &str, pid| ContainerInfo {
            id: id.to_owned(),
            name: name.to_owned(),
            status: status.to_owned(),
            pid,
            pod: pod.clone(),
        };
        [
            info(&pod, &pod, "SANDBOX_READY", 2),
            info(&format!("{pod}:{name}:0a1b"), name, status, pid),
        ]
    });
    Ok(vec![ContainersResponse { messages: vec![Containers { containers: containers.collect() }] }])
}

pub fn log(world: &mut World, at: Ipv4Addr, request: LogsRequest) -> Reply<Data> {
    let runtime = &world.machines[&at].runtime;
    let log = match (request.namespace.as_str(), request.cri) {
        ("system", false) => runtime.crashing.get(&*request.id).or(runtime.logs.get(&request.id)),
        ("k8s.io", true) => (request.id.split(':').nth(1))
            .and_then(|name| runtime.containers.get(name)?.last_words.as_ref()),
        _ => return Err(Status::unknown(format!("container {:?} not found", request.id))),
    };
    let lines = Vec::from_iter(log.into_iter().flat_map(|log| log.split_inclusive('\n')));
    let first =
        usize::try_from(request.tail_lines).map_or(0, |tail| lines.len().saturating_sub(tail));
    pieces(lines[first..].concat().as_bytes())
}

pub fn mounts(world: &mut World, at: Ipv4Addr, (): ()) -> Reply<MountsResponse> {
    let free = world.machines[&at].free_bytes;
    let stats = [
        ("/dev/loop0", 1 << 26, 0, "/"),
        ("tmpfs", 1 << 30, 1 << 30, "/run"),
        ("/dev/sda6", DISK, free, "/var"),
        ("/dev/sda6", DISK, free, "/var/lib/kubelet/pods/a/volume-subpaths/b"),
        ("/dev/sda6", 0, 0, "/etc/hosts"),
    ];
    let stats = stats.map(|(device, size, available, place)| MountStat {
        filesystem: device.to_owned(),
        size,
        available,
        mounted_on: place.to_owned(),
    });
    Ok(vec![MountsResponse { messages: vec![Mounts { stats: stats.into() }] }])
}

pub fn resource(
    world: &mut World,
    at: Ipv4Addr,
    request: ResourceRequest,
) -> Reply<ResourceResponse> {
    let ResourceRequest { namespace, kind, id } = request;
    // As in Talos 1.7.
    if kind.starts_with("AuthorizationConfigs.") {
        return Err(Status::permission_denied(format!("resource type {kind:?} is not supported")));
    }
    let mut all = world.machines[&at].runtime.resources.iter();
    let found = all.find(|(key, it)| **key == (&*kind, &*id) && it.namespace == namespace);
    let (_, stored) = found.ok_or(Status::not_found(format!("resource {id} doesn't exist")))?;
    let metadata = ResourceMetadata {
        namespace,
        kind,
        id,
        version: stored.version.to_string(),
        phase: "running".to_owned(),
        updated: Timestamp { seconds: stored.updated },
    };
    let spec = ResourceSpec { yaml: stored.content.to_string() };
    Ok(vec![ResourceResponse { resource: Resource { metadata, spec } }])
}

pub fn resources(
    world: &mut World,
    at: Ipv4Addr,
    ResourceListRequest { namespace, kind }: ResourceListRequest,
) -> Reply<ResourceResponse> {
    let machine = &world.machines[&at];
    let contents = match (namespace.as_str(), kind.as_str()) {
        ("runtime", "ExtensionStatuses.runtime.talos.dev") => {
            let status = |id| json!({ "metadata": { "name": "schematic", "version": id } });
            Vec::from_iter(machine.schematic.iter().map(status))
        }
        ("network", "LinkStatuses.net.talos.dev") => {
            vec![
                json!({ "type": "loopback" }),
                json!({ "hardwareAddr": machine.mac.to_lowercase() }),
            ]
        }
        ("controlplane", "Manifests.kubernetes.talos.dev") => {
            let proxy =
                machine.configuration.as_ref().unwrap().part("KubeProxyConfig", "/cluster/proxy");
            let workload = |name: &str, image: &str| {
                let pod = json!({ "containers": [{ "name": name, "image": image }] });
                json!([{
                    "apiVersion": "apps/v1", "kind": "DaemonSet",
                    "metadata": { "name": name, "namespace": "kube-system" },
                    "spec": { "template": { "spec": pod } },
                }])
            };
            let flannel = format!("flannel:of-{}", machine.version);
            vec![
                workload("kube-flannel", &flannel),
                workload("kube-proxy", proxy["image"].as_str().unwrap()),
            ]
        }
        _ => {
            return Err(Status::permission_denied(format!(
                "resource type {kind:?} is not supported"
            )));
        }
    };
    let listed = contents.iter().enumerate().map(|(id, content)| {
        let metadata = ResourceMetadata { id: id.to_string(), ..Default::default() };
        let spec = ResourceSpec { yaml: content.to_string() };
        ResourceResponse { resource: Resource { metadata, spec } }
    });
    Ok(listed.collect())
}
