//! Plans a restore. What the state lacks is taken from the backup, at first only in memory, so
//! that a restore which is refused or declined changes nothing.

use std::sync::Arc;

use poolwright_model::intent::{Goal, Intent, Options};
use poolwright_model::state::{Journal, SecretKey, State};
use poolwright_model::{Failure, Result};
use poolwright_planner as planner;
use poolwright_state::{Backup, Completed, Contents, Lease, Store};

use crate::{Loaded, Order, Planned, Runner, SavedPlan, Source, supplied};

/// What a restore is planned from, beside what every run is.
pub(crate) struct Restoring<'a> {
    pub backup: &'a State,
    /// The real store, which has the tenant's other clusters.
    pub home: &'a Store,
}

impl Runner {
    /// Refuses another cluster's backup. With no source, it goes by the backup's own document.
    pub async fn order_restore(
        &self,
        backup: Arc<Backup>,
        options: Options,
        loaded: Option<Loaded>,
    ) -> Result<Order> {
        let record = &backup.contents.state.cluster;
        let name = &record.owner.cluster;
        if record.owner.tenant != self.tenant {
            return Err(Failure::refused("the backup is of another tenant's cluster"));
        }
        let loaded = match loaded {
            Some(loaded) => loaded,
            None => self.load(Source::Stored(record.clone().into())).await?,
        };
        if loaded.cluster.name != *name {
            let other = &loaded.cluster.name;
            return Err(Failure::refused(format!(
                "the backup is of the cluster `{name}`, and the source is for `{other}`"
            ))
            .help(format!(
                "nothing was changed; name a backup of `{other}`, or the source of `{name}`"
            )));
        }
        // Ahead of the lock, so that not even the history changes.
        self.store.completed_by(&backup.contents).await?;
        let intent = Intent { goal: Goal::Restore { taken: backup.taken.clone() }, options };
        Ok(Order::new(name.clone(), intent, Some(loaded)).restoring(backup))
    }

    /// Stores what a restore's plan took from its backup. It comes before [`Self::apply`].
    pub async fn take_in(&self, planned: &mut Planned, lease: &Lease) -> Result<()> {
        match planned.to_take_in.take() {
            Some(contents) => lease.replace(&contents).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn plan_restore(
        &self,
        backup: &Backup,
        loaded: &Loaded,
        intent: &Intent,
        saved: Option<&SavedPlan>,
    ) -> Result<Planned> {
        let restoring = Some(Restoring { backup: &backup.contents.state, home: &self.store });
        let Some(completed) = self.store.completed_by(&backup.contents).await? else {
            return self.plan_with(loaded, intent, saved, None, restoring).await;
        };
        let Completed { contents, has_backups_records, lost_key } = completed;
        let trial = Self { store: contents.in_memory().await?, ..self.clone() };
        let mut warnings = Vec::from_iter(lost_key.map(|why| {
            format!(
                "the backup's secrets take the place of the state's, which cannot be opened: {why}"
            )
        }));
        if has_backups_records {
            let found = trial.recover_since(&contents, loaded).await?;
            if !found.is_empty() {
                warnings
                    .push(format!("made since the backup, and taken back: {}", found.join(", ")));
            }
        }
        let mut planned = trial.plan_with(loaded, intent, saved, None, restoring).await?;
        planned.plan.summary.warnings.extend(warnings);
        planned.to_take_in = Some(trial.store.contents(&self.tenant, &loaded.cluster.name).await?);
        Ok(planned)
    }

    /// Leaves out each supplied secret that cannot be read on this computer and that the state
    /// holds. Returns their names too.
    pub(crate) async fn without_unreadable_secrets(
        &self,
        loaded: &Loaded,
    ) -> Result<(Loaded, Vec<String>)> {
        let (mut readable, mut unreadable) = (loaded.clone(), Vec::new());
        for name in loaded.cluster.secrets.keys() {
            let key = SecretKey::supplied(name);
            let stored = self.store.secret(&self.tenant, &loaded.cluster.name, &key).await?;
            let mut alone = loaded.clone();
            alone.cluster.secrets.retain(|other, _| other == name);
            if stored.is_some() && supplied::changed(self, &alone, None).await.is_err() {
                readable.cluster.secrets.remove(name);
                unreadable.push(name.clone());
            }
        }
        Ok((readable, unreadable))
    }

    /// Stores records for the marked machines that a backup does not know, and returns their names.
    async fn recover_since(&self, backup: &Contents, loaded: &Loaded) -> Result<Vec<String>> {
        let (state, owner) = (&backup.state, &backup.state.cluster.owner);
        let survey = self.survey(owner, Some(&loaded.cluster), Some(state)).await?;
        if let Some(other) = survey.marked().iter().find(|marked| marked.mark.owner != *owner) {
            let (there, its) = (other.mark.owner.cluster_id, owner.cluster_id);
            return Err(Failure::refused(format!(
                "the site's cluster `{}` is not the one that the backup is of",
                owner.cluster
            ))
            .detail(format!("the site's:   {there}\nthe backup's: {its}"))
            .help("nothing was changed; name a backup of that cluster, or destroy it first"));
        }
        let inputs = self.inputs(loaded, owner.clone(), Some(state.clone()), survey);
        let ((cluster, machines), _) = inputs.ask(planner::recover).await?;
        let work = async |lease: &Lease| {
            lease.save_cluster(&cluster).await?;
            for found in &machines {
                let (name, instance) = (&found.machine.name, found.machine.instance);
                // A predecessor's secrets are not this machine's.
                if state.machines.get(name).is_some_and(|known| known.machine.instance != instance)
                {
                    lease.forget_machine(name).await?;
                }
                lease.save_machine(found).await?;
            }
            Ok(())
        };
        self.locked(&owner.cluster, "recover", work).await?;
        Ok(machines.into_iter().map(|record| record.machine.name).collect())
    }
}
