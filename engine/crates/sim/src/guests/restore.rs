//! Control planes that start afresh around data that exists, and the nodes that find them again.

use poolwright_model::fleet::Purpose;
use poolwright_model::wit::bootstrap::Datastore;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::cluster::{Complaint, JoiningNode};
use super::snapshot::Snapshot;
use super::{Node, Violation};
use crate::world::World;

/// A worker that the API does not hear from until it reconnects or boots.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Adrift {
    node: JoiningNode,
    /// How often it had booted when it lost touch.
    boots: u32,
}

impl World {
    /// The control plane stops serving and forgets its data, and tells nobody.
    pub(super) fn reset(&mut self, guest: u64, purpose: &Purpose) {
        let state = self.guests.get_or_default(guest);
        (state.left, state.loaded, state.has_old_data) = (true, None, false);
        state.bad_steps.clear();
        let cluster = self.clusters.get_or_default(purpose.cluster);
        cluster.withdrawn.remove(&guest);
        cluster.changing = None;
    }

    /// The snapshot is on the control plane, which serves it once it is initialised.
    pub(super) fn load(
        &mut self,
        guest: u64,
        purpose: &Purpose,
        snapshot: Snapshot,
    ) -> Result<(), Complaint> {
        if snapshot.cluster != purpose.cluster {
            return Err("the snapshot is another cluster's".to_owned());
        }
        if let Some(name) = self.serving_members(purpose.cluster).pop() {
            self.violate(Violation::RestoredBesideOld(name.clone()));
            return Err(format!("{name} still serves the cluster's present data"));
        }
        self.guests.get_or_default(guest).loaded = Some(snapshot);
        Ok(())
    }

    pub(super) fn has_refounded(&self, guest: u64, id: Uuid) -> bool {
        self.clusters.get(&id).is_some_and(|c| c.refounded && c.founder == Some(guest))
            && self.is_serving(guest)
    }

    /// Initialises around a loaded snapshot or an external datastore. False if there is neither.
    pub(super) fn refound(&mut self, guest: u64, purpose: &Purpose) -> bool {
        let id = purpose.cluster;
        let before = self.clusters.get(&id).cloned().unwrap_or_default();
        let snapshot = self.guests.get_or_default(guest).loaded.take();
        if snapshot.is_none() {
            if self.has_refounded(guest, id) {
                return true;
            }
            let outlived = before.established && purpose.datastore == Datastore::External;
            if !outlived || !self.serving_members(id).is_empty() {
                return false;
            }
        }
        for (name, member) in &before.members {
            if let Some(old) = self.guests.get_mut(member).filter(|old| !old.left) {
                (old.left, old.has_old_data) = (true, before.voting);
            }
            self.nodes.get_mut(&(id, name.clone())).into_iter().for_each(Node::lose_touch);
        }
        if let Some(snapshot) = snapshot {
            self.excuse_outage(id, snapshot.taken);
            self.set_back(snapshot);
        }
        let cluster = self.clusters.get_or_default(id);
        (cluster.founder, cluster.established, cluster.refounded) = (Some(guest), true, true);
        (cluster.voting, cluster.changing) = (purpose.datastore == Datastore::Voting, None);
        cluster.members.clear();
        cluster.withdrawn.clear();
        self.admit_founder(guest, purpose);
        true
    }

    /// Only now is it clear that the old control planes were stopped for a restore.
    fn excuse_outage(&mut self, id: Uuid, since: u64) {
        let Some(members) = self.clusters.get(&id).map(|cluster| &cluster.members) else { return };
        let excused = self.violations.range(since..).filter(|(_, violation)| match violation {
            Violation::QuorumLost(name)
            | Violation::ChangedTogether(_, name)
            | Violation::TooManyUnavailable(name) => members.contains_key(name),
            _ => false,
        });
        for serial in excused.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            self.violations.remove(&serial);
        }
    }

    fn set_back(&mut self, snapshot: Snapshot) {
        let id = snapshot.cluster;
        for node in self.nodes_of(id).cloned().collect::<Vec<_>>() {
            self.nodes.remove(&(id, node.name.clone()));
            self.cast_adrift(id, &node);
        }
        let objects = self.objects.keys().filter(|(cluster, _)| *cluster == id);
        for key in objects.cloned().collect::<Vec<_>>() {
            self.objects.remove(&key);
        }
        for mut node in snapshot.nodes {
            node.lose_touch();
            self.nodes.insert((id, node.name.clone()), node);
        }
        for (key, object) in snapshot.objects {
            self.objects.insert((id, key), object);
        }
    }

    /// Call this when the Node has gone and its kubelet, if it still has one, does not know.
    pub(super) fn cast_adrift(&mut self, id: Uuid, node: &Node) {
        let guest = node.serial;
        let is_worker = self.guests.get(&guest).is_some_and(|state| !state.left)
            && self.clusters.get(&id).is_some_and(|c| !c.members.values().any(|m| *m == guest));
        let Some(boots) = self.vm_of(guest).filter(|_| is_worker).map(|vm| vm.boots) else {
            return;
        };
        let (name, version) = (node.name.clone(), node.kubelet_version.clone());
        let node = JoiningNode { guest, name, control_plane: false, version };
        // One that was adrift before knows its version better than a restored Node does.
        let adrift = self.clusters.get_or_default(id).adrift.entry(guest);
        adrift.or_insert(Adrift { node, boots }).boots = boots;
    }

    /// A worker or a member registers anew. For a control plane that has yet to join, the Node that
    /// waits under its name goes.
    pub(super) fn reconnect(&mut self, guest: u64, purpose: &Purpose) -> Result<(), Complaint> {
        self.need_api(purpose.cluster)?;
        let key = (purpose.cluster, purpose.subject.clone());
        let members = self.clusters.get(&purpose.cluster).map(|cluster| &cluster.members);
        if !purpose.control_plane {
            self.register(purpose.cluster, guest);
        } else if members.and_then(|members| members.get(&purpose.subject)) == Some(&guest) {
            if !self.nodes.contains_key(&key) {
                self.admit(purpose.cluster, JoiningNode::new(guest, purpose));
            }
        } else if self.nodes.get(&key).is_some_and(|node| node.out_of_touch) {
            self.nodes.remove(&key);
        }
        Ok(())
    }

    /// Registers the workers that have booted since they lost touch.
    pub fn register_booted(&mut self, id: Uuid) {
        let Some(cluster) = self.clusters.get(&id) else { return };
        let has_booted = |(guest, adrift): &(&u64, &Adrift)| {
            self.vm_of(**guest).is_none_or(|vm| vm.boots != adrift.boots && self.has_booted(vm))
        };
        let booted = cluster.adrift.iter().filter(has_booted).map(|(guest, _)| *guest);
        for guest in booted.collect::<Vec<_>>() {
            self.register(id, guest);
        }
    }

    /// Another machine's Node of the same name keeps it out.
    fn register(&mut self, id: Uuid, guest: u64) {
        let adrift = self.clusters.get(&id).and_then(|cluster| cluster.adrift.get(&guest));
        let Some(node) = adrift.map(|adrift| adrift.node.clone()) else { return };
        let holder = self.nodes.get(&(id, node.name.clone())).map(|node| node.serial);
        if holder.is_none_or(|holder| holder == guest) || !self.guests.contains_key(&guest) {
            self.clusters.get_or_default(id).adrift.remove(&guest);
            self.admit(id, node);
        }
    }
}

impl Node {
    fn lose_touch(&mut self) {
        (self.out_of_touch, self.idle) = (true, true);
    }
}
