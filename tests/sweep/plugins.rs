//! The built-in plugins, compiled into the test: thousands of plans would be slow in the sandbox.

use std::marker::PhantomData;
use std::sync::Arc;

use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::plugin::{
    Answer, Extension, Flavour, Guard, Layout, PlanProgram, Plugin, PluginError,
};
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::Description;
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_model::{Failure, Result};
use poolwright_runner::Loader;
use poolwright_sdk::{self as sdk, call};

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

pub struct BuiltIns;

impl Loader for BuiltIns {
    fn program(&self, _: &PluginRef) -> Result<Arc<dyn PlanProgram>> {
        Err(Failure::new("these tests have no plan program"))
    }

    fn layout(&self, _: &PluginRef) -> Result<Arc<dyn Layout>> {
        Ok(native::<poolwright_spread::Spread>("spread"))
    }

    fn guard(&self, _: &PluginRef) -> Result<Arc<dyn Guard>> {
        Err(Failure::new("these tests have no guard"))
    }

    fn extension(&self, _: &PluginRef) -> Result<Arc<dyn Extension>> {
        Err(Failure::new("these tests have no extension"))
    }

    fn resolve(&self, _: &poolwright_model::oci::Reference) -> Result<String> {
        Err(Failure::new("these tests have no registry"))
    }

    fn flavour(&self, plugin: &PluginRef) -> Result<Arc<dyn Flavour>> {
        let PluginSource::BuiltIn(name) = &plugin.source else { unreachable!() };
        Ok(match name.as_str() {
            "kubeadm" => native::<poolwright_kubeadm::Kubeadm>(name),
            "k3s" => native::<poolwright_k3s::K3s>(name),
            _ => native::<poolwright_talos::Talos>(name),
        })
    }
}
