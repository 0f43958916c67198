//! MariaDB on a machine of its own, with one database and a generated login.

use crate::flavour::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::SUPPORT;
use crate::linux::check::{Problems, machines_of, pools_of};
use crate::linux::network::{is_ipv6, speaks_ipv6};
use crate::linux::script;
use crate::linux::script::{FILES, Script};
use crate::linux::system::System;

const MARIADB: Script = script!("mariadb", FILES);

/// The name of both the database and its user.
pub const DATABASE: &str = "kubernetes";
/// Provided once the database accepts the login.
pub const BARRIER: &str = "datastore";

/// Letters and digits, so it needs no escaping in SQL, a URL or an option file.
pub const PASSWORD: &str = "database-password";
const PORT: u16 = 3306;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {}

pub(super) fn check(cluster: &Cluster, problems: &mut Problems) {
    for pool in pools_of(cluster, SUPPORT) {
        problems.pool_settings::<Settings>(pool);
        if machines_of(cluster, SUPPORT) > 1 {
            problems.add(
                format!("/pools/{}/size", pool.name),
                "a cluster has at most one `support` machine, since its database is not replicated",
                "keep one, or use an external datastore",
            );
        }
    }
}

pub(super) fn declare(peers: &[Peer], blueprint: &mut Blueprint) {
    blueprint.secrets.push(declare::token(PASSWORD, &[32]).for_roles(&[SUPPORT]));
    blueprint.ports.push(declare::tcp("mariadb", PORT, Audience::Cluster, &[SUPPORT]));
    let output = |peer| Output { name: "database".into(), content: client_options(peer) };
    blueprint.outputs.extend(find(peers).map(output));
}

/// Lets control planes receive the password.
pub fn share_with_control_planes(blueprint: &mut Blueprint) {
    for secret in blueprint.secrets.iter_mut().filter(|secret| secret.name == PASSWORD) {
        secret.roles.push(CONTROL_PLANE.into());
    }
}

pub fn find(peers: &[Peer]) -> Option<&Peer> {
    peers.iter().find(|peer| peer.role == SUPPORT)
}

/// The login, as Go's MySQL driver reads it on `client`.
pub fn data_source(support: &Peer, client: &Machine) -> Text {
    let mut host = peer_address(support);
    if support.address.as_deref().map_or(speaks_ipv6(client), is_ipv6) {
        host = text!["[", host, "]"];
    }
    text![
        "mysql://",
        DATABASE,
        ":",
        secret(PASSWORD),
        "@tcp(",
        host,
        format!(":{PORT})/{DATABASE}")
    ]
}

/// The login, as an option file for MariaDB's clients.
pub fn client_options(support: &Peer) -> Text {
    let user = format!("\nport = {PORT}\nuser = {DATABASE}\npassword = ");
    text!["[client]\nhost = ", peer_address(support), user, secret(PASSWORD), "\n"]
}

pub(super) fn units(system: &System, machine: &Machine) -> Vec<Unit> {
    let user = format!("'{DATABASE}'@'%'");
    let sql = text![
        format!("CREATE DATABASE IF NOT EXISTS {DATABASE};\n"),
        format!("CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '"),
        secret(PASSWORD),
        format!("';\nGRANT ALL ON {DATABASE}.* TO {user};\n"),
    ];
    let configure = MARIADB.run("Configure MariaDB", argv![machine_address(machine)]).stdin(sql);
    vec![
        system.package_unit("Install MariaDB", "mariadbd:mariadb-server"),
        unit::converge("mariadb", Moment::Prepare, Impact::Restart)
            .step(configure)
            .provides(BARRIER),
    ]
}
