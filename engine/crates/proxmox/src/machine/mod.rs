//! Changes to one machine. Each starts by finding the VM and checking its mark.

pub mod agent;
mod configure;
mod create;
mod ha;
mod handover;
pub mod locate;
mod migrate;
pub mod notes;
mod power;
mod relocate;

use std::sync::atomic::AtomicU32;

use poolwright_model::Failure;
use poolwright_model::provider::Job;
use reqwest::Method;

use self::locate::{Location, Search};
use crate::Proxmox;
use crate::api::{Api, Error, Kind, Outcome, Params};
use crate::vm::Vm;

/// The tasks that change a VM. Others, such as a console's, may never end.
const CHANGING: [&str; 10] = [
    "qmconfig",
    "qmcreate",
    "qmdestroy",
    "qmigrate",
    "qmmove",
    "qmresume",
    "qmshutdown",
    "qmstart",
    "qmstop",
    "resize",
];

/// One job, across all its attempts.
pub struct Worker<'a> {
    proxmox: &'a Proxmox,
    api: &'a Api,
    job: &'a Job<'a>,
    /// The VMID that stands in for a planned one that was lost. Zero if there is none.
    fallback_id: AtomicU32,
}

impl<'a> Worker<'a> {
    pub fn new(proxmox: &'a Proxmox, job: &'a Job<'a>) -> Self {
        Self { proxmox, api: &proxmox.api, job, fallback_id: AtomicU32::new(0) }
    }

    /// The machine's VM, once what an earlier attempt began on it has ended. None if it is
    /// certainly not there.
    async fn find(&self) -> Outcome<Option<Vm>> {
        let Job { owner, machine, log } = *self.job;
        let footprint = &log.footprint();
        let Some(id) = notes::vmid(footprint) else { return Ok(None) };
        let search = Search { api: self.api, owner, machine, footprint, id };
        self.api.outwait(&search.makers().await?, log).await?;

        let mut found = search.run().await?;
        if let Location::Ours(vm) = &found {
            let mut tasks = self.api.running_tasks(&vm.host).await?;
            tasks.retain(|task| task.subject == id.to_string() && CHANGING.contains(&&*task.kind));
            self.api.outwait(&tasks, log).await?;
            // Also when there was no task: one may have ended since the first look.
            found = search.run().await?;
        }
        match found {
            Location::Ours(vm) => Ok(Some(*vm)),
            Location::Gone => Ok(None),
            Location::Unknown(reason) => Err(Failure::site(reason).into()),
            Location::Unfinished { host } => {
                let failure = Failure::locked(format!("VM {id} on {host} is half made and locked"));
                let help = format!(
                    "if no task on {host} is still making it, run `qm unlock {id}` and \
                     `qm destroy {id}` there"
                );
                Err(Error::new(Kind::Busy, failure.help(help)))
            }
        }
    }

    async fn find_existing(&self) -> Outcome<Vm> {
        let gone = || {
            Failure::site(format!("the VM of {} no longer exists", self.job.machine.name))
                .help("run again to have it rebuilt")
        };
        Ok(self.find().await?.ok_or_else(gone)?)
    }

    /// Reads a VM that should be ours, as it is after a change.
    async fn read_ours(&self, host: &str, id: u32) -> Outcome<Vm> {
        let Job { owner, machine, log } = *self.job;
        let footprint = &log.footprint();
        let search = Search { api: self.api, owner, machine, footprint, id };
        match search.judge(Vm::read(self.api, host, id).await?) {
            Location::Ours(vm) => Ok(*vm),
            _ => Err(Error::new(Kind::Busy, Failure::site(format!("VM {id} changed under us")))),
        }
    }

    /// Stores one of the provider's notes, or drops it.
    async fn note(&self, key: &str, value: Option<&str>) -> Outcome<()> {
        let mut footprint = self.job.log.footprint();
        match value {
            Some(value) => footprint.notes.insert(key.to_owned(), value.to_owned()),
            None => footprint.notes.remove(key),
        };
        Ok(self.job.log.remember(footprint).await?)
    }

    /// Sends a call about `vm`, and waits until its work is done.
    async fn act(&self, method: Method, vm: &Vm, rest: &str, params: Params) -> Outcome<()> {
        let task = self.api.send(method, &vm.path(rest), params).await?;
        self.api.finish(task, self.job.log).await
    }
}
