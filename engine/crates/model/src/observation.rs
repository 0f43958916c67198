//! What a look at the live cluster showed. What could not be seen is unknown, never assumed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::fleet::NodeStatus;
use crate::version::Version;
use crate::wit::KUBERNETES;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Observation {
    /// Every Node, by name.
    pub nodes: Seen<BTreeMap<String, NodeStatus>>,
    /// The names of the datastore's voting members. Not asked where nothing votes.
    pub members: Seen<BTreeSet<String>>,
    /// The first of its certificates to expire, for each control plane that said.
    pub certificates: BTreeMap<String, Expiry>,
    /// Of the certificate in the engine's own kubeconfig.
    pub kubeconfig: Option<Expiry>,
    /// The API answered that it does not know that certificate.
    pub kubeconfig_refused: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry {
    pub at: Timestamp,
    /// At the time of the look, so that the planner needs no clock.
    pub urgency: Urgency,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    None,
    /// A run renews it.
    Due,
    Lapsed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Seen<T> {
    /// There was nothing to ask, or the user wants no machine contacted.
    #[default]
    NotAsked,
    /// Why there is no answer.
    Unknown(String),
    Known(T),
}

impl<T> Seen<T> {
    pub fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub fn why_unknown(&self) -> Option<&str> {
        if let Self::Unknown(why) = self { Some(why) } else { None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeSighting<'a> {
    Unknown,
    Missing,
    Present(&'a NodeStatus),
}

impl Observation {
    pub fn node(&self, name: &str) -> NodeSighting<'_> {
        match self.nodes.known().map(|nodes| nodes.get(name)) {
            None => NodeSighting::Unknown,
            Some(None) => NodeSighting::Missing,
            Some(Some(node)) => NodeSighting::Present(node),
        }
    }

    /// Whether its Node was seen to be missing or not Ready.
    pub fn is_down(&self, name: &str) -> bool {
        match self.node(name) {
            NodeSighting::Unknown => false,
            NodeSighting::Missing => true,
            NodeSighting::Present(node) => !node.ready,
        }
    }

    /// Of the machine's certificates. What is not known is not urgent.
    pub fn urgency(&self, name: &str) -> Urgency {
        self.certificates.get(name).map_or(Urgency::None, |expiry| expiry.urgency)
    }

    /// None if the members are not known.
    pub fn votes(&self, name: &str) -> Option<bool> {
        Some(self.members.known()?.contains(name))
    }

    /// The version of a flavour's component that the machine's Node last reported.
    pub fn version(&self, name: &str, component: &str) -> Option<&str> {
        self.nodes.known()?.get(name)?.version_of(component)
    }
}

impl NodeStatus {
    /// A Node tells of Kubernetes, and of a component that is its operating system, as in
    /// `Talos (v1.12.6)`.
    pub fn version_of(&self, component: &str) -> Option<&str> {
        let version = if component == KUBERNETES {
            &self.kubelet_version
        } else {
            let (system, version) = self.os_image.split_once(' ')?;
            system.eq_ignore_ascii_case(component).then(|| version.trim_matches(['(', ')']))?
        };
        Version::parse(version).map(|_| version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_reports_its_kubelet_and_its_system_and_nothing_else() {
        let node = |kubelet: &str, system: &str| NodeStatus {
            ready: true,
            message: String::new(),
            pressures: Vec::new(),
            schedulable: true,
            cordoned_by_engine: false,
            kubelet_version: kubelet.into(),
            os_image: system.into(),
            boot_id: String::new(),
        };
        let talos = node("v1.34.3", "Talos (v1.12.6)");
        assert_eq!(talos.version_of(KUBERNETES), Some("v1.34.3"));
        assert_eq!(talos.version_of("talos"), Some("v1.12.6"));
        assert_eq!(node("v1.34.1+k3s1", "Ubuntu 24.04.3 LTS").version_of("talos"), None);
        assert_eq!(node("", "").version_of(KUBERNETES), None);
    }
}
