//! A fixture file: the input of one test, as changes to the SDK's sample site and cluster.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use poolwright_model::failure::Doing;
use poolwright_model::plugin::World;
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Recipe};
use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::guarding::Review;
use poolwright_model::wit::placing::LayoutRequest;
use poolwright_model::wit::{CONTROL_PLANE, WORKER, facts};
use poolwright_model::{Failure, Labels, Result};
use poolwright_sdk::testing;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MOST_HOSTS: usize = 10_000;
/// The sample network has addresses for these many.
const MOST_CONTROL_PLANES: u32 = 9;
const MOST_WORKERS: u32 = 99;
/// Noon on Monday, 4 January 2027.
const SAMPLE_TIME: Timestamp = Timestamp::constant(1_799_064_000, 0);

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Fixture {
    #[serde(skip)]
    pub project: PathBuf,
    /// Needed only if the plugin exports several.
    pub world: Option<World>,
    /// The plugin's settings, or a plan's inputs.
    pub settings: Value,
    hosts: usize,
    /// A file from `engine inventory`, in place of `hosts`.
    inventory: Option<PathBuf>,
    /// By host.
    labels: BTreeMap<String, Labels>,
    control_planes: u32,
    workers: u32,
    version: String,
    /// What a guard is told that it is.
    time: Option<Timestamp>,
    /// A saved input, in place of the sample.
    input: Option<Value>,
    /// New values, by JSON pointer into the call's input.
    set: BTreeMap<String, Value>,
}

impl Default for Fixture {
    fn default() -> Self {
        Self {
            project: PathBuf::new(),
            world: None,
            settings: json!({}),
            hosts: 3,
            inventory: None,
            labels: BTreeMap::new(),
            control_planes: 1,
            workers: 2,
            version: "v1.34.3".to_owned(),
            time: None,
            input: None,
            set: BTreeMap::new(),
        }
    }
}

/// The input of a flavour's or an extension's calls.
#[derive(Serialize, Deserialize)]
pub struct Members {
    pub cluster: Cluster,
    pub machines: Vec<Machine>,
    /// What an extension amends, with a recipe for each machine.
    #[serde(default)]
    pub blueprint: Option<Blueprint>,
    #[serde(default)]
    pub recipes: Vec<Recipe>,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let cannot = format!("cannot read {}", path.display());
    let text = std::fs::read_to_string(path).doing(&cannot)?;
    serde_saphyr::from_str(&text)
        .map_err(|error| Failure::invalid(cannot).detail(error.to_string()))
}

impl Fixture {
    pub fn read(path: &Path) -> Result<Self> {
        let mut fixture: Self = read(path)?;
        if fixture.hosts > MOST_HOSTS
            || fixture.control_planes > MOST_CONTROL_PLANES
            || fixture.workers > MOST_WORKERS
        {
            return Err(Failure::invalid(format!(
                "a fixture has at most {MOST_HOSTS} hosts, {MOST_CONTROL_PLANES} control planes \
                 and {MOST_WORKERS} workers"
            ))
            .help("for more machines, use `engine plan --simulate`"));
        }
        if fixture.input.is_some() {
            let written: Value = read(path)?;
            let of_sample =
                ["hosts", "inventory", "labels", "control-planes", "workers", "version"];
            if let Some(key) = of_sample.into_iter().find(|key| written.get(key).is_some()) {
                return Err(Failure::invalid(format!("`{key}` does not go with `input`"))
                    .help("change a saved input with `set`"));
            }
        }
        let folder = path.parent().unwrap_or(path);
        fixture.project =
            std::path::absolute(folder.parent().unwrap_or(folder)).doing("finding the project")?;
        fixture.inventory = fixture.inventory.map(|file| folder.join(file));
        Ok(fixture)
    }

    pub fn inventory(&self) -> Result<Inventory> {
        self.edited(self.site()?)
    }

