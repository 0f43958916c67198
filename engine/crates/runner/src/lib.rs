//! Wires sources, plugins, providers and state into runs, for the command line and the server.
//!
//! They reach the crates below only through this one, which names the types that it takes.

mod addons;
mod adopt;
mod backup;
mod caller;
mod checksums;
mod connection;
mod credentials;
mod doctor;
mod host_keys;
mod inspect;
mod library;
mod look;
mod order;
mod overrides;
mod program;
mod restore;
mod saved;
mod shell;
mod site_rules;
mod source;
mod status;
mod supplied;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolwright_executor::{Addons, Context};
use poolwright_model::adoption::{Found, Selection};
use poolwright_model::cluster::{Cluster, PluginSource};
use poolwright_model::event::Watcher;
use poolwright_model::failure::Doing;
use poolwright_model::fleet::UsersLogin;
use poolwright_model::intent::{Begun, Goal, Intent};
use poolwright_model::mark::Owner;
use poolwright_model::observation::Observation;
use poolwright_model::outlook::Outlook;
use poolwright_model::plan::{Plan, PluginStamp};
use poolwright_model::plugin::World;
use poolwright_model::provider::{Scope, Sighting, Survey};
use poolwright_model::state::{Handover, Journal, SecretKey, State};
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Result, Secret};
use poolwright_planner::{self as planner, Guards, Refusal, Request};
use poolwright_state::Contents;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::backup::{BackupPlace, RunSnapshots};
use crate::program::Call;
use crate::restore::Restoring;

pub use backup::left_out;
pub use caller::{Caller, StoredSecret, time_for};
pub use connection::{Connection, no_artefacts};
pub use credentials::{check_ttl, credentials, kubeconfig_expiry};
pub use doctor::{Diagnosis, Tally, Topic, Trouble};
pub use host_keys::HostKey;
pub use library::{BuiltIns, Library, Loader, Uploads};
pub use order::{Approval, Operator, Order, check_name, refuse_denied};
pub use overrides::{Override, overridden};
pub use poolwright_document::{
    Document, Plugin as WrittenPlugin, cluster_schema, is_dns_label, policy as read_policy,
    public_keys, schema_of, site as read_site, site_guards, site_schema,
};
pub use poolwright_executor::Outcome;
pub use poolwright_model::intent::Options;
pub use poolwright_model::site::Policy;
pub use poolwright_providers::PROVIDERS;
pub use poolwright_remote::{PluginRegistries, check_ssh_key, talos_login};
pub use poolwright_sandbox::{Log as PluginLog, Options as SandboxOptions, Sandbox};
pub use poolwright_state::{
    Backup, BackupFile, KeySource, LEASE, Location, Sealer, Store, Written, database,
};
pub use saved::{Instances, SavedPlan};
pub use shell::Shell;
pub use source::{Loaded, Origin, Source, load, problems_of};
pub use status::{EarliestExpiry, MachineState, MachineStatus, Status};
pub use supplied::to_attach;

/// One tenant's access to one site and one store.
#[derive(Clone)]
pub struct Runner {
    pub tenant: String,
    pub site: Connection,
    pub store: Store,
    pub loader: Arc<dyn Loader>,
    pub caller: Caller,
}

/// A plan, with what it was made from.
pub struct Planned {
    pub plan: Plan,
    pub state: Option<State>,
    /// Those that the run stores first.
    secrets: Vec<(SecretKey, Secret)>,
    /// An adoption's.
    login: Option<Arc<UsersLogin>>,
    /// It only shows what `engine adopt` would do.
    awaits_adoption: bool,
    addons: Addons,
    backup: BackupPlace,
    /// The records and secrets that a restore was planned with, until the store holds them.
    to_take_in: Option<Contents>,
}

impl Planned {
    fn new(plan: Plan, state: Option<State>, secrets: Vec<(SecretKey, Secret)>) -> Self {
        let (addons, backup) = (Addons::default(), BackupPlace::State);
        Self {
            plan,
            state,
            secrets,
            login: None,
            awaits_adoption: false,
            addons,
            backup,
            to_take_in: None,
        }
    }

