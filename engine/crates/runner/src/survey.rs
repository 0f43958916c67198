//! Asks the provider what the site holds of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::cluster::Cluster;
use poolwright_model::mark::Owner;
use poolwright_model::provider::{Scope, Sighting, Survey};
use poolwright_model::state::State;
use poolwright_model::{Failure, Result};

use crate::Runner;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Surveying {
    Usual,
    /// Machines may get other places.
    Moves,
    /// Marks are being put on or taken off.
    Handover,
}

impl Runner {
    pub(crate) async fn survey(
        &self,
        owner: &Owner,
        cluster: Option<&Cluster>,
        state: Option<&State>,
    ) -> Result<Box<dyn Survey>> {
        self.survey_for(Surveying::Usual, owner, cluster, state).await
    }

    pub(crate) async fn survey_for(
        &self,
        purpose: Surveying,
        owner: &Owner,
        cluster: Option<&Cluster>,
        state: Option<&State>,
    ) -> Result<Box<dyn Survey>> {
        let (no_regions, no_records) = (BTreeSet::new(), BTreeMap::new());
        let regions = state.map_or(&no_regions, |state| &state.cluster.regions);
        let records = state.map_or(&no_records, |state| &state.machines);
        let abandoned = state.map_or(&[][..], |state| &state.cluster.abandoned);
        let host_labels = &self.site.policy.host_labels;
        let (moves_machines, hands_over) =
            (purpose == Surveying::Moves, purpose == Surveying::Handover);
        let scope = Scope {
            owner,
            cluster,
            regions,
            records,
            abandoned,
            host_labels,
            moves_machines,
            hands_over,
        };
        let survey = self.site.provider.survey(&scope).await?;

        // On the wrong site every machine looks deleted. Our marks prove another way to the right one.
        let site = self.site.provider.site();
        let found = |record| matches!(survey.sighting(record), Sighting::Present { .. });
        match state.map(|state| &state.cluster.site) {
            Some(home) if *home != site && !records.is_empty() && !records.values().any(found) => {
                Err(Failure::refused(format!(
                    "`{}` was built on {home}, and this site is {site}",
                    owner.cluster
                ))
                .help("use that site's file or variables, or another --state folder"))
            }
            _ => Ok(survey),
        }
    }
}
