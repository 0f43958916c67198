//! Tokens, and logins, which are tokens that last a working day.

use jiff::{SignedDuration, Timestamp};
use poolwright_model::Failure;
use poolwright_model::failure::Doing;
use poolwright_model::text::{printable, sha256};
use poolwright_runner::is_dns_label;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

use super::Records;
use crate::error::{Answer, Error};
use crate::people::{Actor, Person, Right, Role};
use crate::tenant::Tenant;

const LOGIN: SignedDuration = SignedDuration::from_hours(12);
/// Of one person's or one token's logins, the oldest end beyond this.
const MOST_LOGINS: i64 = 20;
const SHORTEST_SECRET: usize = 64;
const LONGEST_NAME: usize = 200;
const SELECT: &str = "SELECT id, tenant, role, expires, revoked, subject, holder FROM tokens";

type Row = (String, String, String, i64, i64, String, String);

/// All that is kept of a token, but for its hash.
#[derive(Debug, Clone)]
pub struct Token {
    pub id: String,
    pub tenant: String,
    pub role: Role,
    pub expires: Timestamp,
    pub revoked: bool,
    /// For a login, the ID of whoever logged in.
    pub subject: Option<String>,
    pub holder: Holder,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holder {
    pub name: Option<String>,
    /// Those that the role is for. None: all.
    pub clusters: Option<Vec<String>>,
    /// A person's. The tenant file then says what they may do, and the token's role does not count.
    pub groups: Option<Vec<String>>,
}

pub fn new_secret() -> SecretString {
    hex::encode(rand::random::<[u8; 32]>()).into()
}

fn new_id() -> String {
    hex::encode(rand::random::<[u8; 6]>())
}

impl Token {
    /// For a person whom the OIDC provider vouches for.
    pub(crate) fn of_person(tenant: &str, person: Person, groups: Vec<String>) -> Self {
        Self {
            id: new_id(),
            tenant: tenant.to_owned(),
            role: Role::View,
            expires: Timestamp::now() + LOGIN,
            revoked: false,
            subject: Some(person.id),
            holder: Holder { name: person.name, clusters: None, groups: Some(groups) },
        }
    }

    fn from_row((id, tenant, role, expires, revoked, subject, holder): Row) -> Answer<Self> {
        Ok(Self {
            id,
            tenant,
            role: role.parse().map_err(Failure::new)?,
            expires: Timestamp::from_millisecond(expires).doing("reading a token")?,
            revoked: revoked != 0,
            subject: Some(subject).filter(|subject| !subject.is_empty()),
            holder: serde_json::from_str(&holder)?,
        })
    }

    pub fn is_live(&self) -> bool {
        !self.revoked && self.expires > Timestamp::now()
    }

    pub(crate) fn actor(&self) -> Actor {
        let id = self.subject.as_ref().unwrap_or(&self.id).clone();
        Actor { tenant: self.tenant.clone(), person: Person { id, name: self.holder.name.clone() } }
    }

    pub fn rights(&self, tenant: &Tenant) -> Vec<Right> {
        match &self.holder.groups {
            Some(groups) => tenant.rights_of(groups),
            None => vec![Right { role: self.role, clusters: self.holder.clusters.clone() }],
        }
    }
}

impl Records {
    /// The new token's ID, and the token, which cannot be had again.
    pub async fn issue(
        &self,
        tenant: &str,
        name: Option<String>,
        right: Right,
        expires: Timestamp,
    ) -> Answer<(String, SecretString)> {
        self.tenant(tenant).await?;
        let is_plain = |name: &String| {
            (1..=LONGEST_NAME).contains(&name.len())
                && printable(name).trim() == name
                && !name.contains('\n')
        };
        if !name.iter().all(is_plain) {
            return Err(Error::invalid(format!(
                "a name is one line of up to {LONGEST_NAME} bytes"
            )));
        } else if let Some(wrong) = right.clusters.iter().flatten().find(|it| !is_dns_label(it)) {
            return Err(Error::invalid(format!("`{wrong}` is no cluster's name")));
        }
        let id = new_id();
        let secret = format!("pw_{id}_{}", new_secret().expose_secret());
        let named = name.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        let detail = format!("{id}{named}, to {right} until {expires:.0}");
        let (tenant, Right { role, clusters }) = (tenant.to_owned(), right);
        let holder = Holder { name, clusters, groups: None };
        let token = Token { id, tenant, role, expires, revoked: false, subject: None, holder };
        let operator = Actor::operator(&token.tenant);
        self.add(&token, &sha256(&secret), (&operator, "issue-token", &detail)).await?;
        Ok((token.id, secret.into()))
    }

