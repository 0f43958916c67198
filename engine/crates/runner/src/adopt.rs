//! Plans an adoption. The records and secrets stay in memory until the plan is applied, so one
//! that is refused or declined changes nothing.

use std::sync::Arc;

use poolwright_model::adoption::{Selection, unadopted};
use poolwright_model::fleet::UsersLogin;
use poolwright_model::intent::{Goal, Intent, Options};
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::state::{Handover, State};
use poolwright_model::{Failure, Result};
use poolwright_planner as planner;

use crate::ending::refuse_if_ending;
use crate::inputs::Inputs;
use crate::survey::Surveying;
use crate::{Loaded, Order, Planned, Runner, SavedPlan, Source, supplied};

/// Whether a run of this source has to wait for `engine adopt`.
pub(crate) fn is_awaited(loaded: &Loaded, state: Option<&State>, options: &Options) -> bool {
    let is_begun = state.is_some_and(|state| state.cluster.handover == Some(Handover::Adopting));
    (is_begun && !options.skip_bootstrap) || !unadopted(&loaded.cluster, state).is_empty()
}

impl Runner {
    pub async fn order_adoption(
        &self,
        source: Source,
        options: Options,
        login: UsersLogin,
    ) -> Result<Order> {
        if self.tenant != LOCAL_TENANT || !matches!(source, Source::Document { trusted: true, .. })
        {
            return Err(Failure::denied(
                "only the site's operator adopts, and only from a cluster file",
            )
            .help("`engine import` writes one"));
        }
        let order = self.order(Intent { goal: Goal::Adopt, options }, None, Some(source)).await?;
        Ok(order.with_login(login))
    }

    /// With no `login` it goes by the site alone, and cannot be applied.
    pub(crate) async fn plan_adoption(
        &self,
        loaded: &Loaded,
        options: &Options,
        login: Option<&Arc<UsersLogin>>,
        saved: Option<&SavedPlan>,
    ) -> Result<Planned> {
        let name = &loaded.cluster.name;
        let stored = self.store.load(&self.tenant, name).await?;
        saved.iter().try_for_each(|saved| saved.matches_state(stored.as_ref()))?;
        stored.iter().try_for_each(refuse_if_ending)?;
        let mut loaded = loaded.for_state(stored.as_ref());
        Box::pin(self.read_checksums(&mut loaded, stored.as_ref(), &Goal::Adopt)).await?;
        let (mut secrets, revisions) = supplied::changed(self, &loaded, stored.as_ref()).await?;
        let (cluster, id) = (Some(&loaded.cluster), saved.map(|saved| saved.cluster_id));

        let mut owner = self.owner(name, stored.as_ref(), id);
        let marks = self.survey_for(Surveying::Usual, &owner, cluster, None).await?;
        if let Some(marked) = marks.marked().first().filter(|_| stored.is_none()) {
            owner = marked.mark.owner.clone();
        }
        let intent = Intent { goal: Goal::Adopt, options: options.clone() };
        let inputs = Inputs { intent, revisions, ..self.inputs(&loaded, owner, stored, marks) };
        let (ids, inputs) = inputs.ask(planner::to_find).await?;
        let found = self.site.provider.find(&Selection::Ids(ids)).await?;
        let (mut claimed, mut inputs) = inputs.ask(move |it| planner::claim(it, &found)).await?;
        inputs.survey =
            self.survey_for(Surveying::Handover, &inputs.owner, cluster, Some(&claimed)).await?;

        // The flavour's steps run as root, so the guards have their say before any does.
        let state = claimed.clone();
        let (units, inputs) = inputs.ask(move |it| planner::inspection_units(it, &state)).await?;
        let state = claimed.clone();
        let (mut plan, mut inputs) = inputs.ask(move |it| planner::adopt(it, &state, None)).await?;
        if let Some(login) = login.filter(|_| !options.skip_bootstrap && !plan.summary.is_denied())
        {
            let inspected = Box::pin(self.inspect(&mut claimed, &units, login, &loaded)).await?;
            secrets.extend(inspected.secrets);
            inputs.observation = inspected.observation;
            let inspection = inspected.inspection;
            (plan, inputs) =
                inputs.ask(move |it| planner::adopt(it, &claimed, Some(&inspection))).await?;
        }
        plan.summary.warnings.extend(loaded.warnings.iter().cloned());
        if login.is_none() {
            let warning =
                "this is what `engine adopt` would do, once it has inspected the machines";
            plan.summary.warnings.push(warning.to_owned());
        }
        Ok(Planned {
            login: login.cloned(),
            awaits_adoption: login.is_none(),
            ..Planned::new(plan, inputs.state, secrets)
        })
    }
}
