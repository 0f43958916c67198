//! Who belongs to a cluster, and the rules that the engine must keep while it changes that.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::fleet::Purpose;
use poolwright_model::state::NodeMetadata;
use poolwright_model::wit::bootstrap::Datastore;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::restore::Adrift;
use crate::faults::Age;
use crate::vm::Author;
use crate::world::World;

/// Why a guest's command fails.
pub(super) type Complaint = String;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ClusterModel {
    /// The guest that initialised it.
    pub founder: Option<u64>,
    /// Something relies on it: a second node, or a kubeconfig.
    pub established: bool,
    pub voting: bool,
    /// The control planes' guests, by machine.
    pub members: BTreeMap<String, u64>,
    /// The member that was last disturbed, until it is seen healthy.
    pub changing: Option<String>,
    /// Guests that were configured before there was a cluster to join.
    pub waiting: Vec<JoiningNode>,
    /// Its founder started around data that existed.
    pub refounded: bool,
    /// By guest.
    pub adrift: BTreeMap<u64, Adrift>,
    /// The guests that the endpoint sends no requests.
    pub withdrawn: BTreeSet<u64>,
    /// What was last done to its certificates from outside.
    pub aged: Option<Age>,
    /// The API refuses kubeconfigs with a lower serial.
    pub oldest_kubeconfig: Option<u64>,
    pub later_ids: BTreeSet<Uuid>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct JoiningNode {
    pub guest: u64,
    pub name: String,
    pub control_plane: bool,
    pub version: String,
}

impl JoiningNode {
    pub fn new(guest: u64, purpose: &Purpose) -> Self {
        let (name, version) = (purpose.subject.clone(), purpose.kubernetes_version.clone());
        Self { guest, name, control_plane: purpose.control_plane, version }
    }
}

/// A Kubernetes Node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// The serial of its VM.
    pub serial: u64,
    pub ready: bool,
    pub schedulable: bool,
    #[serde(default)]
    pub cordoned_by_engine: bool,
    pub drained: bool,
    pub kubelet_version: String,
    pub metadata: NodeMetadata,
    #[serde(default)]
    pub provider_id: Option<String>,
    /// Its machine failed by itself, or has not been seen Ready, so it has no pods to save.
    pub(crate) idle: bool,
    /// No kubelet has reported for it since the control planes started afresh.
    #[serde(default)]
    pub(crate) out_of_touch: bool,
}

/// A broken promise. Each names a machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Violation {
    InitialisedAgain(String),
    /// It began an empty cluster in place of one that had data.
    Emptied(String),
    /// This control plane still ran, and had not been reset, when a snapshot was loaded.
    RestoredBesideOld(String),
    /// The engine withdrew it when the endpoint had no other.
    AllWithdrawn(String),
    /// The engine took this member away when the others could not do without it.
    QuorumLost(String),
    ChangedTogether(String, String),
    DeletedUndrained(String),
    /// It tried to join while its predecessor was still a member or a Node.
    JoinedOverPredecessor(String),
    DataLost(String),
    Downgraded(String),
    /// The engine took it out of service when its pool could spare no more.
    TooManyUnavailable(String),
}

impl World {
    pub(super) fn violate(&mut self, violation: Violation) {
        let serial = self.next_serial();
        self.violations.insert(serial, violation);
    }

    fn is_healthy(&self, member: u64) -> bool {
        self.is_serving(member) && !self.has_lapsed(member) && !self.has_bad_flag(member)
    }

    pub(super) fn serving_members(&self, id: Uuid) -> Vec<String> {
        let members = self.clusters.get(&id).into_iter().flat_map(|cluster| &cluster.members);
        members.filter(|(_, guest)| self.is_serving(**guest)).map(|(n, _)| n.clone()).collect()
    }

    /// Whether the API would answer if the guest `without` were down.
    fn would_answer(&self, cluster: &ClusterModel, without: Option<u64>) -> bool {
        let up = cluster.members.values().filter(|&&g| Some(g) != without && self.is_healthy(g));
        if cluster.voting { 2 * up.count() > cluster.members.len() } else { up.count() > 0 }
    }

    pub(super) fn api_answers(&self, cluster: Uuid) -> bool {
        self.clusters.get(&cluster).is_some_and(|cluster| self.would_answer(cluster, None))
    }

    pub(super) fn need_api(&self, cluster: Uuid) -> Result<(), Complaint> {
        let complaint = "the simulated control plane is down or has no quorum";
        if self.api_answers(cluster) { Ok(()) } else { Err(complaint.to_owned()) }
    }

    pub fn with_readiness(&self, node: &Node) -> Node {
        Node { ready: self.is_ready(node), ..node.clone() }
    }

    pub(super) fn is_ready(&self, node: &Node) -> bool {
        !node.out_of_touch
            && self.is_serving(node.serial)
            && !self.faults.stopped_kubelets.contains(&node.name)
    }

