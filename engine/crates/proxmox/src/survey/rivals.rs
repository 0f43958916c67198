//! Two states that build a cluster of one name at once. Until a VM has its mark, neither survey
//! shows the other. So each looks again after it has marked a VM and before it starts one: the
//! later of the two always sees the earlier.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use poolwright_model::Failure;
use poolwright_model::mark::Owner;
use poolwright_model::provider::Scope;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::gather::read_vms;
use crate::Proxmox;
use crate::api::Outcome;
use crate::catalogue::Catalogue;

/// The IDs of the clusters that had no VM at their last survey, and have not looked again since.
#[derive(Default)]
pub struct Rivals(Mutex<HashSet<Uuid>>);

impl Rivals {
    pub async fn note_survey(&self, owner: &Owner, has_vms: bool) {
        if !has_vms {
            self.0.lock().await.insert(owner.cluster_id);
        }
    }

    pub async fn rule_out(&self, proxmox: &Proxmox, owner: &Owner) -> Outcome<()> {
        let mut unchecked = self.0.lock().await;
        if !unchecked.contains(&owner.cluster_id) {
            return Ok(());
        }
        let (catalogue, scope) =
            (Catalogue::gather(proxmox, BTreeSet::new()).await?, Scope::bare(owner));
        let vms = read_vms(&proxmox.api, &catalogue, &scope, true, &BTreeMap::new()).await?;
        let is_rival = |other: &Owner| {
            (&other.tenant, &other.cluster) == (&owner.tenant, &owner.cluster) && other != owner
        };
        let mut stamps = vms.values().filter_map(|vm| Some((vm.id, vm.stamp.as_ref()?)));
        if let Some((id, _)) = stamps.find(|(_, stamp)| is_rival(&stamp.mark.owner)) {
            let message = format!(
                "a run with another state is building a cluster named `{}` too, and has made VM {id}",
                owner.cluster
            );
            let help = "no VM of this run was started; remove them with `engine destroy`, and \
                        share one state with --state or choose another name";
            return Err(Failure::refused(message).help(help).into());
        }
        unchecked.remove(&owner.cluster_id);
        Ok(())
    }
}
