//! The name of a plugin in an OCI registry.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const SCHEME: &str = "oci://";

/// `oci://HOST/PATH`, with `:TAG`, `@sha256:HEX` or both. The digest decides.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    /// With its port.
    pub host: String,
    pub path: String,
    pub tag: Option<String>,
    /// The SHA-256 of the manifest, in hex.
    pub digest: Option<String>,
}

impl Reference {
    /// `oci://HOST/PATH`.
    pub fn repository(&self) -> String {
        format!("{SCHEME}{}/{}", self.host, self.path)
    }

    /// Such a registry is spoken to without TLS, as other clients do.
    pub fn is_loopback(&self) -> bool {
        let (name, _) = split_port(&self.host);
        name == "localhost"
            || name.trim_matches(['[', ']']).parse().is_ok_and(|a: IpAddr| a.is_loopback())
    }
}

fn split_port(host: &str) -> (&str, Option<&str>) {
    match host.rsplit_once(':') {
        Some((name, port)) if !host.ends_with(']') => (name, Some(port)),
        _ => (host, None),
    }
}

fn split(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(first, rest)| (first, Some(rest)))
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |word: &str| {
            (1..=128).contains(&word.len())
                && !word.starts_with(['.', '-'])
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let parsed = || {
            let (host, rest) = text.strip_prefix(SCHEME)?.split_once('/')?;
            let (rest, digest) = split(rest, '@');
            let ((path, tag), (name, port)) = (split(rest, ':'), split_port(host));
            let digest = match digest {
                Some(digest) => Some(digest.strip_prefix("sha256:")?.to_ascii_lowercase()),
                None => None,
            };
            let is_sound = url::Host::parse(name).is_ok()
                && (is_word(name) || name.starts_with('['))
                && port.is_none_or(|port| port.parse::<u16>().is_ok())
                && path.split('/').all(is_word)
                && path == path.to_ascii_lowercase()
                && tag.map_or(digest.is_some(), is_word)
                && digest.iter().all(|d| d.len() == 64 && d.bytes().all(|b| b.is_ascii_hexdigit()));
            let (host, path, tag) = (host.to_ascii_lowercase(), path.into(), tag.map(Into::into));
            is_sound.then_some(Self { host, path, tag, digest })
        };
        // The text may hold a password, so it is not repeated.
        parsed().ok_or_else(|| {
            "expected `oci://HOST/PATH:TAG` or `oci://HOST/PATH@sha256:HEX`, with the path in lower case".into()
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repository())?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@sha256:{digest}"))
    }
}

impl TryFrom<String> for Reference {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_read_back_as_it_was_written() {
        let pinned = format!("oci://[::1]:5000/a/b:1.0@sha256:{}", "a".repeat(64));
        for (text, is_loopback) in [("oci://a.example/b-c:v1", false), (&pinned, true)] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!((&*reference.to_string(), reference.is_loopback()), (text, is_loopback));
        }
    }

    #[test]
    fn nothing_in_it_can_lead_elsewhere() {
        for rest in [
            "h/a",
            "h/a/../b:1",
            "u:p@h/a:1",
            "h/A:1",
            "h/a:1?x",
            "h/a%2f:1",
            "h/a@sha256:0",
            "/a:1",
        ] {
            assert!(format!("{SCHEME}{rest}").parse::<Reference>().is_err(), "{rest}");
        }
    }
}
