//! Lets a plan pass the findings that need approval.

use std::collections::BTreeSet;

use poolwright_model::plan::{GuardFinding, Summary};
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use serde::{Deserialize, Serialize};

const LONGEST_REASON: usize = 500;
const MOST_NAMED: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Override {
    by: String,
    reason: String,
    /// Guards and subjects. None: all that the plan has.
    covers: Option<BTreeSet<(String, String)>>,
}

fn held(summary: &Summary) -> impl Iterator<Item = &GuardFinding> {
    summary.findings.iter().filter(|finding| finding.needs_approval)
}

impl Override {
    pub fn new(by: &str, reason: &str) -> Result<Self> {
        let reason = reason.trim();
        if !(1..=LONGEST_REASON).contains(&reason.chars().count()) {
            return Err(Failure::invalid(format!(
                "an override needs a reason of 1 to {LONGEST_REASON} characters"
            )));
        }
        Ok(Self { by: by.to_owned(), reason: printable(reason).replace('\n', " "), covers: None })
    }

    /// For a plan that is applied later, by when a guard may have found more.
    #[must_use]
    pub fn only_for(self, reviewed: &Summary) -> Self {
        let covers = held(reviewed).map(|finding| (finding.guard.clone(), finding.subject.clone()));
        Self { covers: Some(covers.collect()), ..self }
    }

    fn covers(&self, finding: &GuardFinding) -> bool {
        let key = (finding.guard.clone(), finding.subject.clone());
        self.covers.as_ref().is_none_or(|covered| covered.contains(&key))
    }
}

/// What to record of the override, if the plan needs one.
pub fn overridden(summary: &Summary, given: Option<&Override>) -> Result<Option<String>> {
    let listed = |findings: &mut dyn Iterator<Item = &GuardFinding>, between| {
        Vec::from_iter(findings.take(MOST_NAMED).map(ToString::to_string)).join(between)
    };
    let open =
        listed(&mut held(summary).filter(|it| !given.is_some_and(|given| given.covers(it))), "\n");
    if !open.is_empty() {
        return Err(Failure::unconfirmed("a guard wants this plan approved; nothing was changed")
            .detail(open)
            .help("to go ahead all the same, add --override REASON, which is recorded"));
    }
    let passed = listed(&mut held(summary), "; ");
    let given = given.filter(|_| !passed.is_empty());
    Ok(given.map(|Override { by, reason, .. }| format!("overridden by {by}: {reason} ({passed})")))
}
