//! What the planner reads, owned, so that it can work away from the runtime's threads.

use std::collections::BTreeMap;

use poolwright_model::Result;
use poolwright_model::intent::{Begun, Intent};
use poolwright_model::mark::Owner;
use poolwright_model::observation::Observation;
use poolwright_model::outlook::Outlook;
use poolwright_model::provider::Survey;
use poolwright_model::state::State;
use poolwright_planner::{self as planner, Refusal, Request};

use crate::{Caller, Loaded, Policy, Runner, off_thread};

pub(crate) struct Inputs {
    pub loaded: Loaded,
    pub owner: Owner,
    pub site: String,
    pub policy: Policy,
    pub caller: Caller,
    pub state: Option<State>,
    pub survey: Box<dyn Survey>,
    pub neighbours: Vec<State>,
    pub observation: Observation,
    pub addons: BTreeMap<String, Outlook>,
    pub revisions: BTreeMap<String, u32>,
    pub allocations: BTreeMap<String, planner::Allocation>,
    pub intent: Intent,
    pub begun: Option<Begun>,
    /// The state in the backup that is to be restored.
    pub backup: Option<State>,
}

impl Inputs {
    pub(crate) async fn ask<T: Send + 'static>(
        self,
        question: impl FnOnce(&Request<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, Self)> {
        let work = move || {
            let program = self.loaded.origin.program.clone().map(|(_, stamp)| stamp);
            let answer = question(&Request {
                owner: &self.owner,
                site: &self.site,
                cluster: &self.loaded.cluster,
                document: &self.loaded.origin.document,
                state: self.state.as_ref(),
                neighbours: &self.neighbours,
                survey: &*self.survey,
                observation: &self.observation,
                addons: &self.addons,
                plugins: &self.loaded.plugins,
                grants: &self.policy.grants,
                host_labels: &self.policy.host_labels,
                closed_hosts: &self.policy.closed_hosts,
                backup: self.backup.as_ref(),
                secret_revisions: &self.revisions,
                allocations: &self.allocations,
                goal: &self.intent.goal,
                options: &self.intent.options,
                begun: self.begun.as_ref(),
                source: self.loaded.origin.name.as_ref(),
                circumstances: &self.caller.circumstances(&self.loaded.plugins.guards, program),
            });
            Ok((answer.map_err(|refusal| self.loaded.explain(refusal))?, self))
        };
        off_thread(work).await?
    }
}

impl Runner {
    pub(crate) fn inputs(
        &self,
        loaded: &Loaded,
        owner: Owner,
        state: Option<State>,
        survey: Box<dyn Survey>,
    ) -> Inputs {
        Inputs {
            loaded: loaded.clone(),
            owner,
            site: self.site.provider.site(),
            policy: self.site.policy.clone(),
            caller: self.caller.clone(),
            state,
            survey,
            observation: Observation::default(),
            addons: BTreeMap::new(),
            neighbours: Vec::new(),
            revisions: BTreeMap::new(),
            allocations: BTreeMap::new(),
            intent: Intent::default(),
            begun: None,
            backup: None,
        }
    }
}
