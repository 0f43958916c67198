//! What a run would do to an add-on's objects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::addon::ChartPin;

/// An add-on, or the record of one, held against the live cluster. It has no secret in it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Outlook {
    /// Of everything that decides its objects. Empty if it is leaving.
    pub hash: String,
    /// Why it must be applied.
    pub need: Option<Need>,
    pub chart: Option<ChartPin>,
    /// The recorded release makes way for a manifest, or for one in another namespace.
    pub replaces_release: bool,
    /// The record has objects that the add-on no longer has.
    pub drops_objects: bool,
    pub objects: Vec<ObjectChange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    New,
    /// A release of its name is in the cluster already.
    TakeOver,
    Unfinished,
    Changed,
    Asked,
    /// Its release was changed or deleted in the cluster.
    ReleaseDrift,
    /// Only the objects that have drifted are applied.
    ObjectDrift,
    /// An earlier add-on sets objects that this one has the last word on. Only those are applied.
    Follows,
}

impl Need {
    pub fn is_partial(self) -> bool {
        matches!(self, Self::ObjectDrift | Self::Follows)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectChange {
    /// `KIND NAMESPACE/NAME`, or `KIND NAME`.
    pub object: String,
    pub action: ObjectAction,
    /// It was edited or deleted in the cluster.
    pub drift: bool,
    pub fields: Vec<FieldChange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ObjectAction {
    Add,
    Change,
    /// A Job, which cannot be changed, is deleted and runs again.
    Replace,
    /// One of Helm's hooks is created.
    Hook,
    Remove,
    /// It leaves the add-on, and stays in the cluster.
    Leave,
}

/// Secrets are masked. Of a text with several lines, only those that differ are given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub field: String,
    pub from: Option<String>,
    pub to: Option<String>,
}
