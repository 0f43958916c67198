//! Plans a `destroy` or a `release`, which need no cluster file.

use poolwright_model::cluster::PluginSource;
use poolwright_model::intent::Goal;
use poolwright_model::plan::PluginStamp;
use poolwright_model::plugin::World;
use poolwright_model::state::{Handover, State};
use poolwright_model::{Failure, Result};
use poolwright_planner::{self as planner, Guards};

use crate::plugins::last_guards;
use crate::refusal::explain;
use crate::survey::Surveying;
use crate::{Order, Planned, Policy, Runner, SavedPlan, off_thread};

impl Runner {
    pub(crate) async fn plan_ending(
        &self,
        order: &Order,
        own_guards: Guards,
        saved: Option<&SavedPlan>,
    ) -> Result<Planned> {
        let state = self.state(&order.cluster).await?;
        if let Some(saved) = saved {
            saved.matches_state(Some(&state))?;
        }
        let record = &state.cluster;
        if order.intent.goal == Goal::Destroy && record.handover == Some(Handover::Releasing) {
            refuse_if_ending(&state)?;
        }
        let releases = order.intent.goal == Goal::Release;
        let purpose = if releases { Surveying::Handover } else { Surveying::Usual };
        let survey =
            self.survey_for(purpose, &record.owner, Some(&record.spec), Some(&state)).await?;
        let (loader, mut policy) = (self.loader.clone(), self.site.policy.clone());
        // The site's guards come first in a plan. One whose tag has moved since is not compiled.
        let stamps = saved.iter().flat_map(|saved| &saved.summary.plugins);
        for (guard, stamp) in policy.guards.iter_mut().zip(stamps) {
            if let PluginSource::Registry(_) = guard.source {
                guard.sha256.get_or_insert_with(|| stamp.sha256.clone());
            }
        }
        let of_source = order.loaded.as_ref().map(|loaded| loaded.plugins.guards.clone());
        let (intent, caller) = (order.intent.clone(), self.caller.clone());
        let work = move || {
            let explain = |refusal| explain(None, refusal);
            let plan = if releases { planner::release } else { planner::destroy };
            let mut plan = plan(&state, &*survey, &intent.options).map_err(explain)?;
            let summary = &mut plan.summary;
            let mut guards = match of_source {
                Some(guards) => guards,
                None => last_guards(&state.cluster, &*loader, &policy, &mut summary.warnings)?,
            };
            guards.extend(own_guards);
            let Policy { grants, host_labels, .. } = &policy;
            let inventory = planner::visible_inventory(survey.inventory(), grants, host_labels);
            let stamps = guards.iter().map(|(guard, _)| PluginStamp::of(World::Guard, &**guard));
            summary.plugins.extend(stamps);
            let now = caller.circumstances(&guards, None);
            summary.findings = planner::review_ending(
                &guards, &state, &*survey, inventory, &intent, summary, &now,
            )
            .map_err(explain)?;
            Ok(Planned::new(plan, Some(state), Vec::new()))
        };
        off_thread(work).await?
    }
}

pub(crate) fn refuse_if_ending(state: &State) -> Result<()> {
    let name = &state.cluster.owner.cluster;
    if state.cluster.destroying {
        return Err(Failure::refused(format!("`{name}` is half destroyed"))
            .help("finish with `engine destroy`; a new cluster can then take its name"));
    }
    if state.cluster.handover == Some(Handover::Releasing) {
        return Err(Failure::refused(format!("`{name}` is half released"))
            .help("finish with `engine release`; `engine adopt` can then take it back"));
    }
    Ok(())
}
