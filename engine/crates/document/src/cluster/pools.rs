//! Pools: inheritance from the defaults, regions, and the keys that are not hardware.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::cluster::Pool;
use poolwright_model::wit::WORKER;
use poolwright_model::wit::bootstrap::Taint;
use poolwright_providers::PROVIDERS;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, written};
use crate::checker::Checker;
use crate::pointer;
use crate::scalars::NodeTaint;
use crate::structure::merge;

const MOST_POOLS: usize = 1000;
const MOST_MACHINES: u64 = 50_000;

/// A pool, or one region of it, before the defaults are laid under it.
struct Draft<'a> {
    name: String,
    path: String,
    region: Option<String>,
    /// The pool's keys, then the region's.
    layers: Vec<&'a Value>,
}

/// What the checks of a pool's hardware need to know about the pool.
pub struct Extent<'a> {
    pub path: &'a str,
    pub role: &'a str,
    /// The most machines that exist at once.
    pub machines: u32,
    /// The highest ordinal that one of them can have.
    pub last_ordinal: u32,
    /// The pool names its own storage, which no host overrides.
    pub own_storage: bool,
    pub adopts: bool,
    /// As in its hardware.
    pub stated: BTreeSet<String>,
}

/// The ordinal of the last of `machines`, when the `retired` ones are skipped.
pub fn last_ordinal(machines: u32, retired: &BTreeSet<u32>) -> u32 {
    retired.iter().fold(machines, |last, &skipped| last + u32::from(skipped <= last))
}

