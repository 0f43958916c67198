//! What the queue keeps of a run, so that any server can take it up.

use poolwright_model::Labels;
use poolwright_model::plan::Summary;
use poolwright_runner::{Instances, Override, SavedPlan};
use serde::{Deserialize, Serialize};

use crate::api::Submission;

/// What is left to do for a run.
#[derive(Serialize, Deserialize)]
pub enum Work {
    Plan(Box<Submission>),
    Apply(Box<Proposal>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub digest: String,
    pub summary: Summary,
    /// None only for a `destroy` that the first release planned.
    pub saved: Option<SavedPlan>,
    /// The machines that existed when the first change was about to be made. None before that.
    pub begun_with: Option<Instances>,
    /// Who asked for the plan.
    #[serde(default)]
    pub requester: String,
    #[serde(default)]
    pub overriding: Option<Override>,
    /// It came with a document, which later runs and checks go by.
    #[serde(default)]
    pub brings_document: bool,
    /// The name of the backup that it restores.
    #[serde(default)]
    pub backup: Option<String>,
    /// The version of each stored secret that it would put on machines.
    #[serde(default)]
    pub secrets: Labels,
}
