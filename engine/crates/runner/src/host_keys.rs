//! Looking at a machine's SSH host key, and recording a new one at the user's word.

use std::net::IpAddr;

use poolwright_model::fleet::{SshKey, SshLogin};
use poolwright_model::state::{Journal, MachineRecord, SecretKey};
use poolwright_model::text::suggest;
use poolwright_model::{Failure, Result};
use poolwright_remote::fingerprint;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Runner;

/// A machine's host key, by its `SHA256:` fingerprints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostKey {
    pub machine: String,
    pub address: IpAddr,
    /// None if the machine has never been contacted.
    pub recorded: Option<String>,
    pub offered: String,
    /// Of the offered key, such as `ssh-ed25519`.
    pub algorithm: String,
}

impl HostKey {
    pub fn is_trusted(&self) -> bool {
        self.recorded.as_ref() == Some(&self.offered)
    }

    pub fn check_among(&self, fingerprints: &[String]) -> Result<()> {
        let Self { machine, offered, algorithm, .. } = self;
        if fingerprints.contains(offered) {
            return Ok(());
        }
        let message = format!("{machine} offers {offered}, not {}", fingerprints.join(" or "));
        Err(Failure::untrusted(message).help(format!(
            "its key is not trusted. Give the fingerprint of its {algorithm} key; if you did, \
             another machine answers at its address"
        )))
    }
}

impl Runner {
    /// Changes nothing.
    pub async fn host_key(&self, cluster: &str, machine: &str) -> Result<HostKey> {
        Ok(self.offer(cluster, machine).await?.0)
    }

    /// Records the key that the machine offers, if it has this `fingerprint`.
    pub async fn trust(
        &self,
        cluster: &str,
        machine: &str,
        fingerprint: &str,
        journal: &dyn Journal,
    ) -> Result<HostKey> {
        let (key, record) = self.offer(cluster, machine).await?;
        key.check_among(&[fingerprint.to_owned()])?;
        if !key.is_trusted() {
            journal.save_machine(&record).await?;
        }
        Ok(key)
    }

    /// With the machine's record as it would be with the offered key.
    async fn offer(&self, cluster: &str, machine: &str) -> Result<(HostKey, MachineRecord)> {
        let state = self.state(cluster).await?;
        let record = state.machines.get(machine).ok_or_else(|| {
            Failure::not_found(format!("there is no machine `{machine}`"))
                .help(suggest(machine, state.machines.keys().map(String::as_str)))
        })?;
        let own = self.store.secret(&self.tenant, cluster, &SecretKey::ssh_key()).await?;
        let flavour = &state.cluster.flavour;
        let own =
            own.ok_or_else(|| Failure::invalid(format!("the flavour `{flavour}` has no SSH")))?;

        // A login gives nothing away, and a machine that refuses the cluster's key is not ours.
        let login = SshLogin {
            host_key: None,
            ..record.ssh_login(&state.cluster.spec.ssh, SshKey::Private(own.into()))
        };
        let target = record.target()?;
        let line = self.site.fleet.host_key(&target, &login).await?;
        let key = HostKey {
            machine: machine.to_owned(),
            address: target.address,
            recorded: record.host_key.as_deref().map(fingerprint).transpose()?,
            offered: fingerprint(&line)?,
            algorithm: line.split(' ').next().unwrap_or_default().to_owned(),
        };
        // The cluster's other machines accept that login too.
        let has_it = |other: &&MachineRecord| other.host_key.as_ref() == Some(&line);
        if let Some(other) = state.machines.values().find(has_it).filter(|_| !key.is_trusted()) {
            let (address, other) = (key.address, &other.machine.name);
            return Err(Failure::untrusted(format!("{address} offers the host key of {other}"))
                .help(format!("{other} has taken the address of {machine}; give each its own")));
        }
        Ok((key, MachineRecord { host_key: Some(line), ..record.clone() }))
    }
}
