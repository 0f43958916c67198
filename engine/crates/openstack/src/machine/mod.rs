//! Work on one machine: a server with its ports, its floating address and its volumes.

mod create;
mod disks;
mod handover;
pub mod poller;
mod power;
pub mod supplies;
pub mod user_data;
pub mod wiring;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use poolwright_model::machine::Machine;
use poolwright_model::mark::Mark;
use poolwright_model::provider::Job;
use poolwright_model::state::Footprint;
use poolwright_model::{Failure, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::poller::Poller;
use self::supplies::Supplies;
use crate::api::objects::{Port, Server, Status};
use crate::api::{Api, Payload, Refusal, Service, unless};
use crate::{balancer, floating, keys, mark, ports};

/// In a footprint's notes: the project that the machine was made in.
pub const PROJECT: &str = "project";
/// In a footprint's notes: when a server was asked for, until the answer is known.
const ASKED: &str = "asked";
/// In a footprint's notes: it may be a member of the load balancer.
pub const MEMBER: &str = "member";
/// In a footprint's notes: the IDs of the groups that it got from `security-groups`.
pub const GROUPS: &str = "security-groups";
/// How long a create call whose answer was lost may take to show its server.
const SETTLING: Duration = Duration::from_secs(30);
const DELETION: Duration = Duration::from_secs(10 * 60);

pub fn tags(machine: &Machine) -> BTreeSet<&str> {
    machine.hardware.tags.iter().map(String::as_str).chain([mark::TAG]).collect()
}

pub struct Work<'a> {
    pub api: Api,
    pub poller: Arc<Poller>,
    pub job: &'a Job<'a>,
}

