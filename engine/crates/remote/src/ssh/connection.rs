//! One SSH connection per machine instance, made when it is needed and kept.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use poolwright_model::failure::{Doing, FailureKind};
use poolwright_model::fleet::{SshKey, SshLogin, Target};
use poolwright_model::{Failure, Result};
use russh::client::Msg;
use russh::keys::PublicKey;
use russh::{ChannelReadHalf, ChannelWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::keys;
use crate::dialer::Dialer;
use crate::handshake::{Greeting, Session, fingerprint, greet, log_in, log_in_with_agent};
use crate::tcp::authority;
use crate::waiting::{Transient, within};

const PARALLEL_ATTEMPTS: usize = 64;
/// sshd's `MaxSessions` is 10 by default.
const CHANNELS: usize = 8;
const OPEN: Duration = Duration::from_secs(15);

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

pub(crate) struct Connections {
    dialer: Dialer,
    attempts: Semaphore,
    slots: Mutex<HashMap<Uuid, Slot>>,
}

struct Connection {
    session: Session,
    target: Target,
    /// With the host key that the machine proved.
    login: SshLogin,
    channels: Arc<Semaphore>,
}

impl Connections {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self { dialer, attempts: Semaphore::new(PARALLEL_ATTEMPTS), slots: Mutex::default() }
    }

    /// Always logs in afresh, so that success shows the machine to be up now.
    pub(crate) async fn host_key(&self, target: &Target, login: &SshLogin) -> Result<String> {
        let connection = self.connect(target, login).await?;
        let key = connection.login.host_key.clone().unwrap_or_default();
        *self.slot(target).lock().await = Some(connection);
        Ok(key)
    }

    pub(super) async fn channel(&self, target: &Target, login: &SshLogin) -> Result<Channel> {
        let (connection, fresh) = self.connection(target, login, None).await?;
        match connection.clone().open().await {
            // The machine may have restarted since. Nothing has been asked of it yet.
            Err(_) if !fresh => {
                self.connection(target, login, Some(&connection)).await?.0.open().await
            }
            opened => opened,
        }
    }

    /// The kept connection, unless it is the `broken` one, and whether it is new.
    async fn connection(
        &self,
        target: &Target,
        login: &SshLogin,
        broken: Option<&Arc<Connection>>,
    ) -> Result<(Arc<Connection>, bool)> {
        if login.host_key.is_none() {
            return Err(Failure::step(format!(
                "the host key of {} is not pinned yet",
                target.machine
            ))
            .help("`engine run` pins it when it first reaches the machine"));
        }
        let slot = self.slot(target);
        let mut kept = slot.lock().await;
        kept.take_if(|kept| {
            !kept.serves(target, login) || broken.is_some_and(|broken| Arc::ptr_eq(broken, kept))
        });
        match &*kept {
            Some(connection) => Ok((connection.clone(), false)),
            None => Ok((kept.insert(self.connect(target, login).await?).clone(), true)),
        }
    }

    fn slot(&self, target: &Target) -> Slot {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.entry(target.instance).or_default().clone()
    }

    async fn connect(&self, target: &Target, login: &SshLogin) -> Result<Arc<Connection>> {
        let pinned = login.host_key.as_deref().map(PublicKey::from_openssh).transpose();
        let pinned = pinned.doing(format!("reading the pinned host key of {}", target.machine))?;
        let address = target.address.to_string();
        let peer = format!("{} at {}", target.machine, authority(&address, login.port));

        let _attempt = self.attempts.acquire().await.doing("waiting to connect")?;
        let stream = self.dialer.dial(&address, login.port).await?;
        let (mut session, host_key) = match greet(stream, pinned.as_slice(), &peer).await? {
            Greeting::Trusted(session, host_key) => (session, host_key),
            Greeting::Stranger(presented) => {
                let pinned = pinned.as_ref().map(fingerprint).unwrap_or_default();
                let keys = format!("recorded: {pinned}\noffered:  {}", fingerprint(&presented));
                return Err(target.changed_host_key().detail(keys));
            }
        };
        let accepted = match &login.key {
            SshKey::Private(key) => {
                log_in(&mut session, &login.user, keys::private(key)?, &peer).await?
            }
            SshKey::Agent => log_in_with_agent(&mut session, &login.user, &peer).await?,
        };
        if !accepted {
            return Err(Failure::transient(format!("{peer} refused the login of {}", login.user)).kind(FailureKind::Unauthorized)
                .help("cloud-init has not made the login: the image lacks it, has it disabled or cannot read its data; or another machine has the address"));
        }
        let host_key = match &login.host_key {
            Some(pinned) => pinned.clone(),
            None => host_key.to_openssh().doing("encoding a host key")?,
        };
        Ok(Arc::new(Connection {
            session,
            target: target.clone(),
            login: SshLogin { host_key: Some(host_key), ..login.clone() },
            channels: Arc::new(Semaphore::new(CHANNELS)),
        }))
    }
}

impl Connection {
    fn serves(&self, target: &Target, login: &SshLogin) -> bool {
        let ours = &self.login;
        !self.session.is_closed()
            && self.target == *target
            && (&ours.user, ours.port, &ours.host_key) == (&login.user, login.port, &login.host_key)
    }

    async fn open(self: Arc<Self>) -> Result<Channel> {
        let doing = format!("opening an SSH channel to {}", self.target.machine);
        let permit = self.channels.clone().acquire_owned().await.doing(&doing)?;
        // In a task of its own, so that a channel which opens after its caller has gone is closed.
        let opening = tokio::spawn(async move {
            let (reader, writer) = self.session.channel_open_session().await?.split();
            let writer = Arc::new(writer);
            Ok::<_, russh::Error>(Channel { reader, writer, _permit: permit })
        });
        within(OPEN, &doing, opening).await?.doing(&doing)?.transient(&doing)
    }
}

/// A session channel that is closed when it is dropped.
pub(super) struct Channel {
    reader: ChannelReadHalf,
    writer: Arc<ChannelWriteHalf<Msg>>,
    _permit: OwnedSemaphorePermit,
}

impl Channel {
    pub(super) fn halves(&mut self) -> (&mut ChannelReadHalf, &ChannelWriteHalf<Msg>) {
        (&mut self.reader, &self.writer)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let writer = self.writer.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { writer.close().await });
        }
    }
}
