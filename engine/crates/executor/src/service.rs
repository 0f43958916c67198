//! After a failure, returns to service the machines that the run had taken out of it. Their
//! records still show the change as unfinished, so the next run takes it up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use poolwright_model::fleet::Kubernetes;
use poolwright_model::plan::{ActionId, Operation};
use poolwright_model::provider::Report;
use poolwright_model::state::Transition;
use poolwright_model::wit::steps::{Moment, Unit};
use poolwright_model::{Failure, Result};

use crate::Execution;
use crate::task::Task;

/// The run has failed already, and the user is waiting to hear why.
const SHORT_WAIT: Duration = Duration::from_secs(5);
const BOOT_WAIT: Duration = Duration::from_secs(180);

/// `begun` says of each action whether it was started.
pub async fn return_to_service(run: &Execution<'_>, begun: &[bool]) {
    let (mut disruptions, mut stopped) = (BTreeMap::new(), BTreeSet::new());
    let mut withdrawn = BTreeMap::<_, Vec<&Unit>>::new();
    for (index, action) in run.plan.actions.iter().enumerate() {
        let machine = action.subject.as_str();
        match &action.operation {
            Operation::Disrupt { .. } => disruptions.extend([(machine, ActionId(index))]),
            Operation::Stop if begun[index] => stopped.extend([machine]),
            Operation::Unit { unit, .. } if unit.moment == Moment::Withdraw && begun[index] => {
                withdrawn.insert(machine, Vec::new());
            }
            Operation::Unit { unit, .. } if unit.moment == Moment::Resume => {
                withdrawn.entry(machine).and_modify(|resume| resume.push(unit));
            }
            _ => {}
        }
    }
    let mut returns = Vec::new();
    for (machine, action) in disruptions {
        let (task, stopped) = (Task::new(run, action), stopped.contains(machine));
        let resume = withdrawn.remove(machine).unwrap_or_default();
        returns.push(async move {
            if let Err(failure) = Box::pin(task.return_to_service(stopped, &resume)).await {
                task.warn(&format!("it stays out of service until the next run: {failure}"));
            }
        });
    }
    join_all(returns).await;
}

impl Task<'_> {
    async fn return_to_service(&self, stopped: bool, resume: &[&Unit]) -> Result<()> {
        let Ok(record) = self.record() else { return Ok(()) };
        let Some(disruption) = record.disruption() else { return Ok(()) };
        self.run.context.journal.check_lock().await?;
        let may_be_off = stopped && disruption.reboot;
        if may_be_off {
            self.start().await?;
        }
        // An unhealthy control plane is better left out of the endpoint.
        if !resume.is_empty() && self.probe(&record).await.is_ok() {
            for unit in resume {
                self.run_unit(record.clone(), unit, None).await?;
            }
        }
        if !disruption.cordoned {
            return Ok(());
        }
        let name = self.subject();
        let uncordon = |api: Arc<dyn Kubernetes>| async move {
            match api.node(name).await? {
                Some(node) if node.ready => api.set_schedulable(name, true).await,
                _ if may_be_off => Err(Failure::transient("its Node is not Ready")),
                _ => Err(Failure::new("its Node is not Ready")),
            }
        };
        self.ask("its Node", if may_be_off { BOOT_WAIT } else { SHORT_WAIT }, uncordon).await?;
        self.edit(|record| record.life.apply(Transition::Uncordoned)).await?;
        self.warn("the run cannot go on, so this node is back in service");
        Ok(())
    }
}