impl Work<'_> {
    fn mark(&self) -> Mark {
        Mark::new(self.job.owner, self.job.machine, None)
    }

    async fn remember(&self, edit: impl FnOnce(&mut Footprint)) -> Result<()> {
        let before = self.job.log.footprint();
        let mut footprint = before.clone();
        footprint.notes.entry(PROJECT.to_owned()).or_insert_with(|| self.api.project.clone());
        edit(&mut footprint);
        if footprint == before { Ok(()) } else { self.job.log.remember(footprint).await }
    }

    async fn note(&self, key: &str) -> Result<()> {
        self.remember(|footprint| drop(footprint.notes.insert(key.to_owned(), String::new()))).await
    }

    /// Puts a control plane behind the load balancer, if there is one.
    async fn join_balancer(&self, supplies: &Supplies, ports: &[Port]) -> Result<()> {
        let Job { owner, machine, .. } = self.job;
        let first = ports.iter().find(|port| self.key_of(port) == keys::nic_port(&machine.name, 0));
        if supplies.has_balancer && machine.is_control_plane() && first.is_some() {
            self.note(MEMBER).await?;
            balancer::set_member(&self.api, owner, &machine.name, first).await?;
        }
        Ok(())
    }

    /// The servers of this instance, the remembered one first.
    ///
    /// There is a second one only if a create call was repeated. That one has no address, unlike a
    /// server onto which someone has copied the mark.
    async fn servers(&self) -> Result<Vec<Server>> {
        let (footprint, mark) = (self.job.log.footprint(), Some(self.mark()));
        let asked = footprint.notes.get(ASKED).and_then(|at| at.parse::<Timestamp>().ok());
        let age = asked.map(|at| Timestamp::now().duration_since(at).unsigned_abs());
        let settled = Instant::now() + SETTLING.saturating_sub(age.unwrap_or(SETTLING));
        loop {
            let is_last_look = Instant::now() >= settled;
            let listing = self.poller.next(&self.api).await?;
            let marked = listing.values().filter(|server| mark::of_server(server) == mark);
            let mut servers: Vec<Server> = marked.cloned().collect();
            servers.sort_by_key(|server| (server.addresses.is_empty(), server.id.clone()));
            if let Some(id) = &footprint.id {
                servers.retain(|server| server.id != *id && server.addresses.is_empty());
                let remembered = self.look_up(&listing, id).await?;
                if remembered.as_ref().is_some_and(|server| mark::of_server(server) != mark) {
                    return Err(Failure::refused(unmarked(id)).help(
                        "put its `poolwright-*` properties back, or delete the server by hand",
                    ));
                }
                return Ok(remembered.into_iter().chain(servers).collect());
            }
            if !servers.is_empty() || is_last_look {
                return Ok(servers);
            }
            self.job.log.progress("looking for the server that was asked for earlier");
        }
    }

    async fn server(&self) -> Result<Option<Server>> {
        Ok(self.servers().await?.into_iter().find(|server| !server.is_deleted()))
    }

    async fn existing_server(&self) -> Result<Server> {
        let gone = || Failure::site("its server no longer exists").help("run again to rebuild it");
        self.server().await?.ok_or_else(gone)
    }

    /// A listing leaves out a server that lost its tag or whose cell is down. Only a 404 is proof.
    async fn look_up(&self, listing: &poller::Listing, id: &str) -> Result<Option<Server>> {
        match listing.get(id).filter(|server| !server.hides_its_fault()) {
            Some(server) => Ok(Some(server.clone())),
            None => self.api.get(id).await,
        }
    }

    async fn poll(&self, id: &str, wait: &Wait) -> Result<Option<Server>> {
        if wait.began.elapsed() > wait.limit {
            let (seconds, goal) = (wait.limit.as_secs(), wait.goal);
            return Err(Failure::timeout(format!("waited {seconds} s for server {id} to {goal}"))
                .help(format!("see `openstack server event list {id}`")));
        }
        let listing = self.poller.next(&self.api).await?;
        self.look_up(&listing, id).await
    }

    async fn post(&self, id: &str, part: &str, body: Value) -> Result<Value, Refusal> {
        let path = format!("servers/{id}/{part}");
        self.api.call(Method::POST, Service::Compute, &path, Payload::Json(&body)).await
    }

    pub async fn update(&self, supplies: &Supplies) -> Result<()> {
        let (server, mut ports) = tokio::try_join!(self.existing_server(), self.ports())?;
        let tags = tags(self.job.machine);
        if tags != server.tags.iter().map(String::as_str).collect() {
            let (path, body) = (format!("servers/{}/tags", server.id), json!({ "tags": tags }));
            self.api.call(Method::PUT, Service::Compute, &path, Payload::Json(&body)).await?;
        }
        ports.sort_by_key(|port| (self.key_of(port).to_owned(), port.device_id != server.id));
        ports.dedup_by(|a, b| self.key_of(a) == self.key_of(b));
        for port in &ports {
            if port.device_id != server.id {
                ports::check_unused(&self.api, port).await?;
                let attachment = json!({ "interfaceAttachment": { "port_id": port.head.id } });
                self.post(&server.id, "os-interface", attachment).await?;
            }
            self.protect(supplies, port).await?;
        }
        self.finish_wiring(&supplies.catalogue, &ports).await?;
        self.join_balancer(supplies, &ports).await?;
        self.update_volumes(&server).await
    }

    pub async fn mark_used(&self) -> Result<()> {
        let server = self.existing_server().await?;
        self.post(&server.id, "metadata", json!({ "metadata": { mark::USED: "true" } })).await?;
        Ok(())
    }

    pub async fn delete(&self) -> Result<()> {
        let servers = self.servers().await?;
        if self.job.log.footprint().notes.contains_key(MEMBER) {
            balancer::set_member(&self.api, self.job.owner, &self.job.machine.name, None).await?;
        }
        for server in servers {
            self.delete_server(server).await?;
        }
        let key = keys::floating(&self.job.machine.name);
        let floating = floating::prune(&self.api, self.job.owner, &key, None);
        let (_, ports, ()) = tokio::try_join!(floating, self.ports(), self.delete_volumes())?;
        let removals: Vec<_> = ports.iter().map(|port| ports::remove(&self.api, port)).collect();
        join_all(removals).await.into_iter().collect()
    }

    async fn delete_server(&self, server: Server) -> Result<()> {
        let id = server.id.clone();
        // Others may have made it with a root volume that goes with it. Nova does not say which
        // of several that is.
        let has_own_root = self.job.machine.adopted && server.image_id().is_empty();
        let doomed = server.volumes.iter().find(|volume| volume.delete_on_termination);
        if let Some(volume) = doomed.filter(|_| !has_own_root || server.volumes.len() > 1) {
            let (volume, help) = (&volume.id, detach_help(&id));
            return Err(Failure::site(format!(
                "Nova would delete volume {volume} with server {id}"
            ))
            .help(help));
        }
        if server.status == Status::Active
            && server.task.as_deref() != Some("deleting")
            && let Err(failure) = self.shut_down(server).await
        {
            self.job.log.warn(&format!("deleting it without a clean shutdown: {failure}"));
        }
        self.job.log.progress("deleting the server");
        self.api.delete::<Server>(&id).await?;
        let wait = Wait::new("be deleted", DELETION);
        while let Some(server) = self.poll(&id, &wait).await? {
            match server.status {
                Status::Deleted => break,
                // A cloud that keeps deleted servers for a while keeps their ports bound too.
                Status::SoftDeleted if server.task.is_none() => {
                    unless(&[404], self.post(&id, "action", json!({ "forceDelete": null })).await)?;
                }
                Status::Error if server.task.is_none() => {
                    return Err(Failure::site(server.trouble()));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn unmarked(id: &str) -> String {
    format!("server {id} no longer carries this machine's mark")
}

struct Wait {
    goal: &'static str,
    began: Instant,
    limit: Duration,
}

impl Wait {
    fn new(goal: &'static str, limit: Duration) -> Self {
        Self { goal, began: Instant::now(), limit }
    }
}

pub fn detach_help(server: &str) -> String {
    format!("first detach each volume but its root: openstack server remove volume {server} VOLUME")
}
