//! One shared SSH connection to the site's bastion, which forwards all the others.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::site::Bastion;
use poolwright_model::{Failure, Result};
use russh::ChannelOpenFailure;
use russh::keys::known_hosts::known_host_keys;
use russh::keys::{PublicKey, load_secret_key};
use tokio::sync::Mutex;

use crate::handshake::{Greeting, Session, fingerprint, greet, log_in, log_in_with_agent};
use crate::tcp::{Stream, authority, direct, timed_out};
use crate::waiting::Transient;

const FORWARD: Duration = Duration::from_secs(15);

pub(crate) struct Tunnel {
    bastion: Bastion,
    name: String,
    session: Mutex<Option<Arc<Session>>>,
}

impl Tunnel {
    pub(crate) fn new(bastion: Bastion) -> Self {
        let name = format!("the bastion {}", authority(&bastion.host, bastion.port));
        Self { bastion, name, session: Mutex::default() }
    }

    pub(crate) async fn open(&self, host: &str, port: u16) -> Result<Stream> {
        let session = self.session().await?;
        let doing = format!("connecting to {} through {}", authority(host, port), self.name);
        let host = host.to_owned();
        // In a task of its own, so that a channel which opens after its caller has gone is closed.
        let opening = tokio::spawn(async move {
            let channel = session.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
            channel.await.map(russh::Channel::into_stream)
        });
        let opened = tokio::time::timeout(FORWARD, opening).await;
        match opened.map_err(|_| timed_out().during(&doing))?.doing(&doing)? {
            Ok(stream) => Ok(Box::new(stream)),
            Err(russh::Error::ChannelOpenFailure(
                ChannelOpenFailure::AdministrativelyProhibited,
            )) => Err(Failure::unauthorized(format!("{doing}: it does not allow the forwarding"))
                .help("check `AllowTcpForwarding` and `PermitOpen` in its sshd_config")),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed)) => {
                Err(Failure::unreachable(format!("{doing}: it has no route, or was refused")).help(
                    "the machine is off, is on a network that the bastion cannot reach, or has not \
                     started the service; the log of the bastion's sshd tells which",
                ))
            }
            Err(error) => Err(error).transient(doing),
        }
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut kept = self.session.lock().await;
        match &*kept {
            Some(session) if !session.is_closed() => Ok(session.clone()),
            _ => Ok(kept.insert(Arc::new(self.connect().await?)).clone()),
        }
    }

    async fn connect(&self) -> Result<Session> {
        let Self { bastion, name, .. } = self;
        let trusted = self.trusted_keys()?;
        let stream = direct(&bastion.host, bastion.port).await.map_err(|failure| {
            failure.during(name).help("check `bastion.address` in the site file, and that it is up")
        })?;
        let mut session = match greet(stream, &trusted, name).await? {
            Greeting::Trusted(session, _) => session,
            Greeting::Stranger(key) => {
                return Err(Failure::untrusted(format!("{name} has an unexpected host key"))
                    .detail(format!("it presented {}", fingerprint(&key)))
                    .help("if its key was changed on purpose, update `bastion.host-key` in the site file, or known_hosts"));
            }
        };
        let (accepted, offered) = match &bastion.key_file {
            Some(file) => (self.log_in_with_file(&mut session, file).await?, "`bastion.key-file`"),
            None => {
                let help = "start an agent, or set `bastion.key-file` in the site file";
                let accepted = log_in_with_agent(&mut session, &bastion.user, name).await;
                (accepted.map_err(|failure| failure.help(help))?, "the SSH agent's keys")
            }
        };
        if !accepted {
            return Err(Failure::unauthorized(format!(
                "{name} refused {offered} for {}",
                bastion.user
            ))
            .help("check `bastion.user` and `bastion.key-file` in the site file"));
        }
        Ok(session)
    }

    /// Never empty: a bastion is not trusted on first contact.
    fn trusted_keys(&self) -> Result<Vec<PublicKey>> {
        let Self { bastion, name, .. } = self;
        if let Some(line) = &bastion.host_key {
            return Ok(vec![PublicKey::from_openssh(line).doing("reading `bastion.host-key`")?]);
        }
        let known = known_host_keys(&bastion.host, bastion.port).doing("reading known_hosts")?;
        if known.is_empty() {
            return Err(Failure::untrusted(format!("the host key of {name} is not known")).help(
                "set `bastion.host-key` in the site file, or connect once with ssh so that ~/.ssh/known_hosts has it",
            ));
        }
        Ok(known.into_iter().map(|(_line, key)| key).collect())
    }

    async fn log_in_with_file(&self, session: &mut Session, file: &Path) -> Result<bool> {
        let key = load_secret_key(file, None).map_err(|error| {
            Failure::caused(format!("reading the bastion's key {}", file.display()), &error).help(
                "for a key with a passphrase, add it to the SSH agent and leave `key-file` out",
            )
        })?;
        log_in(session, &self.bastion.user, key, &self.name).await
    }
}
