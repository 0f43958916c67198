//! Runs, as their tenant sees and steers them.

use axum::http::StatusCode;
use poolwright_model::Failure;
use poolwright_runner::{Override, overridden};
use serde_json::{from_str, from_value, json};
use sqlx::{AnyConnection, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Actor, Caller, Records};
use crate::api::{Approval, Events, Phase, Run, Submission};
use crate::error::{Answer, Error};
use crate::job::Work;
use crate::tenant::Role;

const MOST_QUEUED: i64 = 50;
/// Runs that wait for nothing, or only for approval, beyond which the oldest are forgotten.
const MOST_KEPT: i64 = 100;

type Row = (String, String, String, String, String);

impl Phase {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn named(name: String) -> Answer<Self> {
        Ok(from_value(json!(name))?)
    }
}

impl Records {
    fn run_in(&self, (id, phase, cluster, failures, review): Row) -> Answer<Run> {
        // A plan under a key that is lost hides only itself.
        let (failures, plan) = (from_str(&failures)?, self.unseal(&id, &review).unwrap_or(None));
        Ok(Run { id, phase: Phase::named(phase)?, cluster, plan, failures })
    }

    async fn run_on(&self, on: &mut AnyConnection, tenant: &str, id: &str) -> Answer<Run> {
        let row = query_as(
            "SELECT id, phase, cluster, failures, review FROM jobs WHERE tenant = $1 AND id = $2",
        );
        let row = row.bind(tenant).bind(id).fetch_optional(on).await?;
        self.run_in(row.ok_or_else(|| Error::unknown("run"))?)
    }

