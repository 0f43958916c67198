//! The start of an SSH connection, to a machine or to a bastion.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use russh::client::{self, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{
    Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
};

use crate::tcp::Stream;
use crate::waiting::{Transient, within};

const HANDSHAKE: Duration = Duration::from_secs(30);
/// A peer that misses three of these in a row is given up.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// Long enough for the user to confirm a signature.
const AGENT: Duration = Duration::from_secs(60);

pub(crate) type Session = Handle<HostCheck>;

pub(crate) enum Greeting {
    Trusted(Session, PublicKey),
    /// The server's key is none of the trusted ones. Nothing was sent to it.
    Stranger(PublicKey),
}

pub(crate) struct HostCheck {
    trusted: Vec<PublicKey>,
    presented: Arc<OnceLock<PublicKey>>,
}

impl client::Handler for HostCheck {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        key: &PublicKeyOrCertificate,
    ) -> Result<bool, russh::Error> {
        let key = self.presented.get_or_init(|| key.public_key());
        Ok(self.trusted.is_empty() || self.trusted.iter().any(|t| t.key_data() == key.key_data()))
    }
}

/// Exchanges keys with `peer`. With no `trusted` keys, any is accepted.
pub(crate) async fn greet(stream: Stream, trusted: &[PublicKey], peer: &str) -> Result<Greeting> {
    let mut config = client::Config::default();
    config.keepalive_interval = Some(KEEPALIVE);
    // A server has a key of each kind: ask first for the kinds that can be recognised.
    config.preferred.key.to_mut().sort_by_key(|offered| {
        !trusted.iter().any(|key| match key.algorithm() {
            Algorithm::Rsa { .. } => matches!(offered, Algorithm::Rsa { .. }),
            kind => kind == *offered,
        })
    });
    let presented = Arc::new(OnceLock::new());
    let check = HostCheck { trusted: trusted.to_vec(), presented: presented.clone() };
    let doing = format!("starting SSH with {peer}");
    let session =
        within(HANDSHAKE, &doing, client::connect_stream(Arc::new(config), stream, check));
    let no_ssh = |failure: Failure| {
        failure.help("the port is open, but sshd is overloaded or something else listens there")
    };
    let session = session.await.map_err(no_ssh)?;
    match (session, presented.get().cloned()) {
        (Ok(session), Some(key)) => Ok(Greeting::Trusted(session, key)),
        (Err(russh::Error::UnknownKey), Some(key)) => Ok(Greeting::Stranger(key)),
        (Ok(_), None) => Err(russh::Error::UnknownKey).transient(doing),
        (Err(error), _) => Err(error).transient(doing).map_err(no_ssh),
    }
}

/// Whether the server lets `user` in with `key`.
pub(crate) async fn log_in(
    session: &mut Session,
    user: &str,
    key: PrivateKey,
    peer: &str,
) -> Result<bool> {
    let doing = format!("logging in to {peer}");
    let attempt = async {
        let hash = signature_hash(session, key.public_key()).await;
        session.authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(key), hash)).await
    };
    Ok(within(HANDSHAKE, &doing, attempt).await?.transient(&doing)?.success())
}

/// The same with any key of the SSH agent's.
pub(crate) async fn log_in_with_agent(
    session: &mut Session,
    user: &str,
    peer: &str,
) -> Result<bool> {
    let attempt = async {
        let mut agent = AgentClient::connect_env().await.doing("reaching the SSH agent")?;
        for identity in agent.request_identities().await.doing("listing the SSH agent's keys")? {
            let hash = signature_hash(session, &identity.public_key()).await;
            let answer = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    session.authenticate_publickey_with(user, key, hash, &mut agent).await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    session.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                }
            };
            if answer.doing(format!("logging in to {peer}"))?.success() {
                return Ok(true);
            }
        }
        Ok(false)
    };
    within(AGENT, "asking the SSH agent", attempt).await?
}

async fn signature_hash(session: &Session, key: &PublicKey) -> Option<HashAlg> {
    if !key.algorithm().is_rsa() {
        return None;
    }
    session.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256))
}

pub(crate) fn fingerprint(key: &PublicKey) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}
