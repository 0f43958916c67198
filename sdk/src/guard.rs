//! What a guard needs: `use poolwright_sdk::guard::*`.
//!
//! ```
//! use poolwright_sdk::{call, guard::*, serde_json::json, testing};
//!
//! /// Refuses large machines.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Modest {
//!     cores: u32,
//! }
//!
//! impl Guard for Modest {
//!     const NAME: &str = "modest";
//!
//!     fn check(&self, review: &Review) -> Answer<Vec<Finding>> {
//!         let large = remaining(review).filter(|machine| machine.cores > self.cores);
//!         Ok(large.map(|machine| deny(&machine.name, "has too many cores")).collect())
//!     }
//! }
//!
//! poolwright_sdk::export_guard!(Modest);
//!
//! let review = testing::review(json!({ "cores": 1 }), 1, 0);
//! assert_eq!(call::check::<Modest>(&review), Ok(vec![deny("demo-control-1", "has too many cores")]));
//! ```

pub use poolwright_wit::guarding::Finding as DetailedFinding;
use serde::{Deserialize, Serialize};

pub use crate::facts::Cost;
pub use crate::guarding::{Change, PlannedMachine, Review, Severity};
pub use crate::{Answer, CONTROL_PLANE, Guard, Problem, Size, WORKER, label};

/// A finding with no path and no hint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    /// What it is about: the cluster, a pool or a machine.
    pub subject: String,
    pub message: String,
}

impl Finding {
    /// Points it at `path`, a JSON pointer into the cluster document.
    pub fn at(self, path: impl Into<String>) -> DetailedFinding {
        DetailedFinding::from(self).at(path)
    }

    /// Adds what the user can do about it.
    pub fn hint(self, hint: impl Into<String>) -> DetailedFinding {
        DetailedFinding::from(self).hint(hint)
    }
}

impl From<Finding> for DetailedFinding {
    fn from(Finding { severity, subject, message }: Finding) -> Self {
        Self { severity, subject, message, path: None, hint: None }
    }
}

impl From<DetailedFinding> for Finding {
    fn from(DetailedFinding { severity, subject, message, .. }: DetailedFinding) -> Self {
        Self { severity, subject, message }
    }
}

/// A finding that blocks the run.
pub fn deny(subject: impl Into<String>, message: impl Into<String>) -> Finding {
    Finding { severity: Severity::Deny, subject: subject.into(), message: message.into() }
}

/// A finding that blocks the run unless someone overrides it, with a reason that is recorded.
pub fn needs_approval(subject: impl Into<String>, message: impl Into<String>) -> Finding {
    Finding { severity: Severity::NeedsApproval, ..deny(subject, message) }
}

/// A finding that is only shown.
pub fn warn(subject: impl Into<String>, message: impl Into<String>) -> Finding {
    Finding { severity: Severity::Warn, ..deny(subject, message) }
}

/// The machines that exist after the run.
pub fn remaining(review: &Review) -> impl Iterator<Item = &PlannedMachine> {
    review.machines.iter().filter(|machine| machine.change != Change::Delete && !machine.surge)
}
