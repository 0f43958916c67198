//! A cloud's regions, each of which may have a login and a project of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolwright_model::Result;
use tokio::sync::Mutex;

use super::{Api, Cloud};
use crate::config::{Entry, Settings};

pub struct Clouds {
    entry: Entry,
    /// That of the default region.
    pub main: Arc<Cloud>,
    all: Mutex<BTreeMap<Settings, Arc<Cloud>>>,
}

impl Clouds {
    pub fn new(entry: Entry) -> Result<Self> {
        let settings = entry.settings(entry.default_region.as_deref());
        let main = Arc::new(Cloud::new(settings.config()?)?);
        Ok(Self { entry, all: Mutex::new([(settings, main.clone())].into()), main })
    }

    pub async fn api(&self, region: &str) -> Result<Api> {
        let settings = self.entry.settings(Some(region));
        let mut all = self.all.lock().await;
        let cloud = match all.get(&settings) {
            Some(cloud) => cloud.clone(),
            None => Arc::new(Cloud::new(settings.config()?)?),
        };
        all.insert(settings, cloud.clone());
        drop(all);
        let session = cloud.session().await?;
        session.check_region(region)?;
        Ok(Api { region: region.to_owned(), project: session.project.clone(), cloud })
    }

    /// Those of the main login's catalogue, and those that have another login.
    pub async fn regions(&self) -> Result<BTreeSet<String>> {
        let (session, main) =
            (self.main.session().await?, self.entry.settings(self.entry.default_region.as_deref()));
        let others =
            self.entry.listed_regions().filter(|name| self.entry.settings(Some(name)) != main);
        Ok(session.regions().chain(others).map(str::to_owned).collect())
    }

    pub async fn default_region(&self) -> Result<Option<String>> {
        if self.entry.default_region.is_some() {
            return Ok(self.entry.default_region.clone());
        }
        let mut regions = self.regions().await?;
        Ok(regions.pop_first().filter(|_| regions.is_empty()))
    }
}
