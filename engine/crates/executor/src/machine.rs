//! What the provider does to a machine as a whole.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::hardware::Addressing;
use poolwright_model::machine::Machine;
use poolwright_model::provider::{Job, Login, MachineLog, Report};
use poolwright_model::state::{Footprint, MachineRecord, Phase, SecretKey, Transition};
use poolwright_model::wit::bootstrap::Access;
use poolwright_model::wit::steps::{Moment, Text};
use poolwright_model::{Failure, Result, Secret};

use crate::step::UnitAttempt;
use crate::task::Task;
use crate::wait::patiently;

const DEFAULT_BOOT_SECONDS: u32 = 900;
const LOCK_DEADLINE: Duration = Duration::from_secs(600);

/// What a provider sees of the machine's record.
struct Log<'a> {
    task: &'a Task<'a>,
    boot_data: Option<&'a Text>,
}

impl Report for Log<'_> {
    fn progress(&self, message: &str) {
        self.task.progress(message);
    }

    fn warn(&self, message: &str) {
        self.task.warn(message);
    }
}

#[async_trait]
impl MachineLog for Log<'_> {
    fn footprint(&self) -> Footprint {
        self.task.record().map(|record| record.footprint).unwrap_or_default()
    }

    async fn remember(&self, footprint: Footprint) -> Result<()> {
        self.task.edit(|record| record.set_footprint(footprint)).await
    }

    async fn boot_data(&self) -> Result<Option<Secret>> {
        let Some(text) = self.boot_data else { return Ok(None) };
        let unit_attempt = UnitAttempt::new(self.task, self.task.record()?, Moment::Prepare);
        unit_attempt.render(text).await.map(Some)
    }

    async fn supplied_secret(&self, name: &str) -> Result<Arc<Secret>> {
        self.task.run.vault.required(&SecretKey::supplied(name)).await
    }

    fn applied_tags(&self) -> Vec<String> {
        self.task.record().map(|record| record.machine.hardware.tags.clone()).unwrap_or_default()
    }
}

/// Calls the provider's `$method` for the subject, as `$machine`.
macro_rules! provide {
    ($task:ident . $method:ident ($machine:expr, $boot_data:expr $(, $more:expr)?)) => {{
        let log = Log { task: $task, boot_data: $boot_data };
        let job = Job { owner: &$task.run.plan.record.owner, machine: $machine, log: &log };
        $task.run.context.provider.$method(&job $(, $more)?).await
    }};
}

impl Task<'_> {
    pub async fn create(&self, machine: &Machine, boot_data: Option<&Text>) -> Result<()> {
        let ssh = &self.run.plan.record.spec.ssh;
        let mut record = match self.run.ledger.find(&machine.name) {
            Some(record) if record.machine.instance == machine.instance => record,
            Some(_) => return Err(Failure::state("an earlier instance has not been deleted")),
            None => MachineRecord {
                authorized_keys: ssh.authorized_keys.clone(),
                ..MachineRecord::new(machine.clone())
            },
        };
        if record.authorized_keys != ssh.authorized_keys {
            // It may get an earlier attempt's keys or these.
            record.unsettled_keys.extend(ssh.authorized_keys.iter().cloned());
        }
        self.run.ledger.put_machine(MachineRecord { machine: machine.clone(), ..record }).await?;

        let mut login = None;
        if self.uses_ssh() {
            let key = self.run.vault.required(&SecretKey::ssh_key()).await?;
            let mut authorized_keys = vec![self.run.context.fleet.public_ssh_key(&key)?];
            authorized_keys.extend(ssh.authorized_keys.iter().cloned());
            login = Some(Login { user: ssh.user.clone(), authorized_keys });
        }
        provide!(self.create(machine, boot_data, login.as_ref()))?;
        self.edit(|record| record.life.apply(Transition::Created)).await
    }

    pub async fn update(&self, machine: &Machine, provider: bool, forget: &[String]) -> Result<()> {
        if provider {
            provide!(self.update(machine, None))?;
        }
        self.edit(|record| {
            record.machine = machine.clone();
            record.units.retain(|name, _| !forget.contains(name));
        })
        .await
    }

    pub async fn finish_install(&self) -> Result<()> {
        let record = self.record()?;
        provide!(self.finish_install(&record.machine, None))
    }

    pub async fn mark_used(&self) -> Result<()> {
        let record = self.record()?;
        provide!(self.mark_used(&record.machine, None))
    }

    pub async fn mark(&self) -> Result<()> {
        let record = self.record()?;
        provide!(self.mark(&record.machine, None))
    }

    pub async fn unmark(&self) -> Result<()> {
        let record = self.record()?;
        provide!(self.unmark(&record.machine, None))
    }

    pub async fn start(&self) -> Result<()> {
        let record = self.record()?;
        provide!(self.start(&record.machine, None))?;
        // Its lease may have run out while it was off.
        if record.phase() >= Phase::Booted {
            self.discover(&record.machine).await?;
        }
        if self.record()?.address_changes != record.address_changes {
            self.warn("it has a new address, which its services get from the next `engine run`");
        }
        Ok(())
    }

    /// Waits, with the machine still in service, for whatever would keep it from being stopped.
    pub async fn await_unlocked(&self) -> Result<()> {
        let machine = &self.record()?.machine;
        let attempt = |_| async { provide!(self.check_unlocked(machine, None)) };
        patiently("it to be unlocked", LOCK_DEADLINE, self, attempt).await
    }

    pub async fn stop(&self) -> Result<()> {
        let record = self.record()?;
        provide!(self.stop(&record.machine, None))
    }

    pub async fn migrate(&self, host: &str) -> Result<()> {
        let record = self.record()?;
        provide!(self.migrate(&record.machine, None, host))
    }

    pub async fn delete(&self) -> Result<()> {
        // From here on, nobody takes what is left of it for a machine that only needs starting.
        self.edit(|record| record.life.apply(Transition::DeletionBegun)).await?;
        let record = self.record()?;
        if !self.run.ledger.cluster(|c| c.has_abandoned(record.machine.instance)).await {
            provide!(self.delete(&record.machine, None))?;
        }
        self.run.ledger.forget_machine(self.subject()).await
    }

    /// The `boot-timeout` of the subject's pool, in seconds.
    pub fn boot_timeout(&self) -> Option<u32> {
        self.run.plan.record.spec.pools.get(&self.record().ok()?.machine.pool)?.boot_timeout
    }

    /// One of the waits for a machine that is starting.
    pub async fn await_boot<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        const SLOW: &str = "a machine that is only slow needs a longer `boot-timeout`";
        let limit = Duration::from_secs(self.boot_timeout().unwrap_or(DEFAULT_BOOT_SECONDS).into());
        let attempt = |_| async {
            attempt().await.map_err(|failure| match &failure.help {
                _ if !failure.transient => failure,
                Some(cause) => Failure { help: Some(format!("{cause}; {SLOW}")), ..failure },
                None => failure.help(SLOW),
            })
        };
        patiently(what, limit, self, attempt).await
    }

    pub async fn discover(&self, machine: &Machine) -> Result<()> {
        if machine.hardware.nics.iter().all(|nic| nic.addressing != Addressing::Discovered) {
            return Ok(());
        }
        self.await_boot("its address", || async { provide!(self.discover(machine, None)) }).await
    }

    pub async fn read_guest_file(&self, machine: &Machine, path: &str) -> Result<Option<String>> {
        provide!(self.read_guest_file(machine, None, path))
    }

    pub fn uses_ssh(&self) -> bool {
        self.run.plan.record.blueprint.access == Access::Ssh
    }
}