    /// Lets the secret with this `hash` stand for the holder of `token`, and for no longer.
    pub(crate) async fn log_in(&self, token: &Token, hash: &str, place: &str) -> Answer<()> {
        let (actor, now) = (token.actor(), Timestamp::now());
        let (subject, expires) = (Some(actor.person.id.clone()), token.expires.min(now + LOGIN));
        let login = Token { id: new_id(), subject, expires, ..token.clone() };
        query(
            "DELETE FROM tokens WHERE subject <> '' AND (expires < $1 OR (subject = $2 AND id NOT IN \
             (SELECT id FROM tokens WHERE subject = $2 ORDER BY expires DESC LIMIT $3)))",
        )
        .bind(now.as_millisecond())
        .bind(&actor.person.id)
        .bind(MOST_LOGINS - 1)
        .execute(self.database.pool())
        .await?;
        self.add(&login, hash, (&actor, "log-in", place)).await
    }

    async fn add(
        &self,
        token: &Token,
        hash: &str,
        (actor, action, detail): (&Actor, &str, &str),
    ) -> Answer<()> {
        let mut transaction = self.database.write().await?;
        let added = query(
            "INSERT INTO tokens (id, tenant, hash, role, expires, subject, holder) \
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        )
        .bind(&token.id)
        .bind(&token.tenant)
        .bind(hash)
        .bind(token.role.name())
        .bind(token.expires.as_millisecond())
        .bind(token.subject.clone().unwrap_or_default())
        .bind(serde_json::to_string(&token.holder)?)
        .execute(&mut *transaction)
        .await?;
        if added.rows_affected() == 0 {
            return Err(Error::conflict("this login has been used; start a new one"));
        }
        actor.commit(transaction, action, detail).await
    }

    pub(crate) async fn log_out(&self, token: &Token) -> Answer<()> {
        if token.subject.is_none() {
            return Err(Error::conflict("this is no login; only the operator revokes a token"));
        }
        let mut transaction = self.database.write().await?;
        query("DELETE FROM tokens WHERE id = $1")
            .bind(&token.id)
            .execute(&mut *transaction)
            .await?;
        token.actor().commit(transaction, "log-out", "").await
    }

    /// A token with its logins, one login, or all logins of a person.
    pub async fn revoke(&self, id: &str) -> Answer<()> {
        let mut transaction = self.database.write().await?;
        let revoke = query_scalar(
            "UPDATE tokens SET revoked = 1 WHERE $1 <> '' AND $1 IN (id, subject) RETURNING tenant",
        );
        let mut tenants: Vec<String> = revoke.bind(id).fetch_all(&mut *transaction).await?;
        if tenants.is_empty() {
            return Err(Error::unknown("token"));
        }
        tenants.sort();
        tenants.dedup();
        for tenant in tenants {
            Actor::operator(&tenant).audit(&mut transaction, "revoke-token", id).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn tokens(&self, tenant: &str) -> Answer<Vec<Token>> {
        let rows = query_as(AssertSqlSafe(format!("{SELECT} WHERE tenant = $1 ORDER BY expires")));
        let rows = rows.bind(tenant).fetch_all(self.database.pool()).await?;
        rows.into_iter().map(Token::from_row).collect()
    }

    /// The record of a token, which may have expired or been revoked.
    pub(crate) async fn token(&self, secret: &str) -> Answer<Option<Token>> {
        // A terminal brings only a hash, which may be that of no token at all.
        if secret.len() < SHORTEST_SECRET {
            return Ok(None);
        }
        let row = query_as(AssertSqlSafe(format!("{SELECT} WHERE hash = $1"))).bind(sha256(secret));
        row.fetch_optional(self.database.pool()).await?.map(Token::from_row).transpose()
    }
}
