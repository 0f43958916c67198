//! What differs about a machine or a resource, and what it takes to put that right.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wit::steps;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Create,
    Update,
    Replace,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// The key in the cluster file, or the unit, that differs.
    pub field: String,
    pub from: String,
    pub to: String,
    pub impact: Impact,
}

impl Difference {
    pub fn new(
        field: impl Into<String>,
        from: impl ToString,
        to: impl ToString,
        impact: Impact,
    ) -> Self {
        Self { field: field.into(), from: from.to_string(), to: to.to_string(), impact }
    }
}

/// What a change costs a machine, from least to most.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Impact {
    /// The machine is outdated, and stays so until `engine replace`.
    NewMachinesOnly,
    Live,
    Restart,
    /// The node is drained and its services restart.
    Drain,
    Reboot,
    Replace,
}

impl Impact {
    pub fn name(self) -> &'static str {
        match self {
            Self::NewMachinesOnly => "new-machines-only",
            Self::Live => "live",
            Self::Restart => "restart",
            Self::Drain => "drain",
            Self::Reboot => "reboot",
            Self::Replace => "replace",
        }
    }
}

impl From<steps::Impact> for Impact {
    fn from(impact: steps::Impact) -> Self {
        match impact {
            steps::Impact::NewMachinesOnly => Self::NewMachinesOnly,
            steps::Impact::Live => Self::Live,
            steps::Impact::Restart => Self::Restart,
            steps::Impact::Drain => Self::Drain,
            steps::Impact::Reboot => Self::Reboot,
            steps::Impact::Replace => Self::Replace,
        }
    }
}
