//! The WIT versions that the engine speaks. Each has a module that converts between its types and
//! the engine's own, so nothing outside knows which one a plugin was built for.

pub mod common;
#[macro_use]
mod convert;
#[macro_use]
mod calls;
mod v0_1_0;
mod v0_2_0;

use poolwright_model::plugin::World;
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::{Description, Inventory};
use poolwright_model::wit::guarding::{Finding, Review};
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_model::{Failure, Problem, Result};
use wasmtime::component::Linker;

use crate::Component;
use crate::call::State;

/// Oldest first.
pub const VERSIONS: [&dyn Version; 2] = [&v0_1_0::Wit, &v0_2_0::Wit];

const NO_EXTENSIONS: &str = "this version of the WIT has no extensions";

/// Whether the plugin ran, and then whether it accepted its input.
type Outcome<T> = Result<Result<T, Vec<Problem>>>;

pub trait Version: Sync {
    fn number(&self) -> &'static str;
    /// Offers what plugins of this version may import.
    fn link(&self, linker: &mut Linker<State>) -> wasmtime::Result<()>;
    fn describe(&self, plugin: &Component, world: World) -> Result<Description>;
    fn plan(&self, plugin: &Component, inputs: &str, inventory: &Inventory) -> Outcome<String>;
    fn place(&self, plugin: &Component, request: &LayoutRequest) -> Outcome<Vec<Placement>>;
    fn check(&self, plugin: &Component, review: &Review) -> Outcome<Vec<Finding>>;
    fn for_cluster(
        &self,
        plugin: &Component,
        cluster: &Cluster,
        peers: &[Peer],
    ) -> Outcome<Blueprint>;
    fn for_machine(
        &self,
        plugin: &Component,
        cluster: &Cluster,
        machine: &Machine,
        peers: &[Peer],
    ) -> Outcome<Recipe>;

    fn has(&self, _world: World) -> bool {
        true
    }

    fn amend_cluster(
        &self,
        _: &Component,
        _: &Cluster,
        _: &[Peer],
        _: &Blueprint,
    ) -> Outcome<Blueprint> {
        Err(Failure::plugin(NO_EXTENSIONS))
    }

    fn amend_machine(
        &self,
        _: &Component,
        _: &Cluster,
        _: &Machine,
        _: &[Peer],
        _: &Recipe,
    ) -> Outcome<Recipe> {
        Err(Failure::plugin(NO_EXTENSIONS))
    }
}
