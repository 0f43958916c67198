//! When the certificates of control planes and kubeconfigs end.

use poolwright_model::fleet::Purpose;
use poolwright_model::{Failure, Result};
use uuid::Uuid;

use super::placeholders::Credentials;
use crate::faults::Age;
use crate::world::{World, now_ms};

const DAY: u64 = 24 * 60 * 60;
/// What a due certificate has left.
const DUE_DAYS: u64 = 10;

pub(super) fn now() -> u64 {
    now_ms() / 1000
}

impl World {
    /// The end of a certificate that is issued now, in seconds since 1970.
    pub(super) fn new_expiry(&self) -> u64 {
        now() + u64::from(self.faults.certificate_days) * DAY
    }

    pub(super) fn expiry(&self, guest: u64) -> u64 {
        let own = self.guests.get(&guest).and_then(|guest| guest.expiry);
        own.unwrap_or_else(|| self.new_expiry())
    }

    pub(super) fn has_lapsed(&self, guest: u64) -> bool {
        self.guests.get(&guest).and_then(|guest| guest.expiry).is_some_and(|end| end < now())
    }

    pub(super) fn renew(&mut self, guest: u64, purpose: &Purpose) {
        let (lapsed, expiry) = (self.has_lapsed(guest), self.new_expiry());
        let had_quorum = self.api_answers(purpose.cluster);
        let state = self.guests.get_or_default(guest);
        (state.expiry, state.revived) = (Some(expiry), state.revived || lapsed);
        // One that was out of service anyway takes nothing from the others.
        if had_quorum && !state.revived {
            self.disturb(purpose.cluster, &purpose.subject);
        }
    }

    pub(super) fn issue_credentials(&mut self, guest: u64, cluster: Uuid) -> Credentials {
        self.establish(cluster);
        Credentials { cluster, serial: self.next_serial(), expiry: Some(self.expiry(guest)) }
    }

    pub(super) fn authenticate(&self, credentials: &Credentials) -> Result<()> {
        let oldest = self.clusters.get(&credentials.cluster).and_then(|c| c.oldest_kubeconfig);
        if oldest.is_some_and(|oldest| credentials.serial < oldest)
            || credentials.expiry.is_some_and(|end| end < now())
        {
            return Err(Failure::unauthorized("the Kubernetes API answered 401: Unauthorized"));
        }
        Ok(())
    }

    /// Applies the profile's keys to each cluster once, so that a renewal outlasts them.
    pub fn apply_certificate_faults(&mut self) {
        let (age, refuse) = (self.faults.certificates, self.faults.refused_kubeconfig);
        for (id, cluster) in self.clusters.clone() {
            if refuse && cluster.oldest_kubeconfig.is_none() {
                self.refuse_kubeconfigs(id);
            }
            if let Some(age) = age.filter(|age| cluster.aged != Some(*age)) {
                self.age_certificates(id, age);
            }
        }
    }

    pub fn age_certificates(&mut self, id: Uuid, age: Age) {
        let expiry = match age {
            Age::Due => now() + DUE_DAYS * DAY,
            Age::Lapsed => {
                self.refuse_kubeconfigs(id);
                now() - DAY
            }
        };
        let cluster = self.clusters.get_or_default(id);
        cluster.aged = Some(age);
        for member in cluster.members.clone().values() {
            // Talos renews its own.
            if let Some(guest) = self.guests.get_mut(member).filter(|guest| !guest.configured) {
                guest.expiry = Some(expiry);
            }
        }
    }

    pub fn refuse_kubeconfigs(&mut self, id: Uuid) {
        self.clusters.get_or_default(id).oldest_kubeconfig = Some(self.next_serial());
    }
}