    fn refuse_unless_applicable(&self) -> Result<()> {
        refuse_denied(&self.plan.summary)?;
        let message = "these machines have yet to be adopted; nothing was changed";
        let help = "run `engine adopt`; to build new machines in their place, remove `adopt`";
        if self.awaits_adoption { Err(Failure::refused(message).help(help)) } else { Ok(()) }
    }
}

impl Runner {
    /// What a plugin may see of the site.
    pub async fn inventory(&self) -> Result<Inventory> {
        let Policy { grants, host_labels, .. } = &self.site.policy;
        Ok(planner::visible_inventory(&self.site.provider.inventory().await?, grants, host_labels))
    }

    /// Machines as the site describes them, whoever made them.
    pub async fn on_site(&self, selection: &Selection) -> Result<Vec<Found>> {
        self.site.provider.find(selection).await
    }

    /// Runs the source if it is a program, validates the document and loads its plugins.
    pub async fn load(&self, source: Source) -> Result<Loaded> {
        let inventory = match &source {
            Source::Program { program, values, sets, .. } => {
                let call =
                    Call { program: program.clone(), values: values.clone(), sets: sets.clone() };
                Some(Box::pin(self.inventory_for(call)).await?)
            }
            _ => None,
        };
        let (loader, policy) = (self.loader.clone(), self.site.policy.clone());
        off_thread(move || load(source, inventory, &*loader, &policy)).await?
    }

    /// [`Self::propose`] for a source that is loaded already.
    pub async fn plan(&self, loaded: &Loaded, intent: &Intent) -> Result<Planned> {
        let order = Order::new(loaded.cluster.name.clone(), intent.clone(), Some(loaded.clone()));
        Box::pin(self.plan_order(&order, None, None)).await
    }

