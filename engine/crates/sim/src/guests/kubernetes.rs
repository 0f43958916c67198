//! The Kubernetes API of a simulated cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::fleet::{Drain, Kubernetes, NodeStatus, Preview};
use poolwright_model::object::{Object, ObjectId};
use poolwright_model::provider::Report;
use poolwright_model::state::NodeMetadata;
use poolwright_model::{Failure, Result};
use serde_json::Value;
use uuid::Uuid;

use super::certificates::now;
use super::placeholders::{self, Credentials};
use super::{Node, Violation, patch};
use crate::world::{Shared, World};

pub(super) struct Api {
    pub shared: Arc<Shared>,
    pub credentials: Credentials,
    /// Where the client looks for it.
    pub hosts: Vec<String>,
}

impl Api {
    pub(super) fn cluster(&self) -> Uuid {
        self.credentials.cluster
    }

    pub(super) fn call<T>(&self, call: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.shared.durably(|world| {
            let is_silent = |host| world.faults.silent_addresses.contains(host);
            if let Some(host) = self.hosts.first().filter(|_| self.hosts.iter().all(is_silent)) {
                return Err(Failure::unreachable(format!("nothing answers at {host}")));
            }
            world.need_api(self.cluster()).map_err(Failure::unreachable)?;
            world.authenticate(&self.credentials)?;
            world.register_booted(self.cluster());
            call(world)
        })
    }

    fn node_in<'a>(&self, world: &'a mut World, name: &str) -> Option<&'a mut Node> {
        world.nodes.get_mut(&(self.cluster(), name.to_owned()))
    }

    fn delete_node(&self, world: &mut World, name: &str) -> Result<()> {
        let member = world.clusters.get(&self.cluster()).and_then(|c| c.members.get(name));
        let was_member = member.is_some();
        // Some distributions drop a member with its Node, and have no other way to. Talos does not.
        if !member.and_then(|guest| world.guests.get(guest)).is_some_and(|guest| guest.configured) {
            world.expel(self.cluster(), name).map_err(Failure::transient)?;
        }
        let Some(node) = world.nodes.remove(&(self.cluster(), name.to_owned())) else {
            return Ok(());
        };
        if world.vm_of(node.serial).is_some_and(|vm| !vm.running) && !was_member {
            world.cast_adrift(self.cluster(), &node);
        }
        let cut_off = world.vm_of(node.serial).is_some_and(|vm| !world.is_online(&vm.host));
        if !node.drained && !node.idle && !cut_off {
            world.violate(Violation::DeletedUndrained(node.name));
        }
        Ok(())
    }
}

#[async_trait]
impl Kubernetes for Api {
    async fn node(&self, name: &str) -> Result<Option<NodeStatus>> {
        self.call(|world| {
            let Some(node) = world.nodes.get(&(self.cluster(), name.to_owned())) else {
                return Ok(None);
            };
            let status = status_of(world, node);
            if status.ready && node.idle {
                self.node_in(world, name).into_iter().for_each(|node| node.idle = false);
            }
            Ok(Some(status))
        })
    }

    async fn nodes(&self) -> Result<BTreeMap<String, NodeStatus>> {
        self.call(|world| {
            let own = world.nodes_of(self.cluster());
            Ok(own.map(|node| (node.name.clone(), status_of(world, node))).collect())
        })
    }

    async fn update_node(
        &self,
        name: &str,
        previous: &NodeMetadata,
        wanted: &NodeMetadata,
    ) -> Result<()> {
        self.call(|world| {
            let missing = || Failure::transient(format!("there is no Node {name}"));
            let NodeMetadata { labels, taints } =
                &mut self.node_in(world, name).ok_or_else(missing)?.metadata;
            labels.retain(|key, _| !previous.labels.contains_key(key));
            labels.extend(wanted.labels.clone());
            let ours = || previous.taints.iter().chain(&wanted.taints);
            taints.retain(|taint| !ours().any(|t| t.key == taint.key && t.effect == taint.effect));
            taints.extend(wanted.taints.iter().cloned());
            Ok(())
        })
    }