    pub(super) fn initialise(&mut self, guest: u64, purpose: &Purpose) {
        if self.refound(guest, purpose) {
            return;
        }
        let before = self.clusters.get(&purpose.cluster).cloned().unwrap_or_default();
        if before.established && self.serving_members(purpose.cluster).is_empty() {
            return self.violate(Violation::Emptied(purpose.subject.clone()));
        }
        let rival = before.founder.is_some_and(|f| f != guest && self.guests.contains_key(&f));
        if before.established || rival {
            return self.violate(Violation::InitialisedAgain(purpose.subject.clone()));
        }
        for name in before.members.into_keys() {
            self.nodes.remove(&(purpose.cluster, name));
        }
        let voting = purpose.datastore == Datastore::Voting;
        let (founder, waiting) = (Some(guest), before.waiting);
        let founded = ClusterModel { founder, voting, waiting, ..ClusterModel::default() };
        self.clusters.insert(purpose.cluster, founded);
        self.admit_founder(guest, purpose);
    }

    /// Admits it, and all that have waited for it.
    pub(super) fn admit_founder(&mut self, guest: u64, purpose: &Purpose) {
        self.admit(purpose.cluster, JoiningNode::new(guest, purpose));
        let waiting = std::mem::take(&mut self.clusters.get_or_default(purpose.cluster).waiting);
        for joining in waiting.into_iter().filter(|joining| joining.guest != guest) {
            self.admit(purpose.cluster, joining);
        }
    }

    pub(super) fn admit(&mut self, id: Uuid, joining: JoiningNode) {
        let JoiningNode { guest, name, control_plane, version } = joining;
        let expiry = self.new_expiry();
        let Some(state) = self.guests.get_mut(&guest) else { return };
        (state.cluster, state.left) = (Some(id), false);
        if control_plane {
            state.expiry = (!state.configured).then_some(expiry);
            self.clusters.get_or_default(id).members.insert(name.clone(), guest);
        }
        if let Some(node) = self.nodes.get_mut(&(id, name.clone())).filter(|n| n.out_of_touch) {
            (node.serial, node.kubelet_version, node.out_of_touch) = (guest, version, false);
            return;
        }
        let node = Node {
            name: name.clone(),
            serial: guest,
            ready: true,
            schedulable: true,
            cordoned_by_engine: false,
            drained: false,
            kubelet_version: version,
            metadata: NodeMetadata::default(),
            provider_id: None,
            idle: true,
            out_of_touch: false,
        };
        self.nodes.insert((id, name), node);
    }

    pub(super) fn establish(&mut self, id: Uuid) {
        if self.clusters.get(&id).is_some_and(|cluster| !cluster.established) {
            self.clusters.get_or_default(id).established = true;
        }
    }

    pub(super) fn join(&mut self, guest: u64, purpose: &Purpose) -> Result<(), Complaint> {
        let (id, name) = (purpose.cluster, &purpose.subject);
        self.need_api(id)?;
        if self.guests.get(&guest).is_some_and(|guest| guest.has_old_data) {
            return Err("it still has the data of the cluster from before the restore".to_owned());
        }
        let member = self.clusters.get(&id).and_then(|cluster| cluster.members.get(name)).copied();
        // Talos's kubelet takes over a restored Node. The others need it cleared away.
        let takes_over = self.guests.get(&guest).is_some_and(|guest| guest.configured);
        let node = self.nodes.get(&(id, name.clone()));
        let node = node.filter(|node| !(takes_over && node.out_of_touch)).map(|node| node.serial);
        if member.into_iter().chain(node).any(|holder| holder != guest) {
            self.violate(Violation::JoinedOverPredecessor(name.clone()));
            return Err(format!("an earlier machine named {name} is still in the cluster"));
        }
        if node.is_none() || (purpose.control_plane && member.is_none()) {
            self.check_version(id, name, &purpose.kubernetes_version, purpose.control_plane);
            self.admit(id, JoiningNode::new(guest, purpose));
            self.establish(id);
            self.disturb(id, name);
        }
        Ok(())
    }

    /// Joins now, or as soon as there is a cluster.
    pub(super) fn enlist(&mut self, guest: u64, purpose: &Purpose) -> Result<(), Complaint> {
        if self.clusters.get(&purpose.cluster).is_some_and(|cluster| cluster.founder.is_some()) {
            return self.join(guest, purpose);
        }
        self.await_founder(guest, purpose);
        Ok(())
    }

    pub(super) fn await_founder(&mut self, guest: u64, purpose: &Purpose) {
        let waiting = &mut self.clusters.get_or_default(purpose.cluster).waiting;
        waiting.retain(|joining| joining.guest != guest);
        waiting.push(JoiningNode::new(guest, purpose));
    }

