//! What guests tell `engine doctor`.

use poolwright_model::fleet::{Ending, Reply};

use super::certificates::now;
use super::cluster::Complaint;
use super::fleet::GuestCall;
use crate::site::GIB;

/// In the question about the pool's files, their paths follow `sh -c SCRIPT sh`.
const BEFORE_PATHS: usize = 4;

impl GuestCall<'_> {
    /// The host's own questions are known by their titles. Any other is a flavour's check.
    pub fn examine(&self, argv: &[String]) -> Reply {
        if let Err(evidence) = self.check() {
            return Reply { ending: Ending::Exited(1), ..Reply::success(evidence) };
        }
        let is_edited = self.world.faults.edited_files.contains(&self.target.machine);
        Reply::success(match self.purpose.title.as_str() {
            "identify the machine" => self.world.identity(self.guest),
            "read the clock" => self.clock(),
            "measure the disks" => {
                let (size, available) = self.disk();
                format!("{size} {available} 1310720 1200000 ext4 /\n")
            }
            "compare the pool's files" if is_edited => {
                argv.iter().skip(BEFORE_PATHS).map(|path| format!("{path}\n")).collect()
            }
            _ => String::new(),
        })
    }

    pub fn check(&self) -> Result<(), Complaint> {
        let step = format!("{} {}", self.target.machine, self.purpose.title);
        let failing =
            self.world.faults.failing_checks.iter().find(|(part, _)| step.contains(*part));
        failing.map_or(Ok(()), |(_, evidence)| Err(evidence.clone()))
    }

    pub fn clock(&self) -> String {
        let error = self.world.faults.wrong_clocks.get(&self.target.machine).copied();
        format!("{}\n", now().saturating_add_signed(error.unwrap_or_default()))
    }

    /// The size of its one disk and the room on it, in bytes.
    pub fn disk(&self) -> (u64, u64) {
        let is_full = self.world.faults.full_disks.contains(&self.target.machine);
        (20 * GIB, if is_full { 0 } else { 15 * GIB })
    }
}
