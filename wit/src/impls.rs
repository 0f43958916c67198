//! Small conveniences on the generated types, for both sides of the contract.

use std::fmt;

use crate::bootstrap::{Endpoint, Taint, TaintEffect};
use crate::common::Problem;
use crate::guarding::Finding;
use crate::steps::{Part, Reference, Source, Text, Transform};

impl Problem {
    /// A problem with the value at `path`, a JSON pointer into the cluster document.
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into(), help: None }
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

impl Finding {
    /// Points it at `path`, a JSON pointer into the cluster document.
    #[must_use]
    pub fn at(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl Text {
    /// Text with nothing in it.
    pub fn empty() -> Self {
        Self { parts: Vec::new() }
    }

    /// Appends `more`. Neighbouring literals are joined, so equal texts compare equal.
    #[must_use]
    pub fn then(mut self, more: impl Into<Text>) -> Self {
        for part in more.into().parts {
            match (self.parts.last_mut(), part) {
                (Some(Part::Literal(last)), Part::Literal(next)) => last.push_str(&next),
                (_, part) => self.parts.push(part),
            }
        }
        self
    }

    /// The references in this text, in order.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Literal(_) => None,
            Part::Reference(reference) => Some(reference),
        })
    }
}

impl Reference {
    /// A reference to the secret `name`.
    pub fn secret(name: impl Into<String>) -> Self {
        Source::Secret(name.into()).into()
    }

    /// Passes the value through `transform`.
    #[must_use]
    pub fn with(mut self, transform: Transform) -> Self {
        self.transforms.push(transform);
        self
    }
}

impl From<Source> for Reference {
    fn from(source: Source) -> Self {
        Self { source, transforms: Vec::new() }
    }
}

impl From<Reference> for Text {
    fn from(reference: Reference) -> Self {
        Self { parts: vec![Part::Reference(reference)] }
    }
}

impl From<String> for Text {
    fn from(literal: String) -> Self {
        Self { parts: vec![Part::Literal(literal)] }
    }
}

impl From<&str> for Text {
    fn from(literal: &str) -> Self {
        literal.to_owned().into()
    }
}

impl From<&String> for Text {
    fn from(literal: &String) -> Self {
        literal.clone().into()
    }
}

/// Shows each reference as a placeholder, such as `«secret token»`.
impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Literal(literal) => f.write_str(literal),
            Part::Reference(reference) => match &reference.source {
                Source::Secret(name) => write!(f, "«secret {name}»"),
                Source::Address(machine) => write!(f, "«address of {machine}»"),
                Source::Mac(nic) => write!(f, "«MAC of NIC {nic}»"),
                Source::PublicEndpoint => f.write_str("«public address of the endpoint»"),
                Source::PublicAddress => f.write_str("«public address»"),
                Source::ControlPlaneAddress => f.write_str("«address of a control plane»"),
            },
        })
    }
}

/// `HOST:PORT`, with brackets around an IPv6 address.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// As Kubernetes spells it.
impl fmt::Display for TaintEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        })
    }
}

/// `KEY=VALUE:EFFECT`, as `kubectl taint` takes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}:{}", self.key, self.effect),
            None => write!(f, "{}:{}", self.key, self.effect),
        }
    }
}
