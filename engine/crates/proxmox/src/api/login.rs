//! API tokens, and tickets that all requests share.

use std::sync::Arc;
use std::time::Duration;

use poolwright_model::Failure;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::wire::Number;
use super::{Error, Outcome, REQUEST_DEADLINE, reply};
use crate::ProxmoxCredentials;

/// A refused password is not sent again for this long, however many requests are waiting.
const REFUSAL_LASTS: Duration = Duration::from_secs(60);

/// The headers that authenticate a request.
pub type Pass = Arc<HeaderMap>;

pub enum Authenticator {
    Token { name: String, pass: Pass },
    Password { username: String, password: SecretString, session: Mutex<Session> },
}

pub enum Session {
    NotStarted,
    Open(Pass),
    Refused(Instant, Error),
}

#[derive(Deserialize)]
struct Ticket {
    ticket: SecretString,
    #[serde(rename = "CSRFPreventionToken")]
    csrf: Option<SecretString>,
    #[serde(rename = "NeedTFA", default)]
    needs_second_factor: Number,
}

impl Authenticator {
    pub fn new(credentials: &ProxmoxCredentials) -> Result<Self, Failure> {
        match credentials {
            ProxmoxCredentials::Token(token) => {
                let token = token.expose_secret().trim();
                let name = token.split_once('=').map(|(name, _)| name);
                let name = name.filter(|name| name.contains('@') && name.contains('!'));
                let name = name.ok_or_else(|| {
                    Failure::unauthorized(
                        "the Proxmox token is not of the form `USER@REALM!NAME=SECRET`",
                    )
                    .help("join the token's ID and its secret with `=`, in single quotes")
                })?;
                let pass = pass([("authorization", format!("PVEAPIToken={token}"))])?;
                Ok(Self::Token { name: name.to_owned(), pass })
            }
            ProxmoxCredentials::Password { username, password } => Ok(Self::Password {
                username: username.clone(),
                password: password.clone(),
                session: Mutex::new(Session::NotStarted),
            }),
        }
    }

    pub fn principal(&self) -> &str {
        match self {
            Self::Token { name, .. } | Self::Password { username: name, .. } => name,
        }
    }

    pub fn can_log_in_again(&self) -> bool {
        matches!(self, Self::Password { .. })
    }

    /// Logs in if there is no ticket, or only the `refused` one.
    pub async fn pass(
        &self,
        http: &reqwest::Client,
        root: &str,
        refused: Option<&Pass>,
    ) -> Outcome<Pass> {
        let (username, password, session) = match self {
            Self::Token { pass, .. } => return Ok(pass.clone()),
            Self::Password { username, password, session } => (username, password, session),
        };
        let mut session = session.lock().await;
        match &*session {
            Session::Open(pass) if !refused.is_some_and(|refused| Arc::ptr_eq(pass, refused)) => {
                return Ok(pass.clone());
            }
            Session::Refused(at, error) if at.elapsed() < REFUSAL_LASTS => {
                return Err(error.clone());
            }
            _ => {}
        }
        let outcome = log_in(http, root, username, password).await;
        match &outcome {
            Ok(pass) => *session = Session::Open(pass.clone()),
            Err(error) if error.kind.is_silence() => {}
            Err(error) => *session = Session::Refused(Instant::now(), error.clone()),
        }
        outcome
    }
}

async fn log_in(
    http: &reqwest::Client,
    root: &str,
    username: &str,
    password: &SecretString,
) -> Outcome<Pass> {
    let what = "POST /access/ticket";
    let response = http
        .post(format!("{root}/access/ticket"))
        .form(&[("username", username), ("password", password.expose_secret())])
        .timeout(REQUEST_DEADLINE)
        .send()
        .await
        .map_err(|error| reply::unanswered(what, &error))?;
    if response.status() == StatusCode::UNAUTHORIZED {
        return Err(Failure::unauthorized(format!("Proxmox refused the password of `{username}`"))
            .help("the user name includes its realm, as in `root@pam`")
            .into());
    }
    let ticket: Ticket = reply::read(what, response).await?.data()?;
    let Some(csrf) = ticket.csrf.filter(|_| !ticket.needs_second_factor.is_set()) else {
        return Err(Failure::unauthorized(format!("`{username}` needs a second factor to log in"))
            .help("use an API token")
            .into());
    };
    Ok(pass([
        ("cookie", format!("PVEAuthCookie={}", ticket.ticket.expose_secret())),
        ("csrfpreventiontoken", csrf.expose_secret().to_owned()),
    ])?)
}

fn pass<const N: usize>(headers: [(&'static str, String); N]) -> Result<Pass, Failure> {
    let mut pass = HeaderMap::new();
    for (name, value) in headers {
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            Failure::unauthorized("the Proxmox credentials hold a control character")
        })?;
        value.set_sensitive(true);
        pass.insert(HeaderName::from_static(name), value);
    }
    Ok(Arc::new(pass))
}
