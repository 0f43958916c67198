//! Lets a plan pass the findings that need approval.

use std::collections::BTreeMap;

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
    /// The guard and the subject of each finding, repeated if two guards have one name. None: all
    /// that the plan has.
    covers: Option<Vec<(String, String)>>,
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

    /// The findings that it does not cover.
    fn leaves<'a>(&self, summary: &'a Summary) -> Vec<&'a GuardFinding> {
        let Some(covers) = &self.covers else { return Vec::new() };
        let mut left = BTreeMap::<_, usize>::new();
        covers.iter().for_each(|(guard, subject)| *left.entry((guard, subject)).or_default() += 1);
        let is_open = |it: &&'a GuardFinding| {
            let count = left.entry((&it.guard, &it.subject)).or_default();
            std::mem::replace(count, count.saturating_sub(1)) == 0
        };
        held(summary).filter(is_open).collect()
    }
}

/// What to record of the override, if the plan needs one.
pub fn overridden(summary: &Summary, given: Option<&Override>) -> Result<Option<String>> {
    let listed = |findings: &mut dyn Iterator<Item = &GuardFinding>, between| {
        Vec::from_iter(findings.take(MOST_NAMED).map(ToString::to_string)).join(between)
    };
    let open = given.map_or_else(|| held(summary).collect(), |given| given.leaves(summary));
    let open = listed(&mut open.into_iter(), "\n");
    if !open.is_empty() {
        return Err(Failure::unconfirmed("a guard wants this plan approved; nothing was changed")
            .detail(open)
            .help("to go ahead all the same, add --override REASON, which is recorded"));
    }
    let passed = listed(&mut held(summary), "; ");
    let given = given.filter(|_| !passed.is_empty());
    Ok(given.map(|Override { by, reason, .. }| format!("overridden by {by}: {reason} ({passed})")))
}