impl Checker<'_> {
    /// The pools that could be made out, and whether that is all of them.
    pub(super) fn pools(
        &mut self,
        written: &BTreeMap<String, Value>,
        shared: &Shared,
    ) -> (BTreeMap<String, Pool>, bool) {
        let drafts: Vec<Draft> =
            written.iter().flat_map(|(name, pool)| self.drafts(name, pool)).collect();
        if drafts.len() > MOST_POOLS {
            self.refuse("/pools", format!("there are more than {MOST_POOLS} pools"));
            return (BTreeMap::new(), false);
        }
        let (mut pools, expected) = (BTreeMap::<String, Pool>::new(), drafts.len());
        for draft in drafts {
            if let Some(other) = pools.get(&draft.name) {
                let (name, other) = (&draft.name, pointer::dotted(&other.path));
                self.refuse(&draft.path, format!("the pool name `{name}` is taken by `{other}`"));
            } else if let Some(pool) = self.pool(draft, shared) {
                pools.insert(pool.name.clone(), pool);
            }
        }
        let machines: u64 = pools.values().map(|pool| u64::from(pool.size)).sum();
        if machines > MOST_MACHINES {
            self.refuse("/pools", format!("{machines} machines pass the limit of {MOST_MACHINES}"));
        }
        let complete = pools.len() == expected && machines <= MOST_MACHINES;
        if complete {
            self.machine_names(shared.cluster, &pools);
            self.each_adopted_once(&pools);
        }
        (pools, complete)
    }

    fn drafts<'v>(&mut self, name: &str, pool: &'v Value) -> Vec<Draft<'v>> {
        let path = pointer::join("/pools", name);
        let Some(regions) = pool["regions"].as_object() else {
            return vec![Draft { name: name.to_owned(), path, region: None, layers: vec![pool] }];
        };
        if regions.is_empty() {
            self.refuse(format!("{path}/regions"), "name at least one region");
        }
        if !pool["size"].is_null() {
            self.refuse(format!("{path}/size"), "with `regions`, each region has its own `size`");
        }
        let draft = |(region, own): (&String, &'v Value)| Draft {
            name: format!("{name}-{}", region.to_lowercase().replace(['_', '.', ' '], "-")),
            path: pointer::join(&format!("{path}/regions"), region),
            region: Some(region.clone()),
            layers: vec![pool, own],
        };
        regions.iter().map(draft).collect()
    }

    fn pool(&mut self, draft: Draft, shared: &Shared) -> Option<Pool> {
        let Draft { name, path, region, layers } = draft;
        let at = |key: &str| format!("{path}/{key}");
        self.name(&path, &name);
        self.expand(&path, 0)?;
        let merged = inherit(shared.defaults, &layers);
        self.expand(&path, merged.to_string().len())?;
        let stated = stated_options(&merged);
        let written::Pool { role, machines: pool, .. } =
            self.accept(&path, written::Pool::deserialize(merged))?;
        let written::Region { size, retired, adopt, identity, inherited: mut keys } = pool;

        let role = role.unwrap_or_else(|| WORKER.to_owned());
        self.name(&at("role"), &role);
        if size.is_none() {
            self.advise(at("size"), "`size` is missing", "say how many machines the pool has");
        }
        let retired: BTreeSet<u32> = retired.into_iter().flatten().collect();
        let (max_unavailable, max_surge) =
            (keys.max_unavailable.unwrap_or(1), keys.max_surge.unwrap_or(0));
        if max_unavailable == 0 && max_surge == 0 {
            self.refuse(
                at("max-unavailable"),
                "with no `max-surge` either, no roll could ever start",
            );
        }
        let machines = size.filter(|size| *size > 0).map_or(0, |size| size + max_surge);
        let last_ordinal = last_ordinal(machines, &retired);
        let (naming, adopt) = (keys.machine_name.take(), self.adopted_ids(&at("adopt"), adopt));

        let granted = &self.context.grants.hosts;
        let hosts = self.each(&at("hosts"), keys.hosts.take(), |checker, at, host| {
            // Within a region, a pin names one of its zones.
            if region.is_none() {
                checker.grant(at, "host", granted, &host);
            }
            Some(host)
        });
        if let Some(region) = &region {
            self.grant(&path, "region", granted, region);
        }
        let host_selector = self.labels(&at("host-selector"), keys.host_selector.take());
        let labels = self.labels(&at("labels"), keys.labels.take());
        let taints = self.taints(&at("taints"), keys.taints.take());
        let files = self.files(&at("files"), keys.files.take(), shared);
        let commands = self.each(&at("commands"), keys.commands.take(), Self::command);
        let settings = Value::Object(keys.settings.take().unwrap_or_default());
        let drain_timeout = keys.drain_timeout.take().map_or(600, |time| time.0);
        let boot_timeout = keys.boot_timeout.take().map(|time| time.0);
        let protect = keys.protect.unwrap_or(false);

        let own_storage = layers.iter().any(|layer| !layer["storage"].is_null());
        let extent = Extent {
            path: &path,
            role: &role,
            machines,
            last_ordinal,
            own_storage,
            adopts: !adopt.is_empty(),
            stated,
        };
        let hardware = self.hardware(&extent, keys, identity, shared)?;
        let per_host = self.per_host(&extent, &hardware, shared)?;
        Some(Pool {
            name,
            path,
            role,
            size: size?,
            naming,
            adopt,
            retired,
            region,
            hosts,
            host_selector,
            hardware,
            per_host,
            labels,
            taints,
            settings,
            files,
            commands,
            max_unavailable,
            max_surge,
            drain_timeout,
            boot_timeout,
            protect,
        })
    }

    fn taints(&mut self, at: &str, taints: Option<Vec<NodeTaint>>) -> Vec<Taint> {
        let mut seen = BTreeSet::new();
        self.each(at, taints, |checker, at, NodeTaint(taint)| {
            if !seen.insert(format!("{}:{}", taint.key, taint.effect)) {
                checker
                    .refuse(at, format!("`{}` is tainted twice with {}", taint.key, taint.effect));
            }
            Some(taint)
        })
    }
}

fn stated_options(pool: &Value) -> BTreeSet<String> {
    let sections = PROVIDERS.iter().map(|kind| kind.key()).chain(["disk"]);
    let of_section = |section: &'static str| {
        let options = pool[section].as_object().into_iter().flatten();
        let options = options.filter(|(key, value)| *key != "size" && !value.is_null());
        options.map(move |(key, _)| format!("{section}.{key}"))
    };
    sections.flat_map(of_section).collect()
}

fn inherit(defaults: &Value, layers: &[&Value]) -> Value {
    let mut merged = json!({});
    for layer in std::iter::once(&defaults).chain(layers).filter(|layer| layer.is_object()) {
        let mut layer = (*layer).clone();
        // A bare size keeps the disk's other inherited keys.
        if let Some(disk) = layer.get_mut("disk").filter(|disk| disk.is_string()) {
            *disk = json!({ "size": disk.take() });
        }
        // Another source is another image, so the inherited one's checksum does not go with it.
        let sources = ["template", "url", "path"];
        if sources.iter().any(|key| !layer["image"][key].is_null())
            && let Some(Value::Object(image)) = merged.get_mut("image")
        {
            let of_source = ["sha256", "checksums", "format"];
            image.retain(|key, _| !sources.contains(&&**key) && !of_source.contains(&&**key));
        }
        merge(&mut merged, &layer);
    }
    merged
}
