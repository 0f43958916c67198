//! Ends a tenant. Its clusters are destroyed through the queue, so a server must be running.

use std::time::{Duration, Instant};

use poolwright_model::{Failure, Result};

use crate::api::{Approval, Goal, Phase, Run, Submission};
use crate::caller::Caller;
use crate::records::Records;

const POLL: Duration = Duration::from_millis(250);
const LONGEST_QUEUE: Duration = Duration::from_secs(60);
const LONGEST_RUN: Duration = Duration::from_secs(3600);
const AGAIN: &str = "the tenant stays suspended; run the same command again to go on from here";
const RESUME: &str = "nothing was destroyed, and the tenant stays suspended. To act for it, run \
    `engine tenant resume` and issue yourself a token";

impl Records {
    /// `tell` gets each cluster's name before it is destroyed.
    pub async fn offboard(&self, name: &str, tell: impl Fn(&str)) -> Result<()> {
        self.suspend(name, true).await?;
        let operator = Caller::operator(name, self.tenant(name).await?);
        for run in self.runs(&operator).await? {
            if run.phase == Phase::Planned {
                self.cancel(&operator, &run.id).await?;
            }
            self.settled(&operator, &run).await?;
        }
        // All are planned first, so that a refusal comes before any is destroyed.
        let mut plans = Vec::new();
        for cluster in self.clusters(name).await? {
            let (goal, (options, attached)) =
                (Goal::Destroy { cluster, source: None }, Default::default());
            let run = self.submit(&operator, Submission { goal, options, attached }).await?;
            let planned = expect(self.settled(&operator, &run).await?, Phase::Planned, RESUME)?;
            plans.push(planned);
        }
        for run in plans {
            tell(&run.cluster);
            let digest = run.plan.as_ref().map(|plan| plan.digest.clone()).unwrap_or_default();
            let override_reason = Some("the tenant is offboarded".to_owned());
            let approval = Approval { digest, allow_removal: true, override_reason };
            self.approve(&operator, &run.id, &approval).await?;
            expect(self.settled(&operator, &run).await?, Phase::Succeeded, AGAIN)?;
        }
        Ok(self.remove_tenant(name).await?)
    }

    async fn settled(&self, operator: &Caller, run: &Run) -> Result<Run> {
        let began = Instant::now();
        loop {
            let run = self.run(operator, &run.id).await?;
            let patience = if run.phase == Phase::Queued { LONGEST_QUEUE } else { LONGEST_RUN };
            if !run.phase.is_busy() {
                return Ok(run);
            } else if began.elapsed() > patience {
                let (phase, seconds) = (run.phase.name(), patience.as_secs());
                let message = format!(
                    "the run {} is still {phase} after {seconds} s; is a server running?",
                    run.id
                );
                return Err(Failure::new(message).help(AGAIN));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn expect(run: Run, phase: Phase, help: &str) -> Result<Run> {
    if run.phase == phase {
        return Ok(run);
    }
    let cancelled = || Failure::interrupted(format!("the run {} was cancelled", run.id));
    let mut failure = run.failures.first().cloned().unwrap_or_else(cancelled);
    failure.help =
        Some(Vec::from_iter(failure.help.as_deref().into_iter().chain([help])).join("; "));
    Err(failure)
}
