//! Control planes that are given a flag with which they cannot start.

use poolwright_model::wit::steps::Moment;

use super::cluster::Complaint;
use super::fleet::GuestCall;
use crate::world::World;

impl World {
    pub(super) fn has_bad_flag(&self, guest: u64) -> bool {
        self.guests.get(&guest).is_some_and(|guest| !guest.bad_steps.is_empty())
    }
}

impl GuestCall<'_> {
    /// A step's input replaces what the same step gave before. Nothing is put back by itself, which
    /// is the worst that a flavour may do.
    pub fn configure(&mut self, input: &[u8]) -> Result<(), Complaint> {
        let purpose = self.purpose;
        let configures = matches!(purpose.moment, Moment::Prepare | Moment::AfterJoin);
        if !(configures && purpose.control_plane && self.is_subject()) {
            return Ok(());
        }
        let input = String::from_utf8_lossy(input);
        let bad = self.world.faults.bad_flags.iter().find(|flag| input.contains(*flag)).cloned();
        let Some(flag) = bad else {
            if self.world.has_bad_flag(self.guest) {
                self.world.guests.get_or_default(self.guest).bad_steps.remove(&purpose.title);
            }
            return Ok(());
        };
        self.world.interrupt_member(self.guest, purpose.cluster, &purpose.subject);
        self.world.guests.get_or_default(self.guest).bad_steps.insert(purpose.title.clone());
        Err(format!("the API server does not start: unknown flag: --{flag}"))
    }
}