    pub(super) fn withdraw(&mut self, guest: u64, purpose: &Purpose) {
        let (id, name) = (purpose.cluster, &purpose.subject);
        self.disturb(id, name);
        let cluster = self.clusters.get_or_default(id);
        let is_new = cluster.withdrawn.insert(guest);
        let mut left = cluster.members.clone();
        left.retain(|_, member| !cluster.withdrawn.contains(member));
        if is_new && self.is_healthy(guest) && !left.values().any(|other| self.is_healthy(*other)) {
            self.violate(Violation::AllWithdrawn(name.clone()));
        }
    }

    pub(super) fn resume(&mut self, guest: u64, id: Uuid) {
        self.clusters.get_or_default(id).withdrawn.remove(&guest);
    }

    /// Notes that the engine is changing this machine, if it is a control plane.
    pub(super) fn disturb(&mut self, id: Uuid, name: &str) {
        if self.clusters.get(&id).is_some_and(|cluster| cluster.members.contains_key(name)) {
            let other = self.clusters.get_or_default(id).changing.replace(name.to_owned());
            if let Some(other) = other.filter(|other| other != name) {
                self.violate(Violation::ChangedTogether(other, name.to_owned()));
            }
        }
    }

    fn calm(&mut self, id: Uuid, name: &str) {
        if self.clusters.get(&id).is_some_and(|c| c.changing.as_deref() == Some(name)) {
            self.clusters.get_or_default(id).changing = None;
        }
    }

    /// The members' names, if this guest is a healthy one.
    pub(super) fn observe(&mut self, guest: u64, id: Uuid) -> Result<String, Complaint> {
        if self.has_lapsed(guest) {
            return Err("x509: certificate has expired or is not yet valid".to_owned());
        }
        if self.has_bad_flag(guest) {
            return Err("its API server is not running".to_owned());
        }
        self.need_api(id)?;
        let members = self.clusters.get(&id).map(|c| c.members.clone()).unwrap_or_default();
        let own = members.iter().find(|(_, member)| **member == guest && self.is_serving(guest));
        self.calm(id, own.ok_or("this machine is not a control plane of the cluster")?.0);
        if self.guests.get(&guest).is_some_and(|guest| guest.revived) {
            self.guests.get_or_default(guest).revived = false;
        }
        Ok(members.keys().map(|name| format!("{name}\n")).collect())
    }

    pub(super) fn set_kubelet_version(&mut self, guest: u64, purpose: &Purpose) {
        self.check_version(purpose.cluster, &purpose.subject, &purpose.kubernetes_version, false);
        let node = self.nodes.get_mut(&(purpose.cluster, purpose.subject.clone()));
        if let Some(node) = node.filter(|node| node.serial == guest) {
            node.kubelet_version.clone_from(&purpose.kubernetes_version);
        }
    }

    /// The guest takes itself out of the cluster.
    pub(super) fn leave(&mut self, guest: u64, purpose: &Purpose) -> Result<(), Complaint> {
        self.expel(purpose.cluster, &purpose.subject)?;
        self.guests.get_or_default(guest).left = true;
        Ok(())
    }

    /// Takes the member with this name off the list, if it is there.
    pub(super) fn expel(&mut self, id: Uuid, name: &str) -> Result<(), Complaint> {
        if !self.clusters.get(&id).is_some_and(|cluster| cluster.members.contains_key(name)) {
            return Ok(());
        }
        self.need_api(id)?;
        self.disturb(id, name);
        self.calm(id, name);
        if let Some(guest) = self.clusters.get_or_default(id).members.remove(name) {
            self.resume(guest, id);
        }
        if !self.api_answers(id) {
            self.violate(Violation::QuorumLost(name.to_owned()));
        }
        Ok(())
    }

    /// Call this just before the guest's VM stops.
    pub fn guest_goes_down(&mut self, guest: u64, author: Author) {
        if author == Author::Engine {
            self.check_interruption(guest);
        }
        let Some(state) = self.guests.get(&guest) else { return };
        let (Some(id), name) = (state.cluster, state.machine.clone()) else { return };
        if author == Author::Outside {
            self.calm(id, &name);
            if let Some(node) = self.nodes.get_mut(&(id, name)).filter(|n| n.serial == guest) {
                node.idle = true;
            }
            return;
        }
        if !state.left {
            self.interrupt_member(guest, id, &name);
        }
    }

    /// Call this just before the engine takes a control plane down.
    pub(super) fn interrupt_member(&mut self, guest: u64, id: Uuid, name: &str) {
        let Some(cluster) = self.clusters.get(&id) else { return };
        if cluster.members.get(name) != Some(&guest) {
            return;
        }
        // A lone control plane cannot restart without an outage.
        if cluster.members.len() > 1
            && self.would_answer(cluster, None)
            && !self.would_answer(cluster, Some(guest))
        {
            self.violate(Violation::QuorumLost(name.to_owned()));
        }
        self.disturb(id, name);
    }
}
