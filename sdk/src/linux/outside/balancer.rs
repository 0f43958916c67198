//! HAProxy in front of the API, and of an ingress controller.

use crate::flavour::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{BALANCER, ENDPOINT_BARRIER};
use crate::linux::check::{Problems, pool_settings, pools_of};
use crate::linux::network::speaks_ipv6;
use crate::linux::script::{FILES, Script};
use crate::linux::system::System;
use crate::linux::{API_PORT, script};

const HAPROXY: Script = script!("haproxy", FILES);

const PREAMBLE: &str = "\
global
    log /dev/log local0 notice
    user haproxy
    group haproxy
    hard-stop-after 15m

defaults
    mode tcp
    log global
    retries 3
    option redispatch 1
    timeout connect 3s
    timeout check 5s
    timeout client 4h
    timeout server 4h
    default-server inter 2s fastinter 1s downinter 1s rise 1 fall 3 on-marked-down shutdown-sessions
";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// Also forwards ports 80 and 443 to these ports of the workers.
    ingress: Option<Ingress>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ingress {
    http: std::num::NonZeroU16,
    https: std::num::NonZeroU16,
}

fn is_endpoint(cluster: &Cluster, pool: &str) -> bool {
    matches!(&cluster.endpoint.kind, EndpointKind::Balancer(name) if name == pool)
}

pub(super) fn check(cluster: &Cluster, problems: &mut Problems) {
    for pool in cluster.pools.iter().filter(|pool| pool.role != BALANCER) {
        if is_endpoint(cluster, &pool.name) {
            let message = format!("the pool `{}` has the role `{}`", pool.name, pool.role);
            problems.add("/endpoint/balancer", message, "name a pool with `role: balancer`");
        }
    }
    for pool in pools_of(cluster, BALANCER) {
        let Some(Settings { ingress }) = problems.pool_settings(pool) else { continue };
        if ingress.is_none() && !is_endpoint(cluster, &pool.name) {
            problems.add(
                format!("/pools/{}", pool.name),
                "this balancer has nothing to forward",
                "name its pool under `endpoint.balancer`, or give it the setting `ingress`",
            );
        }
    }
}

pub(super) fn declare(cluster: &Cluster, blueprint: &mut Blueprint) -> Answer<()> {
    let mut watches = vec![CONTROL_PLANE];
    let mut ingress = false;
    for pool in pools_of(cluster, BALANCER) {
        ingress |= pool_settings::<Settings>(&pool.name, &pool.settings)?.ingress.is_some();
        if is_endpoint(cluster, &pool.name) {
            let port = cluster.endpoint.port;
            blueprint.ports.push(declare::tcp("endpoint", port, Audience::Admin, &[BALANCER]));
        }
    }
    if ingress {
        watches.push(WORKER);
        let open = |(name, port)| declare::tcp(name, port, Audience::Everyone, &[BALANCER]);
        blueprint.ports.extend([("http", 80), ("https", 443)].map(open));
    }
    blueprint.roles.push(declare::role(BALANCER, &watches));
    Ok(())
}

pub(super) fn units(system: &System, machine: &Machine, peers: &[Peer]) -> Answer<Vec<Unit>> {
    let settings: Settings = pool_settings(&machine.pool, &machine.settings)?;
    let of_role = |role: &str| {
        let mut found: Vec<&Peer> = peers.iter().filter(|peer| peer.role == role).collect();
        found.sort_by_key(|peer| &peer.name);
        found
    };
    let listen = |name: &str, port: u16| match speaks_ipv6(machine) {
        true => format!("\nlisten {name}\n    bind :::{port} v4v6\n"),
        false => format!("\nlisten {name}\n    bind :{port}\n"),
    };

    let mut unit = unit::converge("haproxy", Moment::Prepare, Impact::Live);
    let mut config = Text::from(PREAMBLE);
    if is_endpoint(system.cluster, &machine.pool) {
        unit = unit.provides(ENDPOINT_BARRIER);
        // A server that allows no anonymous requests answers 401, which shows that it is up.
        config = config
            .then(listen("kubernetes-api", system.cluster.endpoint.port))
            .then("    option httpchk GET /readyz\n    http-check expect status 200,401\n")
            .then(servers(&of_role(CONTROL_PLANE), API_PORT, " check-ssl verify none"));
    }
    if let Some(ingress) = settings.ingress {
        let workers = of_role(WORKER);
        let nodes = if workers.is_empty() { of_role(CONTROL_PLANE) } else { workers };
        for (name, port, target) in [("http", 80, ingress.http), ("https", 443, ingress.https)] {
            config = config.then(listen(name, port)).then(servers(&nodes, target.get(), ""));
        }
    }
    Ok(vec![
        system.package_unit("Install HAProxy", "haproxy:haproxy"),
        unit.step(HAPROXY.run("Configure HAProxy", argv![]).stdin(config)),
    ])
}

fn servers(peers: &[&Peer], port: u16, options: &str) -> Text {
    peers.iter().fold(Text::empty(), |lines, peer| {
        lines
            .then(format!("    server {} ", peer.name))
            .then(peer_address(peer))
            .then(format!(":{port} check{options}\n"))
    })
}
