//! A plan that is ready, and its execution.

use std::sync::Arc;

use poolwright_executor::{Addons, Context, Outcome};
use poolwright_model::event::Watcher;
use poolwright_model::fleet::UsersLogin;
use poolwright_model::plan::Plan;
use poolwright_model::state::{Journal, SecretKey, State};
use poolwright_model::{Failure, Result, Secret};
use poolwright_state::Contents;
use tokio_util::sync::CancellationToken;

use crate::backup::{BackupPlace, RunSnapshots};
use crate::{Connection, Runner, refuse_denied};

/// A plan, with what it was made from.
pub struct Planned {
    pub plan: Plan,
    pub state: Option<State>,
    /// Those that the run stores first.
    pub(crate) secrets: Vec<(SecretKey, Secret)>,
    /// An adoption's.
    pub(crate) login: Option<Arc<UsersLogin>>,
    /// It only shows what `engine adopt` would do.
    pub(crate) awaits_adoption: bool,
    pub(crate) addons: Addons,
    pub(crate) backup: BackupPlace,
    /// The records and secrets that a restore was planned with, until the store holds them.
    pub(crate) to_take_in: Option<Contents>,
}

impl Planned {
    pub(crate) fn new(plan: Plan, state: Option<State>, secrets: Vec<(SecretKey, Secret)>) -> Self {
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

    pub(crate) fn refuse_unless_applicable(&self) -> Result<()> {
        refuse_denied(&self.plan.summary)?;
        let message = "these machines have yet to be adopted; nothing was changed";
        let help = "run `engine adopt`; to build new machines in their place, remove `adopt`";
        if self.awaits_adoption { Err(Failure::refused(message).help(help)) } else { Ok(()) }
    }
}

impl Runner {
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
}
