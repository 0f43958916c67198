//! What a failed call means for the caller, and when work is tried again.

use std::fmt;

use poolwright_model::provider::Report;
use poolwright_model::retry::{Patience, retry_and_tell};
use poolwright_model::{Failure, FailureKind};

pub type Outcome<T> = Result<T, Error>;

#[derive(Debug, Clone)]
pub struct Error {
    pub kind: Kind,
    pub failure: Box<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// No answer came, so the call may or may not have had its effect.
    Lost,
    /// The call never reached the host that it was meant for.
    Unreachable,
    /// Something else holds a lock, or changed the VM first.
    Busy,
    Denied,
    BadParameter,
    /// The host that was asked has no such VM.
    NoSuchVm,
    Other,
}

impl Kind {
    /// Proxmox gives most failures the same status, so only their words tell them apart.
    pub fn of_message(message: &str) -> Self {
        const BUSY: [&str; 6] = [
            "can't lock file",
            "got lock request timeout",
            "got lock timeout",
            "locked command timed out",
            "VM is locked",
            "checksum mismatch (file change",
        ];
        if BUSY.iter().any(|words| message.contains(words)) {
            Self::Busy
        } else if message.contains("Configuration file") && message.contains("does not exist") {
            Self::NoSuchVm
        } else {
            Self::Other
        }
    }

    /// Whether [`persist`] tries again.
    pub fn is_passing(self) -> bool {
        !matches!(self, Self::Denied | Self::BadParameter | Self::Other)
    }

    pub fn is_silence(self) -> bool {
        matches!(self, Self::Lost | Self::Unreachable)
    }
}

impl Error {
    pub fn new(kind: Kind, failure: Failure) -> Self {
        Self { kind, failure: Box::new(failure) }
    }

    pub fn mentions(&self, words: &str) -> bool {
        self.failure.message.contains(words)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(Kind::Other, failure)
    }
}

impl From<Error> for Failure {
    fn from(Error { kind, failure }: Error) -> Self {
        match kind {
            Kind::Lost | Kind::Unreachable => failure.kind(FailureKind::Unreachable),
            Kind::Busy => failure.kind(FailureKind::Locked),
            Kind::Denied => failure.kind(FailureKind::Unauthorized),
            Kind::BadParameter | Kind::NoSuchVm | Kind::Other => failure.or_kind(FailureKind::Site),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure.fmt(f)
    }
}

/// Repeats `attempt` while the cause may go away. A call is never just sent again: each attempt
/// starts by looking at what the last one left behind.
pub async fn persist<T, F: Future<Output = Outcome<T>>>(
    report: &dyn Report,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    let patience = |error: &Error| match error.kind {
        Kind::Busy => Patience::Lock,
        Kind::Lost | Kind::Unreachable | Kind::NoSuchVm => Patience::Brief,
        Kind::Denied | Kind::BadParameter | Kind::Other => Patience::None,
    };
    let mut attempts = 1;
    let tell = |error: &Error| {
        attempts += 1;
        report.progress(&format!("trying again: {error}"));
    };
    let outcome = retry_and_tell(attempt, patience, tell).await;
    outcome.map_err(|error| match patience(&error) {
        Patience::None => error.into(),
        _ => Failure::from(error).during(format!("gave up after {attempts} attempts")),
    })
}
