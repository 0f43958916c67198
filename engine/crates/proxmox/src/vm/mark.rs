//! Ownership marks, as one line of a VM's description or of a comment.

use poolwright_model::Labels;
use poolwright_model::machine::Machine;
use poolwright_model::mark::{Mark, Owner};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Vm, disks, inherited};

const PREFIX: &str = "poolwright: ";
const NOTE: &str =
    "Managed by Poolwright, which knows this VM by the next line. Add notes below it.";

/// A VM's mark, and which of its disks are ours to delete.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(flatten)]
    pub mark: Mark,
    /// For the layouts of other clusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The declared disks, such as `scsi0`, the root disk first. One is listed before it is made.
    #[serde(default)]
    pub disks: Vec<String>,
    /// Further disks that came with the template.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<String>,
    /// What settings are while the cluster file leaves them out, by that file's keys: the template's
    /// values, and those that the VM had before the file first changed them.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub original: Labels,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub used: bool,
}

impl Stamp {
    /// The stamp that was written for this VMID. A hand-made clone has only its source's.
    pub fn read(description: &str, vmid: u32) -> Option<Self> {
        let id = Some(vmid.to_string());
        Self::all(description).find(|stamp| stamp.mark.id == id)
    }

    /// Whichever VMID they were written for.
    pub fn all(description: &str) -> impl Iterator<Item = Self> {
        description.lines().filter_map(parse::<Self>)
    }

    /// For a VM that stays as others made it.
    pub fn for_existing(owner: &Owner, machine: &Machine, vm: &Vm) -> Self {
        let data =
            machine.hardware.data_disks.iter().filter_map(|disk| vm.drive(&disks::key(disk)));
        let own = vm.boot_disk().into_iter().chain(data.filter(|drive| drive.belongs_to(vm.id)));
        Self {
            mark: Mark::new(owner, machine, Some(vm.id.to_string())),
            role: Some(machine.role.clone()),
            disks: own.map(|drive| drive.key).collect(),
            inherited: Vec::new(),
            original: inherited::present_values(vm),
            used: true,
        }
    }

    pub fn description(&self) -> String {
        format!("{NOTE}\n\n{}", line(self))
    }

    pub fn added_to(&self, description: &str) -> String {
        format!("{}\n\n{}", description.trim_end(), self.description()).trim_start().to_owned()
    }

    /// What people wrote.
    pub fn removed_from(&self, description: &str) -> String {
        let is_ours = |text: &str| parse::<Self>(text).is_some_and(|it| it.mark == self.mark);
        let lines = description.lines().filter(|text| *text != NOTE && !is_ours(text));
        Vec::from_iter(lines).join("\n").trim().to_owned()
    }

    /// Brings the mark's line up to date, and leaves what people wrote.
    pub fn rewrite(&self, description: &str) -> String {
        let lines = description.lines().map(|text| match parse::<Self>(text) {
            Some(old) if old.mark == self.mark => line(self),
            _ => text.to_owned(),
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn lists(&self, key: &str) -> bool {
        self.disks.iter().chain(&self.inherited).any(|listed| listed == key)
    }
}

pub fn pool_comment(owner: &Owner) -> String {
    line(owner)
}

pub fn pool_owner(comment: &str) -> Option<Owner> {
    parse(comment)
}

pub fn line(mark: &impl Serialize) -> String {
    format!("{PREFIX}{}", serde_json::to_string(mark).expect("a mark is plain data"))
}

pub fn parse<T: DeserializeOwned>(line: &str) -> Option<T> {
    serde_json::from_str(line.trim().strip_prefix(PREFIX)?).ok()
}
