//! Runs, as servers take them. A claim is a lease, and fences every write to its run.

use std::time::Duration;

use poolwright_model::Failure;
use poolwright_model::event::Event;
use poolwright_runner::database::Transaction;
use poolwright_view::words::tally;
use serde_json::{from_str, to_string};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Details, Records, audit};
use crate::api::{LogLine, Phase, Review};
use crate::error::{Answer, Error};
use crate::people::{Actor, Person};
use crate::work::Work;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Plan,
    Apply,
}

impl Stage {
    /// A run's phase while it waits for a server, and while one has it.
    fn phases(self) -> (Phase, Phase) {
        match self {
            Self::Plan => (Phase::Queued, Phase::Planning),
            Self::Apply => (Phase::Approved, Phase::Applying),
        }
    }
}

/// The tenant that was served longest ago goes first, if it has room for another run.
const NEXT: &str = "\
    SELECT j.id, j.tenant, t.most_runs FROM jobs j JOIN tenants t ON t.tenant = j.tenant \
    WHERE (j.phase = $1 OR (j.phase = $2 AND j.expires < $3)) AND t.most_runs > ( \
        SELECT count(*) FROM jobs a \
        WHERE a.tenant = j.tenant AND a.phase IN ('planning', 'applying') AND a.expires >= $3) \
    ORDER BY t.served, j.created LIMIT 1";

/// One server's hold on one run.
#[derive(Clone)]
pub struct Claim {
    records: Records,
    token: String,
    stage: Stage,
    lease: Duration,
    /// How many events earlier claims on the run have stored.
    events_before: i64,
    pub id: String,
    /// Its requester, and later its approver.
    pub actor: Actor,
    /// The clusters that its requester may plan. None: all.
    pub scope: Option<Vec<String>>,
    /// How many servers have died with this run in hand.
    pub takeovers: i64,
}

impl Records {
    pub(crate) async fn claim(&self, stage: Stage, lease: Duration) -> Answer<Option<Claim>> {
        let (waiting, working) = stage.phases();
        let mut transaction = self.database.write().await?;
        let now = self.database.now(&mut transaction).await?;
        let lock =
            if self.database.is_postgres() { "FOR NO KEY UPDATE OF j, t SKIP LOCKED" } else { "" };
        let next = query_as(AssertSqlSafe(format!("{NEXT} {lock}")));
        let next = next.bind(waiting.name()).bind(working.name()).bind(now);
        let next: Option<(String, String, i64)> = next.fetch_optional(&mut *transaction).await?;
        let Some((id, tenant, most_runs)) = next else { return Ok(None) };

        // Counted again under the tenant's row lock: another server may have just taken one.
        let active = query_scalar::<_, i64>(
            "SELECT count(*) FROM jobs \
             WHERE tenant = $1 AND phase IN ('planning', 'applying') AND expires >= $2",
        );
        if active.bind(&tenant).bind(now).fetch_one(&mut *transaction).await? >= most_runs {
            return Ok(None);
        }
        let served = query("UPDATE tenants SET served = $2 WHERE tenant = $1");
        served.bind(&tenant).bind(now).execute(&mut *transaction).await?;
        let token = Uuid::new_v4().to_string();
        let taken: Option<(String, String, String, i64)> = query_as(
            "UPDATE jobs SET claim = $2, expires = $3, phase = $4, \
             takeovers = takeovers + CASE WHEN phase = $4 THEN 1 ELSE 0 END \
             WHERE id = $1 \
             RETURNING actor, CASE WHEN phase = 'planning' THEN requester ELSE approver END, scope, takeovers",
        )
        .bind(&id)
        .bind(&token)
        .bind(now + lease.as_millis() as i64)
        .bind(working.name())
        .fetch_all(&mut *transaction)
        .await?
        .pop();
        let stored = query_scalar("SELECT count(*) FROM events WHERE job = $1").bind(&id);
        let events_before = stored.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        let Some((actor, person, scope, takeovers)) = taken else { return Ok(None) };
        let person = from_str::<Option<_>>(&person)?.unwrap_or(Person { id: actor, name: None });
        let (records, actor, scope) = (self.clone(), Actor { tenant, person }, from_str(&scope)?);
        Ok(Some(Claim { records, token, stage, lease, events_before, id, actor, scope, takeovers }))
    }
}

