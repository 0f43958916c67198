//! Starting, stopping and deleting.

use std::time::Duration;

use poolwright_model::{Failure, Problem};
use reqwest::Method;
use tokio::time::Instant;

use super::create::refusal;
use super::{Worker, notes};
use crate::api::task::Poll;
use crate::api::wire::{Power, Resource};
use crate::api::{Error, Kind, Outcome, Params};
use crate::vm::Vm;

/// How long a guest has to shut down before its power is cut.
const SHUTDOWN_SECONDS: u64 = 90;
/// For a VM under high availability, a task only files a request.
const HA_DEADLINE: Duration = Duration::from_secs(180);

impl Worker<'_> {
    pub async fn start(&self) -> Outcome<()> {
        let vm = self.restore_cloud_init_drive(self.find_existing().await?).await?;
        let status = self.status(&vm).await?;
        match status.power() {
            Power::Off if status.ha.has_given_up() => {
                let message = format!("high availability has given VM {} up", vm.id);
                let help = format!("run `ha-manager set vm:{} --state disabled` first", vm.id);
                Err(Failure::site(message).help(help).into())
            }
            Power::Off => self.power_on(&vm).await,
            Power::Paused => self.resume(&vm).await,
            Power::On => Ok(()),
        }
    }

    pub async fn foreign_lock(&self) -> Outcome<Option<Problem>> {
        Ok(self.find().await?.and_then(|vm| vm.foreign_lock()))
    }

    pub async fn stop(&self) -> Outcome<()> {
        let Some(vm) = self.find().await? else { return Ok(()) };
        let status = self.status(&vm).await?;
        let cause = match status.power() {
            // High availability would start it again.
            Power::Off if status.ha.may_restart() => return self.power_off(&vm).await.map(drop),
            Power::Off => return Ok(()),
            Power::Paused => "it is paused".to_owned(),
            Power::On => match self.shut_down(&vm).await {
                Err(error) if error.kind != Kind::Other => return Err(error),
                Err(error) if error.mentions("powerdown failed - got timeout") => {
                    format!("it did not shut down within {SHUTDOWN_SECONDS} seconds")
                }
                Err(error) => error.failure.message,
                Ok(()) => return Ok(()),
            },
        };
        self.job.log.warn(&format!("cutting the power of VM {}, because {cause}", vm.id));
        self.power_off(&self.read_ours(&vm.host, vm.id).await?).await.map(drop)
    }

    /// Without `forceStop`, under which Proxmox would report a power cut as a success.
    async fn shut_down(&self, vm: &Vm) -> Outcome<()> {
        let params = Params::of("timeout", SHUTDOWN_SECONDS);
        self.act(Method::POST, vm, "/status/shutdown", params).await?;
        let requested = Instant::now();
        self.await_power(vm, false).await?;
        if requested.elapsed().as_secs() >= SHUTDOWN_SECONDS {
            self.job.log.warn(&format!(
                "VM {} took over {SHUTDOWN_SECONDS} seconds to stop, so high availability has \
                 probably cut its power",
                vm.id
            ));
        }
        Ok(())
    }

    pub async fn delete(&self) -> Outcome<()> {
        if let Some(vm) = self.find().await? {
            self.destroy(vm).await?;
        }
        self.settle_ha_rules().await
    }

    async fn destroy(&self, mut vm: Vm) -> Outcome<()> {
        if notes::is_unfinished(&self.job.log.footprint()) {
            vm = self.unprotect(vm).await?;
        } else if let Some(obstacle) = vm.obstacle_to_deletion() {
            return Err(refusal(obstacle).into());
        }
        let status = self.status(&vm).await?;
        if status.power() != Power::Off || status.ha.may_restart() {
            vm = self.power_off(&vm).await?;
        }
        self.job.log.progress(&format!("destroying VM {}", vm.id));
        let params = Params::of("purge", 1).with("destroy-unreferenced-disks", 0);
        self.act(Method::DELETE, &vm, "", params).await
    }

    pub(super) async fn power(&self, vm: &Vm) -> Outcome<Power> {
        Ok(self.status(vm).await?.power())
    }

    async fn status(&self, vm: &Vm) -> Outcome<Resource> {
        self.api.get(&vm.path("/status/current"), Params::none()).await
    }

    pub(super) async fn power_on(&self, vm: &Vm) -> Outcome<()> {
        self.job.log.progress(&format!("starting VM {}", vm.id));
        match self.act(Method::POST, vm, "/status/start", Params::none()).await {
            Err(error) if !error.mentions("already running") => Err(error),
            _ => self.await_power(vm, true).await,
        }
    }

    async fn resume(&self, vm: &Vm) -> Outcome<()> {
        // Proxmox would let us resume a VM that a backup has paused.
        if let Some(lock) = vm.get("lock") {
            let failure = Failure::locked(format!("VM {} is paused and locked ({lock})", vm.id));
            return Err(Error::new(Kind::Busy, failure));
        }
        self.job.log.progress(&format!("resuming VM {}", vm.id));
        self.act(Method::POST, vm, "/status/resume", Params::none()).await.map_err(|error| {
            let help = format!("if it has crashed, run `qm stop {}` and try again", vm.id);
            Error::new(error.kind, error.failure.help(help))
        })
    }

    /// Returns the VM as it is afterwards.
    pub(super) async fn power_off(&self, vm: &Vm) -> Outcome<Vm> {
        self.job.log.progress(&format!("stopping VM {}", vm.id));
        self.act(Method::POST, vm, "/status/stop", Params::none()).await?;
        self.await_power(vm, false).await?;
        self.read_ours(&vm.host, vm.id).await
    }

    async fn await_power(&self, vm: &Vm, on: bool) -> Outcome<()> {
        let poll = Poll::for_at_most(HA_DEADLINE);
        while (self.power(vm).await? != Power::Off) != on {
            let awaited = format!("VM {} to {}", vm.id, if on { "start" } else { "stop" });
            let help = "if it is under high availability, `ha-manager status` says what keeps it";
            poll.pause(&awaited).await.map_err(|failure| failure.help(help))?;
        }
        Ok(())
    }
}
