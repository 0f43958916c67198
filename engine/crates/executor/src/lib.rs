//! Carries out a plan and journals its progress. It decides nothing and knows no flavour.

mod abandoned;
mod addons;
mod backup;
mod contact;
mod drive;
mod handover;
mod health;
mod ledger;
mod look;
mod machine;
mod milestone;
mod node;
mod second_look;
mod service;
mod step;
mod task;
mod unit;
mod vault;
mod wait;

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Instant;

use futures::future::BoxFuture;
use poolwright_model::event::Watcher;
use poolwright_model::fleet::{Fleet, UsersLogin};
use poolwright_model::plan::{Operation, Plan};
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::snapshot::Snapshots;
use poolwright_model::state::{Handover, Journal, SecretKey, State};
use poolwright_model::{Failure, Secret};
use tokio_util::sync::CancellationToken;

pub use addons::{Addons, Hidden, Prepared};
pub use look::{Complaint, Disk, Identity, Look, Probes, Shortfall};
pub use vault::{SecretStore, render_output};

use crate::addons::Ownership;
use crate::health::Health;
use crate::ledger::Ledger;
use crate::node::Api;
use crate::second_look::SecondLook;
use crate::vault::Vault;

/// The world that a run acts on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub provider: &'a dyn Provider,
    pub fleet: &'a dyn Fleet,
    /// In place of the engine's own key, during an adoption.
    pub login: Option<&'a UsersLogin>,
    pub artefacts: &'a dyn Artefacts,
    /// The contents of the plan's add-ons. They hold secrets, so the plan has only their hashes.
    pub addons: &'a Addons,
    pub snapshots: &'a dyn Snapshots,
    pub journal: &'a dyn Journal,
    pub watcher: &'a dyn Watcher,
    /// Stops the run. Whatever is under way is left for the next one.
    pub cancel: &'a CancellationToken,
}

/// How a run that was not cut short by its state ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Each with its machine or resource in the message.
    pub failures: Vec<Failure>,
    pub cancelled: bool,
}

/// Runs `plan`, which was made from `state`. `secrets` holds those of the user's that have changed,
/// and those that an inspection has learnt.
pub fn execute<'a>(
    plan: &'a Plan,
    state: Option<&'a State>,
    secrets: Vec<(SecretKey, Secret)>,
    context: Context<'a>,
) -> BoxFuture<'a, poolwright_model::Result<Outcome>> {
    // Boxed, so that it is compiled with this crate's optimisations and not in each caller.
    Box::pin(async move {
        let stops = plan.actions.iter().filter(|action| action.operation == Operation::Stop);
        let run = Execution {
            plan,
            context,
            ledger: Ledger::new(context.journal, &plan.record, state),
            vault: Vault::new(&context.journal),
            ownership: Ownership::new(plan.record.owner.cluster_id, &plan.record.addons),
            health: Health::default(),
            api: Api::default(),
            second_look: Default::default(),
            to_stop: stops.map(|action| action.subject.clone()).collect(),
            machine_ids: Mutex::default(),
            began: Instant::now(),
        };
        run.open(state, secrets).await?;
        Ok(drive::drive(&run).await)
    })
}

struct Execution<'a> {
    plan: &'a Plan,
    context: Context<'a>,
    ledger: Ledger<'a>,
    vault: Vault<'a>,
    /// As the run found it.
    ownership: Ownership,
    health: Health,
    api: Api,
    second_look: tokio::sync::Mutex<SecondLook>,
    /// The machines that the plan powers off at some point.
    to_stop: HashSet<String>,
    /// Which machine reported each machine ID.
    machine_ids: Mutex<HashMap<String, String>>,
    began: Instant,
}

impl Execution<'_> {
    /// Stores the document and the secrets that it needs, before anything is asked of the site.
    async fn open(
        &self,
        state: Option<&State>,
        secrets: Vec<(SecretKey, Secret)>,
    ) -> poolwright_model::Result<()> {
        let record = &self.plan.record;
        if state.is_none_or(|state| state.cluster != *record) {
            self.context.journal.save_cluster(record).await?;
        }
        for corrected in &self.plan.corrected {
            self.ledger.put_machine(corrected.clone()).await?;
        }
        if record.destroying || record.handover == Some(Handover::Releasing) {
            return Ok(());
        }
        let made = self.vault.stock(record, secrets, self.context.fleet).await?;
        if !made.is_empty() {
            self.ledger.edit_cluster(|record| record.secrets.extend(made)).await?;
        }
        Ok(())
    }
}

/// The guarded data stays whole even if a holder panics: every change is one assignment.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
