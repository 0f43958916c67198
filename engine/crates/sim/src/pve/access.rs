//! Logins and privileges.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hyper::HeaderMap;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::call::{Answer, Call, Outcome, Refusal};
use super::formats::Properties;
use crate::volumes::{owner_of, storage_of};
use crate::world::{World, now_ms};
use crate::{PASSWORD, TOKEN, USER};

const TICKET_MS: u64 = 2 * 60 * 60 * 1000;
pub(super) const ZONE: &str = "simulated";
const PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate \
    Datastore.Audit Mapping.Use Permissions.Modify Pool.Allocate Pool.Audit SDN.Allocate SDN.Audit \
    SDN.Use Sys.AccessNetwork Sys.Audit Sys.Console Sys.Modify VM.Allocate VM.Audit VM.Backup \
    VM.Clone VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType \
    VM.Config.Memory VM.Config.Network VM.Config.Options VM.Console VM.Migrate VM.PowerMgmt \
    VM.Snapshot";

#[derive(Default)]
pub(crate) struct Access {
    /// Privileges by path. None: an administrator's.
    acl: Option<BTreeMap<String, BTreeSet<String>>>,
    /// Each ticket's CSRF token and time of expiry.
    tickets: HashMap<String, (String, u64)>,
}

impl Access {
    pub fn restrict(&mut self, acl: &[(&str, &[&str])]) {
        let entry = |(path, privileges): &(&str, &[&str])| {
            ((*path).to_owned(), privileges.iter().map(|&privilege| privilege.into()).collect())
        };
        self.acl = Some(acl.iter().map(entry).collect());
    }

    pub fn expire_tickets(&mut self) {
        self.tickets.clear();
    }

    pub fn forget_vm(&mut self, vmid: u32) {
        if let Some(acl) = &mut self.acl {
            acl.remove(&format!("/vms/{vmid}"));
        }
    }

    /// The nearest entry at or above `path` decides alone.
    fn grants(&self, path: &str, privilege: &str) -> bool {
        let Some(acl) = &self.acl else { return true };
        let mut ancestors =
            std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let nearest = ancestors.find_map(|path| acl.get(if path.is_empty() { "/" } else { path }));
        nearest.is_some_and(|privileges| privileges.contains(privilege))
    }

    /// Who is calling. A ticket needs its CSRF token too if `csrf`.
    pub(super) fn authenticate(&self, headers: &HeaderMap, csrf: bool) -> Outcome<String> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(token) = header("authorization").and_then(|h| h.strip_prefix("PVEAPIToken=")) {
            let name = token.rsplit_once('=').filter(|_| token == TOKEN);
            return Ok(name.ok_or(Refusal::new(401, "Authentication failed!"))?.0.to_owned());
        }
        let mut cookies = header("cookie").unwrap_or_default().split(';');
        let ticket = cookies.find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie="));
        let ticket = percent_decode_str(ticket.ok_or(Refusal::new(401, "No ticket"))?);
        match self.live_ticket(&ticket.decode_utf8_lossy()) {
            None => Err(Refusal::new(401, "permission denied - invalid PVE ticket")),
            Some(token) if csrf && header("csrfpreventiontoken") != Some(token) => {
                Err(Refusal::new(401, "Permission denied - invalid csrf token"))
            }
            Some(_) => Ok(USER.to_owned()),
        }
    }

    fn live_ticket(&self, ticket: &str) -> Option<&str> {
        let (token, expiry) = self.tickets.get(ticket)?;
        (now_ms() < *expiry).then_some(token)
    }
}

impl World {
    /// Whether the caller has one of the privileges. A VM also gets those of its pool.
    pub(super) fn may(&self, path: &str, privileges: &[&str]) -> bool {
        let vm = path.strip_prefix("/vms/").and_then(|vmid| self.vms.get(&vmid.parse().ok()?));
        let pool = vm.and_then(|vm| vm.pool.as_ref()).map(|pool| format!("/pool/{pool}"));
        privileges.iter().any(|privilege| {
            self.access.grants(path, privilege)
                || pool.as_ref().is_some_and(|pool| self.access.grants(pool, privilege))
        })
    }

    pub(super) fn require(&self, path: &str, privileges: &[&str]) -> Outcome<()> {
        if self.may(path, privileges) {
            return Ok(());
        }
        Err(Refusal::denied(format!("{path}, {}", privileges.join("|"))))
    }

