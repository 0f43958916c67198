//! Gathers what the planner needs for a cluster that goes on, and asks it.

use poolwright_model::intent::{Begun, Goal, Intent};
use poolwright_model::state::{Journal, SecretKey, State};
use poolwright_model::{Failure, Result};
use poolwright_planner::{self as planner, Guards};
use serde_json::json;

use crate::backup::BackupPlace;
use crate::ending::refuse_if_ending;
use crate::inputs::Inputs;
use crate::restore::Restoring;
use crate::survey::Surveying;
use crate::{Loaded, Order, Planned, Runner, SavedPlan, adopt, supplied};

impl Runner {
    /// [`Self::propose`] for a source that is loaded already.
    pub async fn plan(&self, loaded: &Loaded, intent: &Intent) -> Result<Planned> {
        let order = Order::new(loaded.cluster.name.clone(), intent.clone(), Some(loaded.clone()));
        Box::pin(self.plan_order(&order, None, None)).await
    }

    /// Makes the choices that a `saved` plan made. `begun` stands in for the record's word.
    pub(crate) async fn plan_order(
        &self,
        order: &Order,
        saved: Option<&SavedPlan>,
        begun: Option<Begun>,
    ) -> Result<Planned> {
        let own_guards: Guards =
            order.guards.iter().map(|guard| (guard.clone(), json!({}))).collect();
        match (&order.intent.goal, order.loaded.clone()) {
            (Goal::Destroy | Goal::Release, _) => self.plan_ending(order, own_guards, saved).await,
            (_, Some(mut loaded)) => {
                loaded.plugins.guards.extend(own_guards);
                let intent = &order.intent;
                let planned = match (&intent.goal, &order.backup) {
                    (_, BackupPlace::From(backup)) => {
                        Box::pin(self.plan_restore(backup, &loaded, intent, saved)).await?
                    }
                    (Goal::Adopt, _) => {
                        let login = order.login.as_ref();
                        Box::pin(self.plan_adoption(&loaded, &intent.options, login, saved)).await?
                    }
                    (goal @ (Goal::Backup | Goal::Restore { .. }), BackupPlace::State) => {
                        return Err(Failure::invalid(format!("`{}` needs a file", goal.command())));
                    }
                    _ => Box::pin(self.plan_with(&loaded, intent, saved, begun, None)).await?,
                };
                Ok(Planned { backup: order.backup.clone(), ..planned })
            }
            (goal, None) => Err(Failure::invalid(format!("`{}` needs a source", goal.command()))),
        }
    }