    /// Makes the choices that a `saved` plan made. `begun` stands in for the record's word.
    async fn plan_order(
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

    async fn plan_with(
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

    /// A `destroy` or a `release`.
    async fn plan_ending(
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
            let explain = |refusal| source::explain(None, refusal);
            let plan = if releases { planner::release } else { planner::destroy };
            let mut plan = plan(&state, &*survey, &intent.options).map_err(explain)?;
            let summary = &mut plan.summary;
            let mut guards = match of_source {
                Some(guards) => guards,
                None => {
                    source::last_guards(&state.cluster, &*loader, &policy, &mut summary.warnings)?
                }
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

    /// `journal` is the lock under which `planned` was made.
    pub async fn apply(
        &self,
        planned: Planned,
        journal: &dyn Journal,
        watcher: &dyn Watcher,
        cancel: &CancellationToken,
    ) -> Result<Outcome> {
        planned.refuse_unless_applicable()?;
        let Connection { provider, fleet, artefacts, .. } = &self.site;
        let (provider, fleet, artefacts) = (&**provider, &**fleet, &**artefacts);
        let Planned {
            plan,
            state,
            secrets,
            ref login,
            ref addons,
            backup: place,
            to_take_in: None,
            ..
        } = planned
        else {
            return Err(Failure::state("the backup's records have not been taken in"));
        };
        let is_backup = matches!(place, BackupPlace::Into(..));
        let (store, owner) = (&self.store, &plan.record.owner);
        let snapshots = &RunSnapshots { store, journal, owner, place, writer: Default::default() };
        let login = login.as_deref();
        let context = Context {
            provider,
            fleet,
            login,
            artefacts,
            addons,
            snapshots,
            journal,
            watcher,
            cancel,
        };
        let outcome = poolwright_executor::execute(&plan, state.as_ref(), secrets, context).await;
        snapshots.discard().await;
        let outcome = outcome?;
        // A backup may come between a run that was cut short and its repeat.
        if plan.record.begun.is_some()
            && !is_backup
            && plan.record.handover.is_none()
            && outcome == Outcome::default()
        {
            let mut record = self.state(&plan.record.owner.cluster).await?.cluster;
            record.begun = None;
            journal.save_cluster(&record).await?;
        }
        Ok(outcome)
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

    pub async fn clusters(&self) -> Result<Vec<String>> {
        self.store.clusters(&self.tenant).await
    }

    pub async fn find(&self, cluster: &str) -> Result<Option<State>> {
        self.store.load(&self.tenant, cluster).await
    }

    pub async fn state(&self, cluster: &str) -> Result<State> {
        stored(&self.store, &self.tenant, cluster).await
    }

    fn owner(&self, cluster: &str, state: Option<&State>, id: Option<Uuid>) -> Owner {
        let id = state.map(|state| state.cluster.owner.cluster_id).or(id);
        let cluster_id = id.unwrap_or_else(Uuid::new_v4);
        Owner { tenant: self.tenant.clone(), cluster: cluster.to_owned(), cluster_id }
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

    async fn survey(
        &self,
        owner: &Owner,
        cluster: Option<&Cluster>,
        state: Option<&State>,
    ) -> Result<Box<dyn Survey>> {
        self.survey_for(Surveying::Usual, owner, cluster, state).await
    }

    async fn survey_for(
        &self,
        purpose: Surveying,
        owner: &Owner,
        cluster: Option<&Cluster>,
        state: Option<&State>,
    ) -> Result<Box<dyn Survey>> {
        let (no_regions, no_records) = (BTreeSet::new(), BTreeMap::new());
        let regions = state.map_or(&no_regions, |state| &state.cluster.regions);
        let records = state.map_or(&no_records, |state| &state.machines);
        let abandoned = state.map_or(&[][..], |state| &state.cluster.abandoned);
        let host_labels = &self.site.policy.host_labels;
        let (moves_machines, hands_over) =
            (purpose == Surveying::Moves, purpose == Surveying::Handover);
        let scope = Scope {
            owner,
            cluster,
            regions,
            records,
            abandoned,
            host_labels,
            moves_machines,
            hands_over,
        };
        let survey = self.site.provider.survey(&scope).await?;

        // On the wrong site every machine looks deleted. Our marks prove another way to the right one.
        let site = self.site.provider.site();
        let found = |record| matches!(survey.sighting(record), Sighting::Present { .. });
        match state.map(|state| &state.cluster.site) {
            Some(home) if *home != site && !records.is_empty() && !records.values().any(found) => {
                Err(Failure::refused(format!(
                    "`{}` was built on {home}, and this site is {site}",
                    owner.cluster
                ))
                .help("use that site's file or variables, or another --state folder"))
            }
            _ => Ok(survey),
        }
    }

    fn inputs(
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Surveying {
    Usual,
    /// Machines may get other places.
    Moves,
    /// Marks are being put on or taken off.
    Handover,
}

fn refuse_if_ending(state: &State) -> Result<()> {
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

/// What the planner reads, owned, so that it can work away from the runtime's threads.
struct Inputs {
    loaded: Loaded,
    owner: Owner,
    site: String,
    policy: Policy,
    caller: Caller,
    state: Option<State>,
    survey: Box<dyn Survey>,
    neighbours: Vec<State>,
    observation: Observation,
    addons: BTreeMap<String, Outlook>,
    revisions: BTreeMap<String, u32>,
    allocations: BTreeMap<String, planner::Allocation>,
    intent: Intent,
    begun: Option<Begun>,
    /// The state in the backup that is to be restored.
    backup: Option<State>,
}

impl Inputs {
    async fn ask<T: Send + 'static>(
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

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.doing("planning")
}

pub async fn stored(store: &Store, tenant: &str, cluster: &str) -> Result<State> {
    let state = store.load(tenant, cluster).await?;
    state
        .ok_or_else(|| Failure::not_found(format!("there is no cluster `{cluster}` in this state")))
}
