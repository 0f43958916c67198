//! Turns a response into data or an error.

use std::collections::BTreeMap;

use hyper::ext::ReasonPhrase;
use poolwright_model::text::printable;
use poolwright_model::{Failure, FailureKind};
use reqwest::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Error, Kind, Outcome};

const NO_ANSWER: &str = "Proxmox did not answer";
pub const CONNECTION_HELP: &str = "check the address and the port (usually 8006) of the Proxmox \
                                   host, that it is up, and that no firewall keeps this computer out";
const MOST_BYTES: usize = 128 << 20;

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

#[derive(Default, Deserialize)]
struct ErrorBody {
    message: Option<String>,
    #[serde(default)]
    errors: BTreeMap<String, String>,
}

/// A successful answer. It is decoded last, so that a call is not compiled again for each type.
pub struct Reply {
    what: String,
    body: Vec<u8>,
}

impl Reply {
    pub fn data<T: DeserializeOwned>(&self) -> Outcome<T> {
        match serde_json::from_slice::<Envelope<T>>(&self.body) {
            Ok(envelope) => Ok(envelope.data),
            Err(error) => Err(unreadable(&self.what, &error)),
        }
    }
}

fn unreadable(what: &str, error: &serde_json::Error) -> Error {
    Failure::caused(format!("cannot read the answer to {what}"), error)
        .help("check that the endpoint is the API of Proxmox VE 8 or 9, usually on port 8006")
        .into()
}

pub async fn read(what: &str, mut response: Response) -> Outcome<Reply> {
    let status = response.status();
    let phrase = match response.extensions().get::<ReasonPhrase>() {
        Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
        None => status.canonical_reason().unwrap_or_default().to_owned(),
    };
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|e| unanswered(what, &e))? {
        if body.len() + chunk.len() > MOST_BYTES {
            return Err(Failure::site(format!("the answer to {what} is over 128 MiB")).into());
        }
        body.extend_from_slice(&chunk);
    }
    if !status.is_success() {
        return Err(refusal(what, status.as_u16(), phrase, &body));
    }
    Ok(Reply { what: what.to_owned(), body })
}

/// Before 8.4 the message is only in the status line.
fn refusal(what: &str, status: u16, phrase: String, body: &[u8]) -> Error {
    let parsed: ErrorBody = serde_json::from_slice(body).unwrap_or_default();
    let mut message = parsed.message.unwrap_or(phrase).trim().to_owned();
    for (parameter, error) in parsed.errors {
        message = format!("{message} ({parameter}: {})", error.trim());
    }
    let failure =
        Failure::site(format!("Proxmox answered {what} with {status}: {}", printable(&message)));
    match status {
        400 => Error::new(Kind::BadParameter, failure),
        401 => failure
            .kind(FailureKind::Unauthorized)
            .help("check the credentials; a token is `USER@REALM!NAME=SECRET`, and may expire")
            .into(),
        403 => Error::new(Kind::Denied, failure),
        595 => Error::new(Kind::Unreachable, failure),
        502..=504 | 596..=599 => Error::new(Kind::Lost, failure),
        _ => Error::new(Kind::of_message(&message), failure),
    }
}

/// Whether the host that was asked has done nothing, and another might.
pub fn is_out_of_service(error: &Error) -> bool {
    (error.kind == Kind::Unreachable && error.mentions(NO_ANSWER)) || error.mentions("no quorum")
}

pub fn unanswered(what: &str, error: &reqwest::Error) -> Error {
    let failure = Failure::caused(format!("{NO_ANSWER} {what}"), error);
    if !error.is_connect() {
        Error::new(Kind::Lost, failure)
    } else if failure.message.contains("certificate") {
        let help = "give the site the `fingerprint` that the host shows under System, \
                    Certificates, or its CA as `ca-file`";
        failure.kind(FailureKind::Untrusted).help(help).into()
    } else {
        Error::new(Kind::Unreachable, failure.help(CONNECTION_HELP))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_read_from_the_status_line_or_the_body() {
        let missing = "Configuration file 'nodes/a/qemu-server/100.conf' does not exist";
        assert_eq!(refusal("GET /", 500, missing.into(), b"").kind, Kind::NoSuchVm);

        let body = br#"{"data":null,"message":"VM is locked (backup)\n"}"#;
        assert_eq!(refusal("GET /", 500, "Internal Server Error".into(), body).kind, Kind::Busy);

        let body = br#"{"errors":{"cores":"too low\u001b[2J\n"}}"#;
        assert_eq!(
            refusal("PUT /x", 400, "Bad".into(), body).failure.message,
            "Proxmox answered PUT /x with 400: Bad (cores: too low\\u{1b}[2J)"
        );
    }
}
