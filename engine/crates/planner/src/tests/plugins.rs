//! The built-in plugins, compiled into the test.

use std::marker::PhantomData;
use std::sync::Arc;

use poolwright_model::plugin::{Answer, Flavour, Layout, Plugin, PluginError};
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::Description;
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_sdk::{self as sdk, call};

use crate::Plugins;

pub fn built_in(flavour: &str) -> Plugins {
    let flavour: Arc<dyn Flavour> = match flavour {
        "k3s" => native::<poolwright_k3s::K3s>(flavour),
        "kubeadm" => native::<poolwright_kubeadm::Kubeadm>(flavour),
        _ => native::<poolwright_talos::Talos>(flavour),
    };
    let chain = crate::Chain { flavour, extensions: Vec::new() };
    Plugins {
        layout: (native::<poolwright_spread::Spread>("spread"), serde_json::json!({})),
        chain,
        guards: Vec::new(),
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