    pub fn layout_request(&self) -> Result<LayoutRequest> {
        let mut site = self.site()?;
        let all_hosts = site.hosts.clone();
        site.hosts.retain(|host| host.online);
        let mut request = testing::layout_request(site, self.control_planes, self.workers);
        request.inventory.hosts = all_hosts;
        request.settings = self.settings.to_string();
        self.edited(request)
    }

    pub fn review(&self) -> Result<Review> {
        let mut review = testing::review(self.settings.clone(), self.control_planes, self.workers);
        review.inventory = self.site()?;
        let time = |now| json!({ "time": poolwright_runner::time_for(now, [&self.settings]) });
        facts::set(&mut review.extra, time(SAMPLE_TIME));
        review.version.clone_from(&self.version);
        for (machine, host) in review.machines.iter_mut().zip(review.inventory.hosts.iter().cycle())
        {
            machine.host.clone_from(&host.name);
        }
        let mut review = self.edited(review)?;
        self.time.into_iter().for_each(|now| facts::set(&mut review.extra, time(now)));
        Ok(review)
    }

    pub fn members(&self) -> Result<Members> {
        let sizes = [(CONTROL_PLANE, self.control_planes), (WORKER, self.workers)];
        let mut cluster = testing::cluster(&self.version, self.settings.clone());
        cluster.pools = sizes.map(|(role, size)| testing::pool_summary(role, size)).into();
        let machines = sizes.into_iter().flat_map(|(role, size)| {
            (1..=size).map(move |ordinal| testing::machine(role, ordinal))
        });
        self.edited(Members {
            cluster,
            machines: machines.collect(),
            blueprint: None,
            recipes: Vec::new(),
        })
    }

    fn site(&self) -> Result<Inventory> {
        let mut site = match &self.inventory {
            Some(file) => {
                let cannot = format!("cannot read {}", file.display());
                serde_json::from_slice(&std::fs::read(file).doing(&cannot)?).doing(&cannot)?
            }
            None => testing::inventory(self.hosts),
        };
        for (name, labels) in &self.labels {
            let host = site.hosts.iter_mut().find(|host| host.name == *name);
            let host =
                host.ok_or_else(|| Failure::invalid(format!("`labels` names no host: `{name}`")))?;
            host.labels.retain(|(key, _)| !labels.contains_key(key));
            host.labels.extend(labels.clone());
        }
        Ok(site)
    }

    fn edited<T: Serialize + DeserializeOwned>(&self, sample: T) -> Result<T> {
        let mut input = self.input.clone().unwrap_or_else(|| json!(sample));
        for pointer in ["/settings", "/cluster/settings"] {
            input
                .pointer_mut(pointer)
                .into_iter()
                .for_each(|it| *it = json!(self.settings.to_string()));
        }
        for (pointer, value) in &self.set {
            set(&mut input, pointer, value).ok_or_else(|| {
                Failure::invalid(format!("`set` names `{pointer}`, which the input lacks"))
                    .help("fields are named as in the WIT, with `_` for `-`")
            })?;
        }
        serde_json::from_value(input).doing("`input` or `set` gives a value of the wrong type")
    }
}

/// A pointer may go on into an `extra`, and add keys there.
fn set(input: &mut Value, pointer: &str, value: &Value) -> Option<()> {
    let Some((record, inside)) = pointer.split_once("/extra/") else {
        return input.pointer_mut(pointer).map(|place| value.clone_into(place));
    };
    let extra = input.pointer_mut(&format!("{record}/extra"))?;
    let mut all: Value = serde_json::from_str(extra.as_str()?).ok()?;
    let place = inside.split('/').try_fold(&mut all, |place, key| match place {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        Value::Object(_) | Value::Null => {
            Some(&mut place[key.replace("~1", "/").replace("~0", "~")])
        }
        _ => None,
    })?;
    value.clone_into(place);
    *extra = json!(all.to_string());
    Some(())
}
