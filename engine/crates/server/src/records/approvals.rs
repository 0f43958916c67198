//! Approving, rejecting and cancelling runs.

use axum::http::StatusCode;
use poolwright_model::Failure;
use poolwright_model::intent::Goal;
use poolwright_runner::{Override, overridden};
use poolwright_view::intent::command_line;
use poolwright_view::words::{inline, list};
use sqlx::{query, query_scalar};

use super::Records;
use crate::api::{Approval, Phase, Review, Run};
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::people::Role;
use crate::work::Work;

const LONGEST_REASON: usize = 500;

fn waiting(run: &Run) -> Answer<&Review> {
    run.plan.as_ref().filter(|_| run.phase == Phase::Planned).ok_or_else(|| {
        Error::conflict(format!("the run is {}, not waiting for approval", run.phase.name()))
    })
}

/// The plan, if it waits and this caller is one who may approve it.
pub fn may_approve<'a>(caller: &Caller, run: &'a Run) -> Answer<&'a Review> {
    let (plan, rules, approver) = (waiting(run)?, &caller.tenant.approval, &caller.actor.person);
    caller.require_on(Role::Apply, &run.cluster)?;
    if plan.summary.findings.iter().any(|finding| finding.needs_approval) {
        let refusal = |Error(status, why)| Error(status, why.during("overriding a guard"));
        caller.require_on(rules.override_role, &run.cluster).map_err(refusal)?;
    }
    if !rules.separate || plan.intent() == Goal::Backup.into() {
        return Ok(plan);
    }
    let forbidden = |message| Error::new(StatusCode::FORBIDDEN, message);
    match run.requester.as_ref().filter(|it| it.name.is_some() && approver.name.is_some()) {
        Some(requester) if !requester.is(approver) => Ok(plan),
        Some(_) => Err(forbidden("you asked for this plan, so somebody else must approve it")
            .help(format!("they can use the console, or `engine run run:{}`", run.id))),
        None => {
            Err(forbidden("the approver must not be the requester, and one of them has no name")
                .help("log in, or ask the operator for a token with `--name`"))
        }
    }
}

impl Records {
    pub(crate) async fn approve(
        &self,
        caller: &Caller,
        id: &str,
        approval: &Approval,
    ) -> Answer<Run> {
        let (actor, place) = (&caller.actor, &["run", id]);
        let mut transaction = self.for_tenant(&actor.tenant).await?;
        let run = self.run_on(&mut transaction, caller, id).await?;
        let plan = may_approve(caller, &run)?;
        if approval.digest != plan.digest {
            return Err(Error::conflict("that is not the digest of this run's plan"));
        }
        if let Some(why) = plan.summary.mass_removal.as_ref().filter(|_| !approval.allow_removal) {
            let failure = Failure::unconfirmed(format!("this run needs more than approval: {why}"));
            return Err(
                Error(StatusCode::CONFLICT, failure).help("if that is meant, allow the removal")
            );
        }
        let by = actor.person.to_string();
        let given = approval.override_reason.as_deref().map(|reason| Override::new(&by, reason));
        let given =
            given.transpose().map_err(|why| Error(StatusCode::UNPROCESSABLE_ENTITY, why))?;
        let record = overridden(&plan.summary, given.as_ref())
            .map_err(|why| Error(StatusCode::CONFLICT, why))?;
        if let Some(record) = record {
            let work = query_scalar::<_, String>("SELECT work FROM jobs WHERE id = $1").bind(id);
            let mut work: Work = self.unseal(place, &work.fetch_one(&mut *transaction).await?)?;
            if let Work::Apply(proposal) = &mut work {
                proposal.overriding = given.map(|given| given.only_for(&plan.summary));
            }
            let save = query("UPDATE jobs SET work = $2 WHERE id = $1").bind(id);
            save.bind(self.seal(place, &work)?).execute(&mut *transaction).await?;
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
        query("UPDATE jobs SET phase = 'approved', actor = $2, approver = $3 WHERE id = $1")
            .bind(id)
            .bind(&actor.person.id)
            .bind(serde_json::to_string(&actor.person)?)
            .execute(&mut *transaction)
            .await?;
        let changes = plan.summary.changes.iter();
        let changes = list(changes.map(|it| format!("{} {}", it.action.name(), it.subject.name())));
        let (command, requester) = (command_line(&plan.intent()), list(&run.requester));
        let detail = format!(
            "{id} {} {} `{command}`, asked for by {requester}: {changes}",
            run.cluster, plan.digest
        );
        actor.commit(transaction, "approve", &detail).await?;
        Ok(Run { phase: Phase::Approved, approver: Some(actor.person.clone()), ..run })
    }

    pub(crate) async fn reject(&self, caller: &Caller, id: &str, reason: &str) -> Answer<Run> {
        let mut transaction = self.for_tenant(&caller.actor.tenant).await?;
        let run = self.run_on(&mut transaction, caller, id).await?;
        waiting(&run)?;
        if reason.chars().count() > LONGEST_REASON {
            return Err(Error::invalid(format!(
                "a reason has at most {LONGEST_REASON} characters"
            )));
        }
        let reason = inline(reason.trim());
        let said = if reason.is_empty() { String::new() } else { format!(": {reason}") };
        let failures =
            vec![Failure::denied(format!("{} rejected this plan{said}", caller.actor.person))];
        query("UPDATE jobs SET cancelled = 1, phase = 'cancelled', failures = $2 WHERE id = $1")
            .bind(id)
            .bind(self.seal(&["run", id], &failures)?)
            .execute(&mut *transaction)
            .await?;
        caller.actor.commit(transaction, "reject", &format!("{id} {}{said}", run.cluster)).await?;
        Ok(Run { phase: Phase::Cancelled, failures, ..run })
    }

    /// A run that a server is working on stops when that server next renews its claim.
    pub async fn cancel(&self, caller: &Caller, id: &str) -> Answer<Run> {
        let mut transaction = self.for_tenant(&caller.actor.tenant).await?;
        let run = self.run_on(&mut transaction, caller, id).await?;
        if matches!(run.phase, Phase::Approved | Phase::Applying) {
            caller.require_on(Role::Apply, &run.cluster)?;
        }
        query(
            "UPDATE jobs SET cancelled = 1, \
             phase = CASE WHEN phase IN ('queued', 'planned', 'approved') THEN 'cancelled' ELSE phase END \
             WHERE id = $1",
        )
        .bind(id)
        .execute(&mut *transaction)
        .await?;
        let run = self.run_on(&mut transaction, caller, id).await?;
        caller.actor.commit(transaction, "cancel", id).await?;
        Ok(run)
    }
}
