//! Loads the built-in plugins without the sandbox.

use std::sync::Arc;

use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::plugin::{Extension, Flavour, Guard, Layout, PlanProgram};
use poolwright_model::{Failure, Result};
use poolwright_runner::Loader;

use crate::native;

pub struct BuiltIns;

impl Loader for BuiltIns {
    fn program(&self, _: &PluginRef) -> Result<Arc<dyn PlanProgram>> {
        Err(Failure::new("these tests have no plan program"))
    }

    fn layout(&self, _: &PluginRef) -> Result<Arc<dyn Layout>> {
        Ok(native::spread())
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
        Ok(native::flavour(name))
    }
}
