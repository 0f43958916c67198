//! How the planner says no.

use std::collections::BTreeSet;

use poolwright_model::plugin::PluginError;
use poolwright_model::provider::{Survey, Work};
use poolwright_model::{Failure, Problem};

/// The help for a value that cannot change.
pub const BUILT_ON_IT: &str = "the cluster is built on it: set it back, or build a new cluster";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// Things that the user can mend, all at once.
    Problems(Vec<Problem>),
    /// A rule or the checker found that the plan would do harm.
    Unsafe(Vec<Problem>),
    /// Only somebody else's tasks are in the way, so the same command may work later.
    Locked(Vec<Problem>),
    /// The intent names machines that are not there to be acted on.
    NoSuchMachine(Vec<Problem>),
    /// A plugin broke down or broke the contract.
    Plugin(Failure),
}

impl Refusal {
    pub(crate) fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        Self::unless_empty_as(Self::Problems, problems)
    }

    pub(crate) fn unless_empty_as(
        refusal: fn(Vec<Problem>) -> Self,
        mut problems: Vec<Problem>,
    ) -> Result<(), Self> {
        let mut seen = BTreeSet::new();
        problems.retain(|problem| seen.insert((problem.path.clone(), problem.message.clone())));
        if problems.is_empty() { Ok(()) } else { Err(refusal(problems)) }
    }

    /// Adds the site's objections to `problems`, which `is_unsafe` if any is about harm.
    pub(crate) fn unless_possible(
        survey: &dyn Survey,
        work: &Work<'_>,
        mut problems: Vec<Problem>,
        is_unsafe: bool,
    ) -> Result<(), Self> {
        problems.extend(survey.preflight(work));
        let refusal = match is_unsafe {
            true => Self::Unsafe,
            false if !problems.is_empty() && problems == survey.locks(work) => Self::Locked,
            false => Self::Problems,
        };
        Self::unless_empty_as(refusal, problems)
    }

    /// The plugin `name` of the kind `world` returned something that it must not.
    pub(crate) fn unless_valid(world: &str, name: &str, faults: &[String]) -> Result<(), Self> {
        const MOST_SHOWN: usize = 20;
        let Some(first) = faults.first() else { return Ok(()) };
        let mut failure =
            Failure::plugin(format!("the {world} `{name}` returned an invalid result: {first}"));
        if faults.len() > 1 {
            failure = failure.detail(faults[1..faults.len().min(MOST_SHOWN)].join("\n"));
        }
        Err(Self::Plugin(failure.help("nothing was changed; this is a fault in the plugin")))
    }

    /// Says which plugin it was that refused or broke.
    pub fn of_plugin(world: &str, name: &str, error: PluginError) -> Self {
        match error {
            PluginError::Broke(failure) => Self::Plugin(failure),
            PluginError::Refused(problems) if problems.is_empty() => Self::Plugin(Failure::plugin(
                format!("the {world} `{name}` refused without a reason"),
            )),
            PluginError::Refused(mut problems) => {
                for problem in &mut problems {
                    problem.message = format!("{} ({world} `{name}`)", problem.message);
                }
                Self::Problems(problems)
            }
        }
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Problems(vec![problem])
    }
}
