//! Starting and stopping a server, from whatever status it has.

use std::time::Duration;

use poolwright_model::{Failure, FailureKind, Result};
use serde_json::json;

use super::{Wait, Work};
use crate::api::objects::{Server, Status};
use crate::api::unless;

const BOOT: Duration = Duration::from_secs(30 * 60);
/// Nova itself cuts the power of a guest that has not shut down, by default after a minute.
const SHUTDOWN: Duration = Duration::from_secs(5 * 60);
/// What Nova answers while a server is being built, or is busy with something else.
const NOT_NOW: [u16; 2] = [404, 409];

impl Work<'_> {
    pub async fn start(&self) -> Result<()> {
        let server = self.existing_server().await?;
        self.bring_up(&server.id.clone(), Some(server)).await
    }

    /// Waits until the server is `ACTIVE`, and asks once for what it takes to get there.
    pub(super) async fn bring_up(&self, id: &str, mut seen: Option<Server>) -> Result<()> {
        let (wait, mut asked) = (Wait::new("become ACTIVE", BOOT), false);
        let mut has_looked_again = false;
        loop {
            let server = match seen.take() {
                Some(server) => Some(server),
                None => self.poll(id, &wait).await?,
            };
            let server = server.filter(|server| !server.is_deleted());
            let server = server.ok_or_else(|| Failure::site(format!("server {id} was deleted")))?;
            let action = match server.status {
                Status::Active if server.task.as_deref() != Some("powering-off") => return Ok(()),
                _ if server.task.is_some() => continue,
                // Nova writes the status a moment before the fault.
                _ if server.hides_its_fault() && !has_looked_again => {
                    has_looked_again = true;
                    continue;
                }
                Status::Error if asked || server.never_booted() => {
                    return Err(Failure::site(server.trouble()));
                }
                _ if asked => continue,
                Status::Error => {
                    self.job.log.warn(&server.trouble());
                    json!({ "reboot": { "type": "HARD" } })
                }
                Status::Shutoff => json!({ "os-start": null }),
                Status::Paused => json!({ "unpause": null }),
                Status::Suspended => json!({ "resume": null }),
                Status::Shelved | Status::ShelvedOffloaded => json!({ "unshelve": null }),
                _ => continue,
            };
            self.post(id, "action", action).await?;
            asked = true;
        }
    }

    pub async fn check_unlocked(&self) -> Result<()> {
        match self.server().await?.filter(|server| server.locked) {
            None => Ok(()),
            Some(Server { id, .. }) => {
                Err(Failure::transient(format!("the server {id} is locked"))
                    .kind(FailureKind::Locked)
                    .help(format!("to let it be stopped, run `openstack server unlock {id}`")))
            }
        }
    }

    pub async fn stop(&self) -> Result<()> {
        let Some(server) = self.server().await? else { return Ok(()) };
        let help = format!(
            "if its hypervisor is down for good, run `openstack server delete {}`, which Nova \
             does without it, and run again",
            server.id
        );
        self.shut_down(server).await.map_err(|failure| match failure.kind {
            FailureKind::Timeout => failure.help(help),
            _ => failure,
        })
    }

    pub(super) async fn shut_down(&self, server: Server) -> Result<()> {
        let (id, wait) = (server.id.clone(), Wait::new("shut down", SHUTDOWN));
        let (mut seen, mut asked) = (Some(server), false);
        while let Some(server) = seen.filter(Server::is_running) {
            if !asked && server.task.is_none() && server.status != Status::Build {
                self.job.log.progress("shutting down");
                match self.post(&id, "action", json!({ "os-stop": null })).await {
                    Err(refusal) if refusal.failure.message.contains("is locked") => {
                        return Err(refusal.into());
                    }
                    outcome => asked = unless(&NOT_NOW, outcome)?.is_some(),
                }
            }
            seen = self.poll(&id, &wait).await?;
        }
        Ok(())
    }
}