    pub(crate) async fn plan_with(
        &self,
        loaded: &Loaded,
        intent: &Intent,
        saved: Option<&SavedPlan>,
        begun: Option<Begun>,
        restoring: Option<Restoring<'_>>,
    ) -> Result<Planned> {
        let name = &loaded.cluster.name;
        let state = self.store.load(&self.tenant, name).await?;
        if let Some(saved) = saved {
            saved.matches_state(state.as_ref())?;
        }
        if intent.goal == Goal::Converge
            && adopt::is_awaited(loaded, state.as_ref(), &intent.options)
        {
            return Box::pin(self.plan_adoption(loaded, &intent.options, None, saved)).await;
        }
        if let Some(state) = &state {
            self.check_usable(state, intent).await?;
        }
        let mut loaded = loaded.for_state(state.as_ref());
        let unlisted = Box::pin(self.read_checksums(&mut loaded, state.as_ref(), &intent.goal));
        let (unlisted, loaded) = (unlisted.await?, &loaded);
        let (readable, unreadable) = match restoring {
            Some(_) => self.without_unreadable_secrets(loaded).await?,
            None => (loaded.clone(), Vec::new()),
        };
        let (supplied, revisions) = match &state {
            Some(state) if !intent.goal.builds() => {
                (Vec::new(), state.cluster.secret_revisions.clone())
            }
            _ => supplied::changed(self, &readable, state.as_ref()).await?,
        };
        let owner = self.owner(name, state.as_ref(), saved.map(|saved| saved.cluster_id));
        let purpose = match intent.goal {
            Goal::Replace { .. } | Goal::Evacuate { .. } => Surveying::Moves,
            _ => Surveying::Usual,
        };
        let survey =
            self.survey_for(purpose, &owner, Some(&loaded.cluster), state.as_ref()).await?;

        let home = restoring.as_ref().map_or(&self.store, |restoring| restoring.home);
        let others = home.others(&self.tenant, name).await?;
        let (observation, api) = match state.as_ref().filter(|_| !intent.options.skip_bootstrap) {
            Some(state) => Box::pin(self.look(state, &*survey, Some(loaded))).await,
            None => Default::default(),
        };
        let recorded = state.as_ref().and_then(|state| state.cluster.begun.clone());
        let recorded = recorded.filter(|begun| begun.is_continued_by(intent));
        let rebooted = recorded.iter().flat_map(|begun| begun.rebooted.clone()).collect();
        let mut inputs = Inputs {
            begun: begun.map(|begun| Begun { rebooted, ..begun }).or(recorded),
            observation,
            neighbours: others.states,
            revisions,
            allocations: saved.map(|saved| saved.allocations.clone()).unwrap_or_default(),
            intent: intent.clone(),
            backup: restoring.map(|restoring| restoring.backup.clone()),
            ..self.inputs(loaded, owner, state, survey)
        };
        let (mut addons, mut of_addons) = Default::default();
        if intent.goal == Goal::Converge && !intent.options.skip_bootstrap {
            let read = self.read_addons(inputs, &supplied, api.as_deref(), &mut of_addons);
            (inputs, addons) = Box::pin(read).await?;
        }
        let (mut plan, Inputs { state, .. }) = inputs.ask(planner::plan).await?;
        plan.summary.warnings.append(&mut of_addons);
        plan.summary.warnings.extend(loaded.warnings.iter().cloned());
        plan.summary.warnings.extend(unlisted);
        plan.summary.warnings.extend(others.unreadable.iter().map(|failure| {
            format!("{failure}, so its addresses were not compared with this cluster's")
        }));
        plan.summary.warnings.extend(unreadable.iter().map(|name| {
            format!(
                "the secret `{name}` cannot be read on this computer, so it keeps its stored value"
            )
        }));
        Ok(Planned { addons, ..Planned::new(plan, state, supplied) })
    }

    /// Stores records for the marked machines that state lacks, and returns their names.
    pub async fn recover(&self, loaded: &Loaded, journal: &dyn Journal) -> Result<Vec<String>> {
        let name = &loaded.cluster.name;
        let state = self.store.load(&self.tenant, name).await?;
        let loaded = &mut loaded.clone();
        self.read_checksums(loaded, state.as_ref(), &Goal::Converge).await?;
        let mut owner = self.owner(name, state.as_ref(), None);
        let survey = self.survey(&owner, Some(&loaded.cluster), state.as_ref()).await?;
        if let Some(marked) = survey.marked().first().filter(|_| state.is_none()) {
            owner = marked.mark.owner.clone();
        }
        let ((cluster, machines), _) =
            self.inputs(loaded, owner, state, survey).ask(planner::recover).await?;
        if !machines.is_empty() {
            journal.save_cluster(&cluster).await?;
        }
        for machine in &machines {
            journal.save_machine(machine).await?;
        }
        Ok(machines.into_iter().map(|record| record.machine.name).collect())
    }

    async fn check_usable(&self, state: &State, intent: &Intent) -> Result<()> {
        let name = &state.cluster.owner.cluster;
        refuse_if_ending(state)?;
        // The backup that an adoption takes is from before its end.
        let goes_on = intent.options.skip_bootstrap || matches!(intent.goal, Goal::Restore { .. });
        if state.cluster.handover.is_some() && !goes_on {
            return Err(Failure::refused(format!("the adoption of `{name}` is unfinished"))
                .help("finish it with `engine adopt`, or take it back with `engine release`"));
        }
        for secret in &state.cluster.secrets {
            if self.store.secret(&self.tenant, name, &SecretKey::cluster(secret)).await?.is_none() {
                return Err(Failure::state(format!(
                    "the secrets of `{name}` are lost, and are never made anew"
                ))
                .help(
                    "get them back with `engine state import` or `engine restore`, or from the \
                     machines with `engine adopt`; `status` and `destroy` work without",
                ));
            }
        }
        Ok(())
    }
}
