//! People and their roles.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each includes those before it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    View,
    Plan,
    Apply,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Plan => "plan",
            Self::Apply => "apply",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let roles = [Self::View, Self::Plan, Self::Apply, Self::Admin];
        let role = roles.into_iter().find(|role| role.name() == text);
        role.ok_or_else(|| "choose from: view, plan, apply, admin".to_owned())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Right {
    pub role: Role,
    /// The clusters that the role is for. By default, all of the tenant's.
    pub clusters: Option<Vec<String>>,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.role.name())?;
        self.clusters.iter().try_for_each(|names| write!(f, " on {}", names.join(", ")))
    }
}

/// Or a program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    /// A token's ID, `oidc:` and a person's subject, `operator` or `server`.
    pub id: String,
    pub name: Option<String>,
}

impl Person {
    /// A second token, or a token beside a login, does not make a second person.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let names = self.name.as_ref().zip(other.name.as_ref());
        self.id == other.id || names.is_some_and(|(a, b)| a.to_lowercase() == b.to_lowercase())
    }
}

impl fmt::Display for Person {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_ref().unwrap_or(&self.id))
    }
}

/// Who does something, and for which tenant.
#[derive(Debug, Clone)]
pub struct Actor {
    pub tenant: String,
    pub person: Person,
}

impl Actor {
    pub fn operator(tenant: &str) -> Self {
        Self::unnamed(tenant, "operator")
    }

    pub fn unnamed(tenant: &str, id: &str) -> Self {
        Self { tenant: tenant.to_owned(), person: Person { id: id.to_owned(), name: None } }
    }
}