    async fn claim_provider_id(&self, name: &str, id: &str) -> Result<String> {
        self.call(|world| {
            let missing = || Failure::transient(format!("there is no Node {name}"));
            let node = self.node_in(world, name).ok_or_else(missing)?;
            Ok(node.provider_id.get_or_insert_with(|| id.to_owned()).clone())
        })
    }

    async fn set_schedulable(&self, name: &str, schedulable: bool) -> Result<()> {
        self.call(|world| {
            if let Some(guest) =
                self.node_in(world, name).filter(|_| !schedulable).map(|n| n.serial)
            {
                world.check_interruption(guest);
            }
            if let Some(node) = self.node_in(world, name) {
                (node.schedulable, node.cordoned_by_engine) = (schedulable, !schedulable);
                node.drained &= !schedulable;
            }
            Ok(())
        })
    }

    /// A budget that blocks never gives way, so the deadline is not waited for.
    async fn drain(&self, name: &str, drain: Drain, _: &dyn Report) -> Result<()> {
        self.call(|world| {
            if !drain.ignore_budgets && world.faults.blocked_drains.iter().any(|node| node == name)
            {
                return Err(Failure::timeout(format!(
                    "{name} was not drained within {} seconds: the disruption budget \
                     default/simulated holds the pod default/simulated-0",
                    drain.deadline.as_secs()
                )));
            }
            if let Some(node) = self.node_in(world, name) {
                // Without a cordon, the pods come straight back.
                node.drained = !node.schedulable;
            }
            Ok(())
        })
    }

    async fn read(&self, object: &ObjectId) -> Result<Option<Object>> {
        self.call(|world| Ok(world.object(self.cluster(), object)))
    }

    async fn apply(&self, objects: &[Object], manager: &str) -> Result<()> {
        self.call(|world| {
            objects.iter().try_for_each(|it| world.apply(self.cluster(), it, manager))
        })
    }

    async fn preview(&self, object: &Object, manager: &str) -> Result<Preview> {
        self.call(|world| {
            let applied = world.applied(self.cluster(), object, manager);
            Ok(applied.map_or_else(|failure| Preview::Immutable(failure.message), Preview::Becomes))
        })
    }

    async fn amend(&self, object: &ObjectId, change: &Value) -> Result<()> {
        self.call(|world| {
            if let Some(mut live) = world.object(self.cluster(), object) {
                patch(&mut live.body, change);
                world.store(self.cluster(), object, live.body);
            }
            Ok(())
        })
    }

    async fn api_versions(&self) -> Result<Vec<String>> {
        self.call(|_| Ok(Vec::new()))
    }

    async fn pending_rollout(&self, object: &ObjectId) -> Result<Option<String>> {
        self.call(|world| {
            let is_stuck = world.faults.stuck_rollouts.contains(&object.name);
            Ok(is_stuck.then(|| "0 of 1 replicas are available".to_owned()))
        })
    }

    async fn sign(&self, request: &str, lifetime: Duration) -> Result<String> {
        let expiry = now() + lifetime.as_secs().min(placeholders::YEAR);
        self.call(|_| placeholders::certificate(request, Some(expiry)))
    }

    async fn delete(&self, object: &ObjectId) -> Result<bool> {
        self.call(|world| {
            if object.kind == "Node" {
                self.delete_node(world, &object.name)?;
            }
            world.remove_object(self.cluster(), object);
            Ok(true)
        })
    }
}

fn status_of(world: &World, node: &Node) -> NodeStatus {
    let ready = world.is_ready(node);
    let talos = world.guests.get(&node.serial).and_then(|guest| guest.talos_version.as_ref());
    NodeStatus {
        ready,
        message: if ready { "" } else { "Kubelet stopped posting node status." }.into(),
        schedulable: node.schedulable,
        cordoned_by_engine: node.cordoned_by_engine && !node.schedulable,
        kubelet_version: node.kubelet_version.clone(),
        os_image: talos.map_or("Debian GNU/Linux".into(), |version| format!("Talos ({version})")),
        pressures: Vec::from_iter(
            world.faults.full_disks.contains(&node.name).then(|| "DiskPressure".to_owned()),
        ),
        boot_id: world.boot_id(node.serial),
    }
}
