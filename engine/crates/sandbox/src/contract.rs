//! Checks what a component imports and exports, before any of it runs.

use poolwright_model::plugin::World;
use poolwright_model::{Failure, Result};
use wasmtime::component::Component;

use crate::wire::{VERSIONS, Version};

const PACKAGE: &str = "poolwright:plugin/";
/// All but `log` hold only types.
const IMPORTABLE: [&str; 6] = ["log", "common", "placing", "guarding", "steps", "bootstrap"];
/// Standard libraries import these whether or not they use them. They lead nowhere.
const CLOSED_WASI: [&str; 6] = ["cli", "clocks", "filesystem", "io", "random", "sockets"];

pub struct Contract {
    /// The version of all its worlds.
    pub version: &'static dyn Version,
    pub worlds: Vec<World>,
    pub imports: Vec<String>,
}

/// The name under which a component exports `world`.
pub fn interface(world: World, version: &dyn Version) -> String {
    format!("{PACKAGE}{world}@{}", version.number())
}

pub fn check(component: &Component) -> Result<Contract> {
    let (engine, shape) = (component.engine(), component.component_type());
    let imports: Vec<String> = shape.imports(engine).map(|(name, _)| name.to_owned()).collect();
    let exports: Vec<String> = shape.exports(engine).map(|(name, _)| name.to_owned()).collect();

    let spoken = VERSIONS.map(|version| version.number());
    let mut versions = exports.iter().chain(&imports).filter_map(|name| ours(name));
    if let Some((_, version)) = versions.find(|(_, version)| !spoken.contains(version)) {
        return Err(Failure::plugin(format!(
            "was built for poolwright:plugin@{version}, and this engine speaks {}",
            spoken.join(" and ")
        ))
        .help("rebuild it against this engine's WIT, or use the engine that it was built for"));
    }
    let refused: Vec<&str> = imports.iter().map(String::as_str).filter(|i| !allowed(i)).collect();
    if !refused.is_empty() {
        let refused = refused.join("`, `");
        return Err(Failure::plugin(format!("imports `{refused}`, which no plugin may use"))
            .help("a plugin may import only `log` and the core of WASI 0.2"));
    }
    let mut exported = VERSIONS.into_iter().filter_map(|version| {
        let mut worlds = World::ALL.to_vec();
        worlds.retain(|world| version.has(*world) && exports.contains(&interface(*world, version)));
        (!worlds.is_empty()).then_some((version, worlds))
    });
    match (exported.next(), exported.next()) {
        (Some((version, worlds)), None) => Ok(Contract { version, worlds, imports }),
        (Some((one, _)), Some((other, _))) => Err(Failure::plugin(format!(
            "exports worlds of both poolwright:plugin@{} and {}",
            one.number(),
            other.number()
        ))
        .help("build all its worlds against one version")),
        (None, _) => Err(Failure::plugin("exports no plan, layout, guard, flavour or extension")
            .help("in Rust, call one of the SDK's macros, such as `export_layout!`")),
    }
}

/// The interface and version of a name in our package.
fn ours(name: &str) -> Option<(&str, &str)> {
    let rest = name.strip_prefix(PACKAGE)?;
    Some(rest.split_once('@').unwrap_or((rest, "(no version)")))
}

fn allowed(import: &str) -> bool {
    if let Some((interface, _)) = ours(import) {
        return IMPORTABLE.contains(&interface);
    }
    let wasi = import.strip_prefix("wasi:").and_then(|rest| rest.split_once('/'));
    wasi.is_some_and(|(package, rest)| CLOSED_WASI.contains(&package) && rest.contains("@0.2."))
}
