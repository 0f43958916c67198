//! Add-ons: what a run would do to their objects, and doing it.

mod apply;
mod chart;
mod fields;
mod hidden;
mod outlook;
mod ownership;
mod remove;

use poolwright_model::addon::{Addon, AddonRecord, ChartPin};
use poolwright_model::helm::{Release, ReleaseName, ReleaseStatus};
use poolwright_model::object::{Object, ObjectId, ObjectSet};
use poolwright_model::outlook::Need;
use poolwright_model::yaml::items;
use poolwright_model::{Failure, Result};

pub use self::hidden::Hidden;
pub(crate) use self::ownership::Ownership;

/// The document's add-ons in order, fetched, filled in and rendered.
#[derive(Default)]
pub struct Addons {
    all: Vec<Prepared>,
    /// The objects of each.
    wanted: Vec<ObjectSet>,
    pub(crate) hidden: Hidden,
}

pub struct Prepared {
    pub addon: Addon,
    pub hash: String,
    pub need: Option<Need>,
    /// With the hooks. Of a chart that need not be applied, those of its release.
    pub objects: Vec<Object>,
    /// From a chart's `crds` folder.
    pub definitions: Vec<Object>,
    /// Further objects of it, which only the record tells of.
    pub unread: Vec<ObjectId>,
    pub chart: Option<ChartPin>,
    /// Of a chart's release as it is.
    pub status: Option<ReleaseStatus>,
    /// What `helm` is to install.
    pub release: Option<Release>,
    /// The objects that are to be put back as they were.
    pub drifted: ObjectSet,
}

impl Prepared {
    pub fn new(addon: &Addon) -> Self {
        Self {
            addon: addon.clone(),
            hash: String::new(),
            need: None,
            objects: Vec::new(),
            definitions: Vec::new(),
            unread: Vec::new(),
            chart: None,
            status: None,
            release: None,
            drifted: ObjectSet::default(),
        }
    }

    pub fn release_name(&self) -> Option<ReleaseName> {
        let namespace = self.addon.namespace.as_deref().unwrap_or("default").to_owned();
        self.chart.as_ref().map(|_| ReleaseName { name: self.addon.name.clone(), namespace })
    }

    pub fn all_objects(&self) -> impl DoubleEndedIterator<Item = &Object> {
        self.definitions.iter().chain(&self.objects)
    }

    fn is_applied_whole(&self) -> bool {
        self.need.is_some_and(|need| !need.is_partial())
    }

    /// Which of Helm's events an apply is: `install` or `upgrade`.
    fn event(&self, record: Option<&AddonRecord>) -> &'static str {
        let is_installed = match self.chart {
            Some(_) => self.status.as_ref().is_some_and(|status| status.was_deployed),
            None => record.is_some_and(AddonRecord::was_installed),
        };
        if is_installed { "upgrade" } else { "install" }
    }
}

impl Addons {
    pub fn new(all: Vec<Prepared>, hidden: Hidden) -> Self {
        let ids = |it: &Prepared| it.all_objects().map(|o| &o.id).chain(&it.unread).collect();
        Self { wanted: all.iter().map(ids).collect(), all, hidden }
    }

    fn named(&self, name: &str) -> Result<&Prepared> {
        let found = self.all.iter().find(|it| it.addon.name == name);
        found.ok_or_else(|| Failure::new(format!("the add-on `{name}` was not read for this plan")))
    }

    /// In order.
    fn wanting<'a>(&'a self, id: &'a ObjectId) -> impl Iterator<Item = &'a Prepared> {
        self.all.iter().zip(&self.wanted).filter(|(_, ids)| ids.contains(id)).map(|(it, _)| it)
    }

    fn objects_of(&self, name: &str) -> ObjectSet {
        let own = self.all.iter().zip(&self.wanted).find(|(it, _)| it.addon.name == name);
        own.map(|(_, ids)| ids.clone()).unwrap_or_default()
    }

    fn wants(&self, name: &str, id: &ObjectId) -> bool {
        self.wanting(id).any(|it| it.addon.name == name)
    }
}

/// Whether the object is a hook that Helm would create `when` (`pre` or `post`) the `event`.
fn is_hook_of(object: &Object, when: &str, event: &str) -> bool {
    object.hooks().any(|hook| hook.split_once('-') == Some((when, event)))
}

fn runs_at(object: &Object, event: &str) -> bool {
    is_hook_of(object, "pre", event) || is_hook_of(object, "post", event)
}

fn recorded_release(name: &str, record: &AddonRecord) -> Option<ReleaseName> {
    let namespace = record.release.as_ref()?.namespace.clone();
    Some(ReleaseName { name: name.to_owned(), namespace })
}

fn has_failed(live: &Object) -> bool {
    let mut conditions = items(&live.body["status"]["conditions"]);
    live.is_job() && conditions.any(|it| it["type"] == "Failed" && it["status"] == "True")
}
