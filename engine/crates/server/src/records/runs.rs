//! Runs, as their tenant asks for and sees them.

use axum::http::StatusCode;
use jiff::Timestamp;
use poolwright_model::Failure;
use poolwright_view::steps::Outlined;
use serde::{Deserialize, Serialize};
use serde_json::{from_str, from_value, json, to_string};
use sqlx::{AnyConnection, AssertSqlSafe, query, query_as, query_scalar};
use uuid::Uuid;

use super::Records;
use crate::api::{Events, Phase, Run, Submission};
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::people::Role;
use crate::work::Work;

const MOST_QUEUED: i64 = 50;
const MOST_WAITING: i64 = 1000;
/// Runs that have ended or would change nothing, beyond which the oldest are forgotten.
const MOST_KEPT: i64 = 100;
/// How long a plan waits for approval.
const LONGEST_WAIT_MS: i64 = 30 * 24 * 3600 * 1000;
const COLUMNS: &str = "id, phase, cluster, created, headline, requester, approver, failures";

type Row = (String, String, String, i64, String, String, String, String, String, String);

/// The parts of a plan that are too large or too private for its review.
#[derive(Default, Serialize, Deserialize)]
pub struct Details {
    pub steps: Vec<Outlined>,
    pub diff: Option<String>,
}

fn phase_named(name: String) -> Answer<Phase> {
    Ok(from_value(json!(name))?)
}

impl Caller {
    fn asked_for(&self, run: &Run) -> bool {
        run.requester.as_ref().is_some_and(|requester| requester.id == self.actor.person.id)
    }

    fn sees(&self, run: &Run) -> bool {
        self.has(Role::View, &run.cluster) || (run.cluster.is_empty() && self.asked_for(run))
    }
}

/// Leaves out what may quote the run's document.
fn without_quotes(mut run: Run) -> Run {
    let message =
        "it could not be planned; the run itself tells its requester and the role `apply` why";
    for failure in run.failures.iter_mut().filter(|_| run.cluster.is_empty()) {
        *failure = Failure::new(message).kind(failure.kind);
    }
    Run { log: Vec::new(), ..run }
}

impl Records {
    fn run_in(&self, row: Row) -> Answer<Run> {
        let (id, phase, cluster, created, headline, requester, approver, failures, review, log) =
            row;
        // What is under a key that is lost hides only itself.
        let place = &["run", &id];
        Ok(Run {
            phase: phase_named(phase)?,
            cluster,
            plan: self.unseal(place, &review).unwrap_or_default(),
            failures: self.unseal(place, &failures).unwrap_or_default(),
            created: Timestamp::from_millisecond(created).unwrap_or_default(),
            headline,
            requester: from_str(&requester)?,
            approver: from_str(&approver)?,
            log: self.unseal(place, &log).unwrap_or_default(),
            id,
        })
    }

    /// If the caller has the role that its request needs on the run's cluster.
    pub(super) async fn run_on(
        &self,
        on: &mut AnyConnection,
        caller: &Caller,
        id: &str,
    ) -> Answer<Run> {
        let row = format!("SELECT {COLUMNS}, review, log FROM jobs WHERE tenant = $1 AND id = $2");
        let row = query_as(AssertSqlSafe(row)).bind(&caller.actor.tenant).bind(id);
        let run = row.fetch_optional(on).await?.map(|row| self.run_in(row)).transpose()?;
        let run = run.filter(|run| caller.sees(run)).ok_or_else(|| Error::unknown("run"))?;
        if !(run.cluster.is_empty() && caller.asked_for(&run)) {
            caller.require_on(caller.needs, &run.cluster)?;
        }
        let reads_all = caller.asked_for(&run) || caller.has(Role::Apply, &run.cluster);
        Ok(if reads_all { run } else { without_quotes(run) })
    }

