//! The fate of every machine, before anything is put in order.

use poolwright_model::blueprint::versions;
use poolwright_model::wit::bootstrap::{self as wit, Blueprint};
use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Labels, Problem};

use crate::case::Case;
use crate::recipe::Hashed;
use crate::request::Request;

pub struct Draft<'a> {
    /// By pool and ordinal.
    pub cases: Vec<Case<'a>>,
    pub facts: wit::Cluster,
    pub blueprint: Blueprint,
    /// What the control plane as a whole runs before the run.
    pub cluster_versions: Labels,
    pub cluster_units: Vec<Hashed>,
    /// With the new machines counted as used.
    pub inventory: Inventory,
    pub warnings: Vec<String>,
    /// The machines whose certificates are to be renewed, in this run or once they are back.
    pub owed_renewals: Vec<String>,
    /// Changes that cannot be made.
    pub problems: Vec<Problem>,
}

impl<'a> Draft<'a> {
    /// Whether the control plane as a whole has yet to move to the document's versions.
    pub fn upgrade_pending(&self, request: &Request<'_>) -> bool {
        request.initialised() && self.cluster_versions != versions(&self.blueprint)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Case<'a>> {
        self.cases.iter().filter(|case| case.machine().is_control_plane())
    }

    /// Whether the flavour gives control planes units of this moment.
    pub fn offers(&self, moment: Moment) -> bool {
        self.control_planes().any(|case| case.has(moment))
    }
}
