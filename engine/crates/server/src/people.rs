//! Who makes a request, and what they may do.

use std::fmt;

use axum::http::StatusCode;
use poolwright_model::grants::allows;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Answer, Error};
use crate::tenant::Tenant;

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

/// Whoever made a request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub actor: Actor,
    pub rights: Vec<Right>,
    /// The role that the request's route takes.
    pub needs: Role,
    pub tenant: Tenant,
}

impl Caller {
    /// With every right, and needing nobody else's approval.
    pub fn operator(name: &str, mut tenant: Tenant) -> Self {
        tenant.approval.separate = false;
        let rights = vec![Right { role: Role::Admin, clusters: None }];
        Self { actor: Actor::operator(name), rights, needs: Role::Admin, tenant }
    }

    fn best(&self, counts: impl Fn(&Right) -> bool) -> Option<Role> {
        self.rights.iter().filter(|right| counts(right)).map(|right| right.role).max()
    }

    /// A run that has yet to name its cluster has an empty one, which no limited right covers.
    pub fn has(&self, role: Role, cluster: &str) -> bool {
        self.best(|right| allows(&right.clusters, cluster)) >= Some(role)
    }

    /// The clusters on which it has the role. None: all.
    pub fn scope(&self, role: Role) -> Option<Vec<String>> {
        let rights = self.rights.iter().filter(|right| right.role >= role);
        rights
            .map(|right| right.clusters.clone())
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat())
    }

    /// On some cluster. The route then asks about its own.
    pub fn require_somewhere(&self) -> Answer<()> {
        require(self.needs, self.best(|_| true), "")
    }

    /// For what concerns the whole tenant.
    pub fn require_everywhere(&self) -> Answer<()> {
        require(self.needs, self.best(|right| right.clusters.is_none()), " on all clusters")
    }

    pub fn require_on(&self, role: Role, cluster: &str) -> Answer<()> {
        let has = self.best(|right| allows(&right.clusters, cluster));
        require(role, has, &format!(" on `{cluster}`"))
    }

    /// A cluster that it may not see answers as an unknown one does.
    pub fn require_cluster(&self, cluster: &str) -> Answer<()> {
        match poolwright_runner::is_dns_label(cluster) && self.has(Role::View, cluster) {
            true => self.require_on(self.needs, cluster),
            false => Err(Error::unknown("cluster")),
        }
    }
}

fn require(role: Role, has: Option<Role>, place: &str) -> Answer<()> {
    if has >= Some(role) {
        return Ok(());
    }
    let has = has.map_or("none".to_owned(), |has| format!("`{}`", has.name()));
    let message = format!("this needs the role `{}`{place}, and you have {has}", role.name());
    Err(Error::new(StatusCode::FORBIDDEN, message))
}