    pub(crate) async fn submit(&self, caller: &Caller, submission: Submission) -> Answer<Run> {
        let (actor, id) = (&caller.actor, Uuid::new_v4().to_string());
        let mut transaction = self.for_tenant(&actor.tenant).await?;
        let now = self.database.now(&mut transaction).await?;
        query(
            "DELETE FROM jobs WHERE tenant = $1 AND (phase = 'planned' AND created < $3 OR id IN (\
             SELECT id FROM jobs WHERE tenant = $1 \
             AND (phase IN ('succeeded', 'failed', 'cancelled') OR phase = 'planned' AND changes = 0) \
             ORDER BY created DESC LIMIT 1000000 OFFSET $2))",
        )
        .bind(&actor.tenant)
        .bind(MOST_KEPT - 1)
        .bind(now - LONGEST_WAIT_MS)
        .execute(&mut *transaction)
        .await?;
        for (phase, most, what) in [
            (Phase::Queued, MOST_QUEUED, "runs in the queue; wait, or cancel some"),
            (Phase::Planned, MOST_WAITING, "plans that wait for approval; cancel some"),
        ] {
            let count = query_scalar("SELECT count(*) FROM jobs WHERE tenant = $1 AND phase = $2");
            let count = count.bind(&actor.tenant).bind(phase.name());
            let count: i64 = count.fetch_one(&mut *transaction).await?;
            if count >= most {
                let message = format!("the tenant has {most} {what}");
                return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
        }
        query(
            "INSERT INTO jobs (id, tenant, actor, created, phase, work, requester, scope) \
             VALUES ($1, $2, $3, $4, 'queued', $5, $6, $7)",
        )
        .bind(&id)
        .bind(&actor.tenant)
        .bind(&actor.person.id)
        .bind(now)
        .bind(self.seal(&["run", &id], &Work::Plan(Box::new(submission)))?)
        .bind(to_string(&actor.person)?)
        .bind(to_string(&caller.scope(Role::Plan))?)
        .execute(&mut *transaction)
        .await?;
        let run = self.run_on(&mut transaction, caller, &id).await?;
        actor.commit(transaction, "submit", &id).await.map(|()| run)
    }

    pub(crate) async fn run(&self, caller: &Caller, id: &str) -> Answer<Run> {
        self.run_on(&mut *self.database.pool().acquire().await?, caller, id).await
    }

    /// Newest first.
    pub async fn runs(&self, caller: &Caller) -> Answer<Vec<Run>> {
        let rows = format!(
            "SELECT {COLUMNS}, 'null', '[]' FROM jobs WHERE tenant = $1 ORDER BY created DESC"
        );
        let rows = query_as(AssertSqlSafe(rows)).bind(&caller.actor.tenant);
        let runs =
            rows.fetch_all(self.database.pool()).await?.into_iter().map(|row| self.run_in(row));
        let runs = runs.collect::<Answer<Vec<_>>>()?.into_iter();
        Ok(runs.filter(|run| caller.sees(run)).map(without_quotes).collect())
    }

    /// Of a run that the caller has been found to have a right to.
    pub(crate) async fn details(&self, run: &Run) -> Answer<Details> {
        let text = query_scalar("SELECT details FROM jobs WHERE id = $1").bind(&run.id);
        let text: Option<String> = text.fetch_optional(self.database.pool()).await?;
        let details = text.map(|text| self.unseal::<Option<_>>(&["run", &run.id], &text));
        Ok(details.transpose()?.flatten().unwrap_or_default())
    }

    pub(crate) async fn events(&self, caller: &Caller, id: &str, after: u32) -> Answer<Events> {
        let pool = self.database.pool();
        let row = format!("SELECT {COLUMNS}, 'null', '[]' FROM jobs WHERE tenant = $1 AND id = $2");
        let row = query_as(AssertSqlSafe(row)).bind(&caller.actor.tenant).bind(id);
        let run = row.fetch_optional(pool).await?.map(|row| self.run_in(row)).transpose()?;
        let phase = run.filter(|run| caller.sees(run)).ok_or_else(|| Error::unknown("run"))?.phase;
        let rows = query_scalar(
            "SELECT event FROM events WHERE job = $1 AND number > $2 ORDER BY number LIMIT 1000",
        );
        let rows: Vec<String> = rows.bind(id).bind(i64::from(after)).fetch_all(pool).await?;
        Ok(Events {
            events: rows.iter().map(|row| from_str(row)).collect::<Result<_, _>>()?,
            phase,
        })
    }

    /// How many runs of all tenants are in each phase.
    pub(crate) async fn phases(&self) -> Answer<Vec<(String, i64)>> {
        let counts = query_as("SELECT phase, count(*) FROM jobs GROUP BY phase ORDER BY phase");
        Ok(counts.fetch_all(self.database.pool()).await?)
    }
}
