//! Puts the engine's key on machines that run already, and takes it off again.

use std::time::Duration;

use poolwright_model::fleet::{ShellCall, SshKey};
use poolwright_model::state::SecretKey;
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, FailureKind, Result};

use crate::step::{UnitAttempt, succeeded};
use crate::task::Task;
use crate::wait::patiently;

const DEADLINE: Duration = Duration::from_secs(60);
const WHAT: &str = "SSH";

impl Task<'_> {
    pub async fn authorize_engine(&self) -> Result<()> {
        let (record, fleet) = (self.record()?, self.run.context.fleet);
        let key = self.run.vault.required(&SecretKey::ssh_key()).await?;
        let line = fleet.public_ssh_key(&key)?;
        let unit_attempt = UnitAttempt::new(self, record.clone(), Moment::Prepare);
        let call = || ShellCall::AuthorizeKeys { add: vec![line.clone()], remove: Vec::new() };
        let attempt = |_| unit_attempt.shell(&record, WHAT, call());
        succeeded(patiently(WHAT, DEADLINE, self, attempt).await?, WHAT)?;

        let login = record.ssh_login(&self.run.plan.record.spec.ssh, SshKey::Private(key));
        fleet.host_key(&record.target()?, &login).await.map(drop).map_err(|failure| {
            failure.help("its sshd must read the login's ~/.ssh/authorized_keys, and take Ed25519")
        })
    }

    pub async fn revoke_engine(&self) -> Result<()> {
        // An adoption was cut short before it had made the key.
        if self.run.context.journal.secret(&SecretKey::ssh_key()).await?.is_none() {
            return Ok(());
        }
        let unit_attempt = UnitAttempt::new(self, self.record()?, Moment::Prepare);
        let attempt = |_| async {
            match unit_attempt.shell(&unit_attempt.subject, WHAT, ShellCall::RevokeOwnKey).await {
                // An earlier run has removed it, or never added it.
                Err(Failure { kind: FailureKind::Unauthorized, .. }) => Ok(()),
                reply => succeeded(reply?, WHAT).map(drop),
            }
        };
        patiently(WHAT, DEADLINE, self, attempt).await.map_err(|failure| {
            failure.help("with --skip-bootstrap no machine is contacted, and each keeps the key")
        })
    }
}
