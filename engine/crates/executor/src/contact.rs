//! First contact with a machine, and the keys that log in to it.

use std::time::Duration;

use poolwright_model::fleet::{ShellCall, SshLogin};
use poolwright_model::hardware::Image;
use poolwright_model::provider::Report;
use poolwright_model::state::{MachineRecord, Transition};
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;

use crate::lock;
use crate::step::{UnitAttempt, succeeded};
use crate::task::Task;
use crate::wait::patiently;

const KEYS_DEADLINE: Duration = Duration::from_secs(300);
const AGENT_DEADLINE: Duration = Duration::from_secs(60);

impl Task<'_> {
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
        let read = |_| self.read_guest_file(&record.machine, &path);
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