impl Claim {
    /// A transaction during which the run is ours, and whether its tenant has cancelled it.
    async fn fenced(&self) -> Answer<(Transaction, bool)> {
        let database = &self.records.database;
        let mut transaction = database.write().await?;
        let expires = database.now(&mut transaction).await? + self.lease.as_millis() as i64;
        let renew = query_scalar(
            "UPDATE jobs SET expires = $3 WHERE id = $1 AND claim = $2 RETURNING cancelled",
        );
        let renew = renew.bind(&self.id).bind(&self.token).bind(expires);
        let cancelled: Option<i64> = renew.fetch_all(&mut *transaction).await?.pop();
        let lost = || Error::conflict(format!("another server has taken over the run {}", self.id));
        Ok((transaction, cancelled.ok_or_else(lost)? != 0))
    }

    pub async fn work(&self) -> Answer<Work> {
        let work = query_scalar::<_, String>("SELECT work FROM jobs WHERE id = $1").bind(&self.id);
        self.records
            .unseal(&["run", &self.id], &work.fetch_one(self.records.database.pool()).await?)
    }

    /// Renews the lease and stores `events`, which follow `earlier` ones of this claim's. Storing
    /// them twice does no harm. True if the tenant has cancelled the run.
    pub async fn renew(&self, earlier: usize, events: &[Event]) -> Answer<bool> {
        let (mut transaction, cancelled) = self.fenced().await?;
        for (number, event) in (self.events_before + earlier as i64 + 1..).zip(events) {
            query("INSERT INTO events VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(&self.id)
                .bind(number)
                .bind(to_string(event)?)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await?;
        Ok(cancelled)
    }

    fn seal(&self, value: &impl serde::Serialize) -> Answer<String> {
        self.records.seal(&["run", &self.id], value)
    }

    /// Stores what is left to do, and the plan if there is a new one.
    pub async fn save(&self, work: &Work, plan: Option<(&Review, &Details)>) -> Answer<()> {
        let (mut transaction, _) = self.fenced().await?;
        let save = query("UPDATE jobs SET work = $2 WHERE id = $1").bind(&self.id);
        save.bind(self.seal(work)?).execute(&mut *transaction).await?;
        if let Some((review, details)) = plan {
            let (changes, edits) =
                (review.summary.changes.len(), details.diff.iter().any(|it| !it.is_empty()));
            let what = if changes == 0 && edits {
                "only the cluster file changes".into()
            } else {
                tally(&review.summary)
            };
            query(
                "UPDATE jobs SET cluster = $2, review = $3, details = $4, headline = $5, changes = $6 \
                 WHERE id = $1",
            )
            .bind(&self.id)
            .bind(&review.summary.cluster)
            .bind(self.seal(review)?)
            .bind(self.seal(details)?)
            .bind(format!("{}: {what}", review.intent().goal.command()))
            .bind(changes as i64 + i64::from(edits))
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn save_log(&self, log: &[LogLine]) -> Answer<()> {
        let (mut transaction, _) = self.fenced().await?;
        let save = query("UPDATE jobs SET log = $2 WHERE id = $1").bind(&self.id);
        save.bind(self.seal(&log)?).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Lets go of the run. With no `phase`, it goes back into the queue.
    pub async fn end(&self, phase: Option<Phase>, failures: &[Failure]) -> Answer<()> {
        let (mut transaction, cancelled) = self.fenced().await?;
        let phase = match phase {
            Some(Phase::Succeeded) => Phase::Succeeded,
            _ if cancelled => Phase::Cancelled,
            other => other.unwrap_or(self.stage.phases().0),
        };
        let end = query_scalar(
            "UPDATE jobs SET phase = $2, failures = $3, claim = '' WHERE id = $1 RETURNING cluster",
        );
        let end = end.bind(&self.id).bind(phase.name()).bind(self.seal(&failures)?);
        let cluster: String = end.fetch_all(&mut *transaction).await?.pop().unwrap_or_default();
        let reasons = failures.iter().map(|failure| audit::reason(failure, !cluster.is_empty()));
        let detail = Vec::from_iter([self.id.clone()].into_iter().chain(reasons)).join(" ");
        self.actor.commit(transaction, &format!("run-{}", phase.name()), &detail).await
    }
}
