//! The built-in plugins, compiled into a test: thousands of plans would be slow in the sandbox.
//! `tests/sweep` includes this file too.

use std::marker::PhantomData;
use std::sync::Arc;

use poolwright_model::plugin::{Answer, Flavour, Layout, Plugin, PluginError};
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::Description;
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_sdk::{self as sdk, call};

pub fn spread() -> Arc<dyn Layout> {
    native::<poolwright_spread::Spread>("spread")
}

pub fn flavour(name: &str) -> Arc<dyn Flavour> {
    match name {
        "k3s" => native::<poolwright_k3s::K3s>(name),
        "kubeadm" => native::<poolwright_kubeadm::Kubeadm>(name),
        _ => native::<poolwright_talos::Talos>(name),
    }
}

struct Native<T>(Description, PhantomData<fn() -> T>);

fn native<T: sdk::Settings>(name: &str) -> Arc<Native<T>> {
    Arc::new(Native(call::describe::<T>(name, "0"), PhantomData))
}

impl<T> Plugin for Native<T> {
    fn description(&self) -> &Description {
        &self.0
    }

    fn digest(&self) -> &str {
        "native"
    }
}

impl<T: sdk::Layout> Layout for Native<T> {
    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        call::place::<T>(request).map_err(PluginError::Refused)
    }
}

impl<T: sdk::Flavour> Flavour for Native<T> {
    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        call::for_cluster::<T>(cluster, peers).map_err(PluginError::Refused)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe> {
        call::for_machine::<T>(cluster, machine, peers).map_err(PluginError::Refused)
    }
}
