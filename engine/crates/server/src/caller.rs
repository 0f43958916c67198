//! Who makes a request, and what they may do.

use axum::http::StatusCode;
use poolwright_model::grants::allows;

use crate::error::{Answer, Error};
use crate::people::{Actor, Right, Role};
use crate::tenant::Tenant;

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