    /// For a VM that is about to be made in `pool`, the pool's privileges count too.
    pub(super) fn require_on_vm(
        &self,
        vmid: u32,
        pool: Option<&str>,
        privileges: &[&str],
    ) -> Outcome<()> {
        if pool.is_some_and(|pool| self.may(&format!("/pool/{pool}"), privileges)) {
            return Ok(());
        }
        self.require(&format!("/vms/{vmid}"), privileges)
    }

    pub(super) fn require_space(&self, storage: &str) -> Outcome<()> {
        self.require(&format!("/storage/{storage}"), &["Datastore.AllocateSpace"])
    }

    pub(super) fn require_volume(&self, volume: &str) -> Outcome<()> {
        let path = format!("/storage/{}", storage_of(volume));
        match owner_of(volume) {
            _ if self.may(&path, &["Datastore.Allocate"]) => Ok(()),
            Some(owner) => self.require_on_vm(owner, None, &["VM.Config.Disk"]),
            None if volume.contains(":snippets/") => {
                Err(Refusal::failed(format!("missing privileges to access {volume}")))
            }
            None => self.require(&path, &["Datastore.AllocateSpace", "Datastore.Audit"]),
        }
    }

    pub(super) fn bridge_path(&self, bridge: &str) -> String {
        let zone = if self.vnets.contains(bridge) { ZONE } else { "localnetwork" };
        format!("/sdn/zones/{zone}/{bridge}")
    }

    pub(super) fn require_bridge(&self, nic: &Properties) -> Outcome<()> {
        let Some(bridge) = nic.get("bridge") else { return Ok(()) };
        let tag = nic.get("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
        self.require(&(self.bridge_path(bridge) + &tag), &["SDN.Use"])
    }

    /// A token may pass through only a mapped device.
    pub(super) fn require_pci(&self, key: &str, value: &str) -> Outcome<()> {
        match Properties::parse(value, "host").unwrap_or_default().get("mapping") {
            Some(name) => self.require(&format!("/mapping/pci/{name}"), &["Mapping.Use"]),
            None => Err(Refusal::failed(format!(
                "only root can set '{key}' config for non-mapped devices"
            ))),
        }
    }
}

pub(super) fn log_in(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (name, password) = (call.required("username")?, call.required("password")?);
    let name = match call.get("realm") {
        Some(realm) if !name.contains('@') => format!("{name}@{realm}"),
        _ => name.to_owned(),
    };
    // A live ticket serves as a password, which is how one is renewed.
    if name != USER || (password != PASSWORD && world.access.live_ticket(password).is_none()) {
        return Err(Refusal::new(401, "authentication failure"));
    }
    let now = now_ms();
    let ticket = format!("PVE:{USER}:{:08X}::{}+/==", now / 1000, Uuid::new_v4().simple());
    let token = format!("{:08X}:{}", now / 1000, Uuid::new_v4().simple());
    world.access.tickets.retain(|_, (_, expiry)| now < *expiry);
    world.access.tickets.insert(ticket.clone(), (token.clone(), now + TICKET_MS));
    Ok(json!({ "username": USER, "ticket": ticket, "CSRFPreventionToken": token }).into())
}

pub(super) fn permissions(world: &mut World, call: &Call) -> Outcome<Answer> {
    let mut paths = BTreeSet::from_iter(call.owned("path"));
    if paths.is_empty() {
        let usual =
            ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
        paths.extend(usual.map(str::to_owned));
        paths.extend(world.access.acl.iter().flat_map(|acl| acl.keys().cloned()));
        let pooled = world.vms.values().filter(|vm| vm.pool.is_some());
        paths.extend(pooled.map(|vm| format!("/vms/{}", vm.vmid)));
    }
    let known: Vec<&str> = PRIVILEGES
        .split_whitespace()
        .chain(super::agent::privileges(world.pve).iter().copied())
        .collect();
    let mut answer = Map::new();
    for path in paths {
        let held = known.iter().filter(|privilege| world.may(&path, &[**privilege]));
        let held: Map<_, _> = held.map(|&privilege| (privilege.to_owned(), json!(1))).collect();
        if !held.is_empty() || call.get("path").is_some() {
            answer.insert(path, held.into());
        }
    }
    Ok(Value::from(answer).into())
}
