//! A user's own SSH session on a machine.

use poolwright_model::fleet::{SshKey, SshLogin, Target};
use poolwright_model::site::Site;
use poolwright_model::state::{MachineRecord, SecretKey, State};
use poolwright_model::{Failure, Result};
use poolwright_remote::{Dialer, Remote};
use poolwright_state::Store;

pub struct Shell {
    target: Target,
    login: SshLogin,
}

impl Shell {
    pub async fn to(store: &Store, state: &State, record: &MachineRecord) -> Result<Self> {
        let cluster = &state.cluster;
        let key = store
            .secret(&cluster.owner.tenant, &cluster.owner.cluster, &SecretKey::ssh_key())
            .await?;
        let key = key.ok_or_else(|| {
            Failure::invalid(format!("the flavour `{}` has no SSH", cluster.flavour))
        })?;
        if record.host_key.is_none() {
            return Err(Failure::invalid(format!(
                "{} has not been contacted, so its host key is unknown",
                record.machine.name
            ))
            .help("finish building it with `engine run`, without --skip-bootstrap"));
        }
        Ok(Self {
            target: record.target()?,
            login: record.ssh_login(&cluster.spec.ssh, SshKey::Private(key.into())),
        })
    }

    /// Runs `command`, or else a login shell, on this terminal, and returns its exit status.
    pub async fn open(&self, site: Site, command: &[String]) -> Result<i32> {
        let remote = Remote::new(Dialer::new(site.bastion, &site.policy.grants));
        remote.interactive(&self.target, &self.login, command).await
    }
}