    pub(crate) async fn submit(&self, actor: &Actor, submission: Submission) -> Answer<Run> {
        let (tenant, id) = (&actor.tenant, Uuid::new_v4().to_string());
        let mut transaction = self.for_tenant(tenant).await?;
        let queued = query_scalar::<_, i64>(
            "SELECT count(*) FROM jobs WHERE tenant = $1 AND phase = 'queued'",
        );
        if queued.bind(tenant).fetch_one(&mut *transaction).await? >= MOST_QUEUED {
            let message =
                format!("the tenant has {MOST_QUEUED} runs in the queue; wait, or cancel some");
            return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        query(
            "DELETE FROM jobs WHERE tenant = $1 AND phase IN ('planned', 'succeeded', 'failed', 'cancelled') \
             AND id NOT IN (SELECT id FROM jobs WHERE tenant = $1 ORDER BY created DESC LIMIT $2)",
        )
        .bind(tenant)
        .bind(MOST_KEPT - 1)
        .execute(&mut *transaction)
        .await?;
        let now = self.database.now(&mut transaction).await?;
        query("INSERT INTO jobs (id, tenant, actor, created, phase, work) VALUES ($1, $2, $3, $4, 'queued', $5)")
            .bind(&id)
            .bind(tenant)
            .bind(&actor.id)
            .bind(now)
            .bind(self.seal(&id, &Work::Plan(Box::new(submission)))?)
            .execute(&mut *transaction)
            .await?;
        actor.commit(transaction, "submit", &id).await?;
        Ok(Run {
            id,
            phase: Phase::Queued,
            cluster: String::new(),
            plan: None,
            failures: Vec::new(),
        })
    }

    pub(crate) async fn run(&self, tenant: &str, id: &str) -> Answer<Run> {
        self.run_on(&mut *self.database.pool().acquire().await?, tenant, id).await
    }

    pub(crate) async fn runs(&self, tenant: &str) -> Answer<Vec<Run>> {
        let rows = query_as(
            "SELECT id, phase, cluster, failures, 'null' FROM jobs WHERE tenant = $1 ORDER BY created DESC",
        );
        rows.bind(tenant)
            .fetch_all(self.database.pool())
            .await?
            .into_iter()
            .map(|row| self.run_in(row))
            .collect()
    }

    pub(crate) async fn approve(
        &self,
        actor: &Actor,
        id: &str,
        approval: &Approval,
    ) -> Answer<Run> {
        let mut transaction = self.for_tenant(&actor.tenant).await?;
        let run = self.run_on(&mut transaction, &actor.tenant, id).await?;
        let Some(plan) = run.plan.as_ref().filter(|_| run.phase == Phase::Planned) else {
            return Err(Error::conflict(format!(
                "the run is {}, not waiting for approval",
                run.phase.name()
            )));
        };
        if approval.digest != plan.digest {
            return Err(Error::conflict("that is not the digest of this run's plan"));
        }
        if let Some(why) = plan.summary.mass_removal.as_ref().filter(|_| !approval.allow_removal) {
            let failure = Failure::unconfirmed(format!("this run needs more than approval: {why}"));
            return Err(Error(
                StatusCode::CONFLICT,
                failure.help("if that is meant, allow the removal"),
            ));
        }
        let given =
            approval.override_reason.as_deref().map(|reason| Override::new(&actor.id, reason));
        let given =
            given.transpose().map_err(|why| Error(StatusCode::UNPROCESSABLE_ENTITY, why))?;
        let record = overridden(&plan.summary, given.as_ref())
            .map_err(|why| Error(StatusCode::CONFLICT, why))?;
        if let Some(record) = record {
            let work = query_scalar::<_, String>("SELECT work FROM jobs WHERE id = $1").bind(id);
            let mut work: Work = self.unseal(id, &work.fetch_one(&mut *transaction).await?)?;
            if let Work::Apply(proposal) = &mut work {
                proposal.overriding = given.map(|given| given.only_for(&plan.summary));
            }
            let save = query("UPDATE jobs SET work = $2 WHERE id = $1").bind(id);
            save.bind(self.seal(id, &work)?).execute(&mut *transaction).await?;
            actor
                .audit(&mut transaction, "override", &format!("{id} {} {record}", run.cluster))
                .await?;
        }
        let rival = query_scalar::<_, String>(
            "SELECT id FROM jobs WHERE tenant = $1 AND cluster = $2 AND phase IN ('approved', 'applying')",
        );
        let rival = rival.bind(&actor.tenant).bind(&run.cluster).fetch_optional(&mut *transaction);
        if let Some(rival) = rival.await? {
            return Err(Error::conflict(format!("the run {rival} is changing `{}`", run.cluster)));
        }
        let approve = query("UPDATE jobs SET phase = 'approved', actor = $2 WHERE id = $1");
        approve.bind(id).bind(&actor.id).execute(&mut *transaction).await?;
        actor
            .commit(transaction, "approve", &format!("{id} {} {}", run.cluster, plan.digest))
            .await?;
        Ok(Run { phase: Phase::Approved, ..run })
    }

    /// A run that a server is working on stops when that server next renews its claim.
    pub(crate) async fn cancel(&self, caller: &Caller, id: &str) -> Answer<Run> {
        let tenant = &caller.actor.tenant;
        let mut transaction = self.for_tenant(tenant).await?;
        if matches!(
            self.run_on(&mut transaction, tenant, id).await?.phase,
            Phase::Approved | Phase::Applying
        ) {
            caller.require(Role::Apply)?;
        }
        query(
            "UPDATE jobs SET cancelled = 1, \
             phase = CASE WHEN phase IN ('queued', 'planned', 'approved') THEN 'cancelled' ELSE phase END \
             WHERE id = $1",
        )
        .bind(id)
        .execute(&mut *transaction)
        .await?;
        let run = self.run_on(&mut transaction, tenant, id).await?;
        caller.actor.commit(transaction, "cancel", id).await?;
        Ok(run)
    }

    pub(crate) async fn events(&self, tenant: &str, id: &str, after: u32) -> Answer<Events> {
        let pool = self.database.pool();
        let phase = query_scalar("SELECT phase FROM jobs WHERE tenant = $1 AND id = $2");
        let phase = phase.bind(tenant).bind(id).fetch_optional(pool).await?;
        let phase = Phase::named(phase.ok_or_else(|| Error::unknown("run"))?)?;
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
