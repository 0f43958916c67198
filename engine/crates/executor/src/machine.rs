//! Actions on a machine as a whole: what the provider does, and first contact.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::fleet::{ShellCall, SshLogin};
use poolwright_model::hardware::{Addressing, Image};
use poolwright_model::machine::Machine;
use poolwright_model::provider::{Job, Login, MachineLog, Report};
use poolwright_model::state::{Footprint, MachineRecord, Phase, SecretKey, Transition};
use poolwright_model::wit::bootstrap::Access;
use poolwright_model::wit::steps::{Moment, Text};
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;

use crate::lock;
use crate::step::{UnitAttempt, succeeded};
use crate::task::Task;
use crate::wait::patiently;

const DEFAULT_BOOT_SECONDS: u32 = 900;
const KEYS_DEADLINE: Duration = Duration::from_secs(300);
const AGENT_DEADLINE: Duration = Duration::from_secs(60);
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
    async fn await_boot<T, F: Future<Output = Result<T>>>(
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

    async fn discover(&self, machine: &Machine) -> Result<()> {
        if machine.hardware.nics.iter().all(|nic| nic.addressing != Addressing::Discovered) {
            return Ok(());
        }
        self.await_boot("its address", || async { provide!(self.discover(machine, None)) }).await
    }

    pub async fn reach(&self) -> Result<()> {
        self.discover(&self.record()?.machine).await?;
        if self.uses_ssh() {
            let record = self.record()?;
            if record.host_key.is_none() {
                let (target, login) = (record.target()?, self.ssh_login(&record).await?);
                let connect = || self.run.context.fleet.host_key(&target, &login);
                let key = self.await_boot(&format!("SSH at {}", target.address), connect).await?;
                Box::pin(self.confirm_host_key(&record, &key)).await?;
                self.edit(|record| record.host_key = Some(key)).await?;
            }
            let (unit_attempt, what) =
                (UnitAttempt::new(self, self.record()?, Moment::Prepare), "first boot");
            let ask = || unit_attempt.shell(&unit_attempt.subject, what, ShellCall::AwaitBoot);
            let found = succeeded(self.await_boot(what, ask).await?, what)?;
            let found = String::from_utf8_lossy(found.expose_secret());
            self.inspect(&record.machine.hardware.image, &found)?;
        }
        self.edit(|record| record.life.apply(Transition::Booted)).await
    }

    /// Compares the key that was offered over the network with the one on the machine's own disk.
    async fn confirm_host_key(&self, record: &MachineRecord, offered: &str) -> Result<()> {
        let kind =
            ["ed25519", "ecdsa"].into_iter().find(|kind| key_words(offered)[0].contains(kind));
        let path = format!("/etc/ssh/ssh_host_{}_key.pub", kind.unwrap_or("rsa"));
        let read = |_| async { provide!(self.read_guest_file(&record.machine, None, &path)) };
        match patiently("its guest agent", AGENT_DEADLINE, self, read).await {
            Ok(Some(own)) if key_words(&own) != key_words(offered) => {
                let (name, address) = (self.subject(), record.target()?.address);
                let message = format!("{address} offers another host key than {path} on {name}");
                Err(Failure::untrusted(message).help(format!(
                    "another machine may have that address, and nothing was sent to it. If its \
                     sshd keeps its keys elsewhere, use `engine trust {name}`"
                )))
            }
            Ok(_) => Ok(()),
            Err(failure) => {
                self.warn(&format!("its host key is trusted as it was first offered: {failure}"));
                Ok(())
            }
        }
    }

    fn inspect(&self, image: &Image, found: &str) -> Result<()> {
        let mut lines = found.lines();
        let mut next = || lines.next().unwrap_or_default().trim();
        let (os, arch, machine_id, error) = (next(), next(), next(), next());
        // The login works, and the steps may well do without whatever else first boot was to do.
        if !error.is_empty() {
            self.warn(&format!(
                "cloud-init ended with {error}; /var/log/cloud-init-output.log on the machine has more"
            ));
        }
        if !os.split_whitespace().any(|id| id == image.os) || arch != image.arch {
            let (os_wanted, arch_wanted) = (&image.os, &image.arch);
            let message =
                format!("it runs `{os}` on `{arch}`, not `{os_wanted}` on `{arch_wanted}`");
            return Err(Failure::invalid(message)
                .help("set `image.os` and `image.arch`, or use another image"));
        }
        let twin =
            lock(&self.run.machine_ids).insert(machine_id.to_owned(), self.subject().to_owned());
        if let Some(twin) = twin.filter(|twin| !machine_id.is_empty() && twin != self.subject()) {
            self.warn(&format!(
                "it has the machine ID of {twin}; empty /etc/machine-id in the template"
            ));
        }
        Ok(())
    }

    pub async fn authorize_keys(&self, keys: &[String]) -> Result<()> {
        let mut remove = self.record()?.maybe_authorized();
        remove.retain(|key| !keys.contains(key));
        // Noted first, so that a key added by a run that is cut short can still be revoked.
        self.edit(|record| record.unsettled_keys = [keys, &remove].concat()).await?;
        let (unit_attempt, what) = (UnitAttempt::new(self, self.record()?, Moment::Prepare), "SSH");
        let call = || ShellCall::AuthorizeKeys { add: keys.to_vec(), remove: remove.clone() };
        let attempt = |_| unit_attempt.shell(&unit_attempt.subject, what, call());
        succeeded(patiently(what, KEYS_DEADLINE, self, attempt).await?, what)?;
        self.edit(|r| (r.authorized_keys, r.unsettled_keys) = (keys.to_vec(), Vec::new())).await
    }

    fn uses_ssh(&self) -> bool {
        self.run.plan.record.blueprint.access == Access::Ssh
    }

    pub async fn ssh_login(&self, record: &MachineRecord) -> Result<SshLogin> {
        let key = self.run.vault.ssh_key(self.run.context.login).await?;
        Ok(record.ssh_login(&self.run.plan.record.spec.ssh, key))
    }
}

/// A public key's type and data, without its comment.
fn key_words(line: &str) -> [&str; 2] {
    let mut words = line.split_whitespace();
    [(); 2].map(|()| words.next().unwrap_or_default())
}
