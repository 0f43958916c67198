//! Reads the checksums of the images that name a published list of them.

use std::collections::HashMap;

use poolwright_model::hardware::{Artefact, Image, ImageSource, Location};
use poolwright_model::intent::Goal;
use poolwright_model::state::State;
use poolwright_model::{Problem, Result};
use poolwright_planner::Refusal;

use crate::{Loaded, Runner};

impl Runner {
    /// Fills them in, and returns warnings. The last run's checksum stands in for a list that
    /// cannot be had, so that a mirror's outage holds up no repair.
    pub(crate) async fn read_checksums(
        &self,
        loaded: &mut Loaded,
        state: Option<&State>,
        goal: &Goal,
    ) -> Result<Vec<String>> {
        let earlier = state.iter().flat_map(|state| state.cluster.spec.pools.values());
        let earlier: HashMap<_, _> = earlier.filter_map(|p| listed(&p.hardware.image)).collect();
        let (mut found, mut warnings, mut problems) = (HashMap::new(), Vec::new(), Vec::new());
        for pool in loaded.cluster.pools.values() {
            let Some((key, _)) = listed(&pool.hardware.image) else { continue };
            if found.contains_key(&key) {
                continue;
            }
            let ((list, file), last) = (&key, earlier.get(&key).cloned());
            let read = match last.clone().filter(|_| !goal.builds()) {
                Some(last) => Ok(last),
                None => self.site.artefacts.published_checksum(list, &file.file_name()).await,
            };
            let checksum = match (read, last) {
                (Ok(checksum), _) => checksum,
                (Err(failure), Some(last)) => {
                    warnings.push(format!("{failure}; the last run's checksum is used"));
                    last
                }
                (Err(failure), None) => {
                    let path = format!("{}/image/checksums", pool.path);
                    problems.push(Problem { path, message: failure.message, help: failure.help });
                    String::new()
                }
            };
            found.insert(key, checksum);
        }
        if !problems.is_empty() {
            return Err(loaded.explain(Refusal::Problems(problems)));
        }
        let pools = loaded.cluster.pools.values_mut();
        for hardware in pools.flat_map(|p| p.per_host.values_mut().chain([&mut p.hardware])) {
            if let Some(checksum) = listed(&hardware.image).and_then(|(key, _)| found.get(&key))
                && let ImageSource::Disk(file) | ImageSource::Iso(file) = &mut hardware.image.source
            {
                file.checksum.clone_from(checksum);
            }
        }
        Ok(warnings)
    }
}

/// The list and the file, with the checksum so far.
fn listed(image: &Image) -> Option<((Location, Location), String)> {
    let Artefact { location, checksum } = image.source.file()?.clone();
    Some(((image.checksums.clone()?, location), checksum))
}
