//! The audit log. Nothing can be taken out of it, so nothing of a document goes in.

use jiff::Timestamp;
use poolwright_model::Failure;
use poolwright_runner::database::Transaction;
use serde_json::{from_str, json};
use sqlx::{AnyConnection, query, query_as};

use super::Records;
use crate::api::AuditEntry;
use crate::caller::Caller;
use crate::error::Answer;
use crate::people::Actor;
use crate::tenant::Removal;

const LONGEST_DETAIL: usize = 4000;
const PAGE: i64 = 100;

impl Actor {
    /// Commits a change together with its entry in the audit log.
    pub(super) async fn commit(
        &self,
        mut transaction: Transaction,
        action: &str,
        detail: &str,
    ) -> Answer<()> {
        self.audit(&mut transaction, action, detail).await?;
        Ok(transaction.commit().await?)
    }

    pub(super) async fn audit(
        &self,
        on: &mut AnyConnection,
        action: &str,
        detail: &str,
    ) -> Answer<()> {
        let entry = json!({
            "time": Timestamp::now(),
            "tenant": self.tenant,
            "actor": self.person.id,
            "name": self.person.name,
            "action": action,
            "detail": String::from_iter(detail.chars().take(LONGEST_DETAIL)),
        });
        let insert = query("INSERT INTO audit (tenant, entry) VALUES ($1, $2)");
        insert.bind(&self.tenant).bind(entry.to_string()).execute(on).await?;
        Ok(())
    }
}

/// Until its run has a plan, a failure may quote the document. Then only its kind is kept, and
/// what it says of grants, which is the operator's business.
pub(super) fn reason(failure: &Failure, has_plan: bool) -> String {
    let details = failure.detail.iter().flat_map(|detail| detail.lines()).map(str::trim);
    let of_grants = |line: &&str| line.contains(" grant") && !line.starts_with(['|', '^']);
    let message = Some(failure.message.as_str()).filter(|line| has_plan || of_grants(line));
    let kind = json!(failure.kind);
    let lines = kind.as_str().into_iter().chain(message).chain(details.filter(of_grants));
    let text = Vec::from_iter(lines).join("; ");
    Vec::from_iter(text.split(' ').map(without_path)).join(" ")
}

/// All of a URL but its host may be a secret.
fn without_path(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let authority = rest.split(['/', '?', '#', '`']).next().unwrap_or_default();
    let quote = if scheme.contains('`') { "`" } else { "" };
    format!("{scheme}://{}/…{quote}", authority.rsplit('@').next().unwrap_or_default())
}

fn entries(rows: Vec<(i64, String)>) -> Answer<Vec<AuditEntry>> {
    rows.into_iter().map(|(number, entry)| Ok(AuditEntry { number, ..from_str(&entry)? })).collect()
}

pub(super) async fn last_removal(on: &mut AnyConnection, tenant: &str) -> Answer<Option<Removal>> {
    let rows = query_as(
        "SELECT number, entry FROM audit WHERE tenant = $1 \
         AND entry LIKE '%\"action\":\"remove-tenant\"%' ORDER BY number DESC LIMIT 1",
    );
    let last = entries(rows.bind(tenant).fetch_all(on).await?)?.pop();
    Ok(last.map(|it| Removal { entry: it.number, time: it.time }))
}

impl Records {
    pub(crate) async fn audit(&self, actor: &Actor, action: &str, detail: &str) -> Answer<()> {
        actor.audit(&mut *self.database.pool().acquire().await?, action, detail).await
    }

    /// A page of the log, of one tenant or of all. Each entry's number serves as the next `after`.
    pub async fn audit_log(&self, tenant: Option<&str>, after: i64) -> Answer<Vec<AuditEntry>> {
        let rows = query_as(
            "SELECT number, entry FROM audit WHERE number > $1 AND $2 IN ('', tenant) \
             ORDER BY number LIMIT 1000",
        );
        let rows = rows.bind(after).bind(tenant.unwrap_or_default());
        entries(rows.fetch_all(self.database.pool()).await?)
    }

    /// A page of the log as its tenant sees it, newest first.
    pub(crate) async fn own_audit_log(
        &self,
        caller: &Caller,
        before: i64,
    ) -> Answer<Vec<AuditEntry>> {
        let rows = query_as(
            "SELECT number, entry FROM audit WHERE tenant = $1 AND number > $2 AND number < $3 \
             ORDER BY number DESC LIMIT $4",
        );
        let after = caller.tenant.namesake_removed.map_or(0, |removal| removal.entry);
        let rows = rows.bind(&caller.actor.tenant).bind(after).bind(before).bind(PAGE);
        let mut entries = entries(rows.fetch_all(self.database.pool()).await?)?;
        for entry in &mut entries {
            // The tenant file is the operator's, and the first release quoted documents in lines
            // of their own.
            let shown = entry.detail.lines().next().filter(|_| entry.action != "set-tenant");
            entry.detail = shown.unwrap_or_default().to_owned();
        }
        Ok(entries)
    }
}
