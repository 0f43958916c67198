//! A site, ready to be talked to.

use std::path::Path;
use std::sync::Arc;

use poolwright_model::Result;
use poolwright_model::fleet::Fleet;
use poolwright_model::grants::Grants;
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::site::{Policy, ProviderSite, Site};
use poolwright_remote::{Dialer, Fetcher, Remote};

#[derive(Clone)]
pub struct Connection {
    pub provider: Arc<dyn Provider>,
    pub fleet: Arc<dyn Fleet>,
    pub artefacts: Arc<dyn Artefacts>,
    /// Gets published charts. None in a simulation, which downloads nothing.
    pub charts: Option<Arc<Fetcher>>,
    pub policy: Policy,
}

/// A provider wants a way to files even where it only lists a site, which fetches nothing.
pub fn no_artefacts() -> Result<Arc<dyn Artefacts>> {
    Ok(Arc::new(Fetcher::new(Default::default(), None, &Grants::default())?))
}

impl Connection {
    /// Sends nothing yet. Fetched files are kept in `cache`.
    pub fn open(site: &Site, cache: &Path) -> Result<Self> {
        let fleet = Arc::new(Remote::new(Dialer::new(site.bastion.clone(), &site.policy.grants)));
        let fetcher =
            Fetcher::new(cache.to_owned(), site.policy.proxy.as_deref(), &site.policy.grants)?;
        let fetcher = Arc::new(fetcher);
        let connection = Self::with(&*site.provider, site.policy.clone(), fleet, fetcher.clone())?;
        Ok(Self { charts: Some(fetcher), ..connection })
    }

    /// With other ways to machines and files than the real ones, as in a simulation.
    pub fn with(
        provider: &dyn ProviderSite,
        policy: Policy,
        fleet: Arc<dyn Fleet>,
        artefacts: Arc<dyn Artefacts>,
    ) -> Result<Self> {
        let provider = provider.connect(&policy.grants, artefacts.clone())?;
        Ok(Self { provider, fleet, artefacts, charts: None, policy })
    }
}
