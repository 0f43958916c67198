//! A loaded component, and the plugins that it exports.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use poolwright_model::plugin::{
    Answer, Extension, Flavour, Guard, Layout, PlanProgram, Plugin, PluginError, World,
};
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::{Description, Inventory};
use poolwright_model::wit::guarding::{Finding, Review};
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_model::{Failure, Problem, Result};
use wasmtime::component::{ComponentNamedList, InstancePre, Lift, Lower};

use crate::call::{self, State};
use crate::contract::{self, Contract};
use crate::wasi::Wasi;
use crate::wire::Version;
use crate::{Sandbox, named, shown};

#[derive(Clone)]
pub struct Component(Arc<Loaded>);

struct Loaded {
    sandbox: Sandbox,
    label: Arc<str>,
    digest: String,
    contract: Contract,
    linked: InstancePre<State>,
    fuel_used: AtomicU64,
    has_read_clock: AtomicBool,
}

impl Component {
    pub(crate) fn new(
        sandbox: Sandbox,
        label: &str,
        digest: String,
        compiled: &wasmtime::component::Component,
    ) -> Result<Self> {
        let contract = contract::check(compiled)?;
        let linked = sandbox.0.linker.instantiate_pre(compiled).map_err(|error| {
            Failure::plugin(format!("imports something that the engine lacks: {error:#}"))
        })?;
        let (label, (fuel_used, has_read_clock)) = (shown::line(label).into(), Default::default());
        Ok(Self(Arc::new(Loaded {
            sandbox,
            label,
            digest,
            contract,
            linked,
            fuel_used,
            has_read_clock,
        })))
    }

    pub fn worlds(&self) -> &[World] {
        &self.0.contract.worlds
    }

    /// The WIT version that it was built for.
    pub fn wit_version(&self) -> &'static str {
        self.wit().number()
    }

    fn wit(&self) -> &'static dyn Version {
        self.0.contract.version
    }

    /// The SHA-256 of the file, in hex.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    pub fn imports(&self) -> &[String] {
        &self.0.contract.imports
    }

    /// The fuel that all calls so far have used.
    pub fn fuel_used(&self) -> u64 {
        self.0.fuel_used.load(Ordering::Relaxed)
    }

    pub fn plan(&self) -> Result<Arc<dyn PlanProgram>> {
        Ok(self.export(World::Plan)?)
    }

    pub fn layout(&self) -> Result<Arc<dyn Layout>> {
        Ok(self.export(World::Layout)?)
    }

    pub fn guard(&self) -> Result<Arc<dyn Guard>> {
        Ok(self.export(World::Guard)?)
    }

    pub fn flavour(&self) -> Result<Arc<dyn Flavour>> {
        Ok(self.export(World::Flavour)?)
    }

    pub fn extension(&self) -> Result<Arc<dyn Extension>> {
        Ok(self.export(World::Extension)?)
    }

    /// What the plugin of one world says about itself.
    pub fn describe(&self, world: World) -> Result<Description> {
        if !self.worlds().contains(&world) {
            let worlds = Vec::from_iter(self.worlds().iter().map(|world| world.one()));
            let message = format!("is not {}: it is {}", world.one(), worlds.join(" and "));
            return Err(named(&self.0.label, Failure::plugin(message)));
        }
        let Description { name, version, summary, schema } = self.wit().describe(self, world)?;
        match serde_json::from_str(&schema) {
            Ok(serde_json::Value::Object(_) | serde_json::Value::Bool(_)) => {
                let [name, version, summary] = [name, version, summary].map(|s| shown::line(&s));
                Ok(Description { name, version, summary, schema })
            }
            _ => Err(named(&self.0.label, Failure::plugin("has a schema that is no JSON object"))),
        }
    }

    fn export(&self, world: World) -> Result<Arc<Export>> {
        Ok(Arc::new(Export { description: self.describe(world)?, component: self.clone() }))
    }

    /// Calls one function in a fresh instance.
    pub(crate) fn call<P, R>(&self, world: World, function: &str, arguments: P) -> Result<R>
    where
        P: ComponentNamedList + Lower,
        (R,): ComponentNamedList + Lift,
    {
        let Loaded { sandbox, label, linked, fuel_used, has_read_clock, .. } = &*self.0;
        let limits = sandbox.0.limits;
        let call = || {
            let compiled = linked.component();
            let index = compiled
                .get_export_index(None, contract::interface(world, self.wit()))
                .and_then(|interface| compiled.get_export_index(Some(&interface), function))
                .ok_or_else(|| {
                    Failure::plugin(format!("is {} that lacks `{function}`", world.one()))
                })?;
            let mut store =
                call::store(linked.engine(), label.clone(), limits, sandbox.0.log.clone())
                    .map_err(|error| Failure::plugin(format!("cannot start: {error:#}")))?;
            let result = linked.instantiate(&mut store).and_then(|instance| {
                instance.get_typed_func::<P, (R,)>(&mut store, index)?.call(&mut store, arguments)
            });
            let left = store.get_fuel().unwrap_or(limits.fuel);
            fuel_used.fetch_add(limits.fuel.saturating_sub(left), Ordering::Relaxed);
            if store.data().wasi.as_ref().is_some_and(Wasi::has_read_clock)
                && !has_read_clock.swap(true, Ordering::Relaxed)
            {
                let warning = format!(
                    "the plugin `{label}` read the clock, which always says 1970; a guard finds the \
                     time in its review's `extra`"
                );
                (sandbox.0.log)(tracing::Level::WARN, warning);
            }
            store.data().finish(function, result)
        };
        call().map(|(answer,)| answer).map_err(|failure| named(label, failure))
    }
}

struct Export {
    component: Component,
    description: Description,
}

impl Export {
    fn answer<T>(&self, outcome: Result<Result<T, Vec<Problem>>>) -> Answer<T> {
        outcome.map_err(PluginError::Broke)?.map_err(|problems| {
            if problems.is_empty() {
                let failure = Failure::plugin("refused its input and gave no reason");
                return PluginError::Broke(named(&self.component.0.label, failure));
            }
            PluginError::Refused(problems.into_iter().map(shown::problem).collect())
        })
    }
}

impl Plugin for Export {
    fn description(&self) -> &Description {
        &self.description
    }

    fn digest(&self) -> &str {
        self.component.digest()
    }
}

impl PlanProgram for Export {
    fn plan(&self, inputs: &str, inventory: &Inventory) -> Answer<String> {
        self.answer(self.component.wit().plan(&self.component, inputs, inventory))
    }
}

impl Layout for Export {
    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        let mut placements = self.answer(self.component.wit().place(&self.component, request))?;
        for placement in &mut placements {
            placement.reason = shown::line(&placement.reason);
        }
        Ok(placements)
    }
}

impl Guard for Export {
    fn check(&self, review: &Review) -> Answer<Vec<Finding>> {
        let mut findings = self.answer(self.component.wit().check(&self.component, review))?;
        for finding in &mut findings {
            finding.subject = shown::line(&finding.subject);
            finding.message = shown::line(&finding.message);
            finding.path = finding.path.as_deref().map(shown::line);
            finding.hint = finding.hint.as_deref().map(shown::line);
        }
        Ok(findings)
    }
}

impl Flavour for Export {
    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        let plugin = &self.component;
        self.answer(plugin.wit().for_cluster(plugin, cluster, peers)).map(shown::blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe> {
        let plugin = &self.component;
        self.answer(plugin.wit().for_machine(plugin, cluster, machine, peers)).map(shown::recipe)
    }
}

impl Extension for Export {
    fn amend_cluster(
        &self,
        cluster: &Cluster,
        peers: &[Peer],
        blueprint: &Blueprint,
    ) -> Answer<Blueprint> {
        let plugin = &self.component;
        self.answer(plugin.wit().amend_cluster(plugin, cluster, peers, blueprint))
            .map(shown::blueprint)
    }

    fn amend_machine(
        &self,
        cluster: &Cluster,
        machine: &Machine,
        peers: &[Peer],
        recipe: &Recipe,
    ) -> Answer<Recipe> {
        let plugin = &self.component;
        self.answer(plugin.wit().amend_machine(plugin, cluster, machine, peers, recipe))
            .map(shown::recipe)
    }
}
