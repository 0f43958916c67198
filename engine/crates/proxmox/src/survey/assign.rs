//! Choosing VMIDs.

use std::collections::{BTreeSet, HashMap};
use std::iter::Flatten;
use std::ops::RangeInclusive;

use poolwright_model::Problem;
use poolwright_model::machine::Machine;
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::provider::Sighting;

use super::Snapshot;
use crate::api::wire::Resource;
use crate::machine::notes;
use crate::options::ProxmoxHardware;
use crate::vmids;

type Unused = Flatten<std::vec::IntoIter<RangeInclusive<u32>>>;

struct Allocation<'a> {
    snapshot: &'a Snapshot,
    freed: &'a BTreeSet<String>,
    /// To whom each ID has gone.
    given: HashMap<u32, String>,
    /// The IDs not yet looked at, for each set of ranges, so that none is looked at twice.
    unused: HashMap<Vec<RangeInclusive<u32>>, Unused>,
}

pub fn assign(
    snapshot: &Snapshot,
    machines: &mut [&mut Machine],
    freed: &BTreeSet<String>,
) -> Vec<Problem> {
    let mut allocation =
        Allocation { snapshot, freed, given: HashMap::new(), unused: HashMap::new() };
    let mut problems: Vec<Problem> = Vec::new();
    // Pinned IDs go first, then those that were used before.
    for round in [Allocation::pin, Allocation::keep, Allocation::pick] {
        for machine in machines.iter_mut() {
            let problem =
                round(&mut allocation, machine).err().map(|p| snapshot.placed(machine, p));
            problems.extend(problem.filter(|problem| problems.last() != Some(problem)));
        }
    }
    for id in allocation.given.into_keys() {
        snapshot.ids.claimed.claim(id);
    }
    problems
}

impl Allocation<'_> {
    /// The ID of a VM that an earlier run began to make for this very machine.
    fn begun(&self, machine: &Machine) -> Option<u32> {
        let seen = self.snapshot.sightings.get(&machine.instance)?;
        notes::vmid(&seen.footprint).filter(|_| seen.sighting != Sighting::Absent)
    }

    /// Only its successor waits for a machine to be deleted.
    fn is_free(&self, id: u32, machine: &Machine) -> bool {
        let inherits = self.freed.contains(&id.to_string())
            && self.out_of_reach(id).is_none()
            && self.snapshot.mark_of(id).is_none_or(|mark| mark.machine_name() == machine.name);
        !self.given.contains_key(&id) && (inherits || !is_taken(self.snapshot, id))
    }

    /// The guest with this ID, if its host is away.
    fn out_of_reach(&self, id: u32) -> Option<&Resource> {
        let catalogue = &self.snapshot.catalogue;
        catalogue.guests.get(&id).filter(|guest| !catalogue.is_online(&guest.node))
    }

    fn give(&mut self, machine: &mut Machine, id: u32) {
        self.given.insert(id, machine.name.clone());
        machine.id = Some(id.to_string());
    }

    fn pin(&mut self, machine: &mut Machine) -> Result<(), Problem> {
        if let Some(id) = self.begun(machine) {
            self.give(machine, id);
            return Ok(());
        }
        let options = machine.hardware.proxmox();
        let Some(id) = vmids::pinned(options, machine.ordinal) else { return Ok(()) };
        // A server's tenant learns nothing of other people's VMs.
        let is_operator = self.snapshot.owner.tenant == LOCAL_TENANT;
        let guest = self.snapshot.catalogue.guests.get(&id).filter(|_| is_operator);
        let trouble = if !vmids::is_allowed(options, &self.snapshot.catalogue.grants, id) {
            "is outside the VMIDs that Proxmox, the pool and the site allow".to_owned()
        } else if let Some(other) = self.given.get(&id) {
            format!("is also that of {other}")
        } else if let Some(old) = self.out_of_reach(id).filter(|old| is_operator && old.is_vm()) {
            let message =
                format!("the pinned VMID {id} of {} is still held by `{}`", machine.name, old.node);
            return Err(Problem::new("/proxmox/first-vmid", message).help(format!(
                "leave `first-vmid` out, which changes no machine that exists; or, if that host \
                 never returns, run `rm {}` on another",
                self.snapshot.catalogue.file_of(old)
            )));
        } else if !self.is_free(id, machine) {
            match guest.and_then(|guest| guest.name.as_ref().zip(Some(&guest.node))) {
                Some((name, host)) => format!("is taken by `{name}` on {host}"),
                None => "is taken".to_owned(),
            }
        } else {
            self.give(machine, id);
            return Ok(());
        };
        let message = format!("the pinned VMID {id} of {} {trouble}", machine.name);
        Err(Problem::new("/proxmox/first-vmid", message)
            .help("change `first-vmid`, or leave it out"))
    }

    fn keep(&mut self, machine: &mut Machine) -> Result<(), Problem> {
        let options = machine.hardware.proxmox();
        if options.first_vmid.is_none() && self.begun(machine).is_none() {
            let grants = &self.snapshot.catalogue.grants;
            let id = machine.id.as_ref().and_then(|id| id.parse().ok());
            match id
                .filter(|id| self.is_free(*id, machine) && vmids::is_allowed(options, grants, *id))
            {
                Some(id) => self.give(machine, id),
                None => machine.id = None,
            }
        }
        Ok(())
    }

    fn pick(&mut self, machine: &mut Machine) -> Result<(), Problem> {
        let (snapshot, options) = (self.snapshot, machine.hardware.proxmox());
        if machine.id.is_some() || options.first_vmid.is_some() {
            return Ok(());
        }
        let ranges = vmids::ranges(options, &snapshot.catalogue.grants, snapshot.ids.lowest_free);
        let unused =
            self.unused.entry(ranges.clone()).or_insert_with(|| ranges.into_iter().flatten());
        let id = unused.find(|id| {
            !is_taken(snapshot, *id)
                && !snapshot.ids.reserved.contains(id)
                && !self.given.contains_key(id)
        });
        let id = id.ok_or_else(|| {
            Problem::new(
                "/proxmox/vmids",
                format!("pool `{}` has run out of free VMIDs", machine.pool),
            )
            .help("widen `proxmox.vmids`, within the `vmids` that the site grants")
        })?;
        self.give(machine, id);
        Ok(())
    }
}

fn is_taken(snapshot: &Snapshot, id: u32) -> bool {
    snapshot.catalogue.guests.contains_key(&id) || snapshot.ids.hidden.contains(&id)
}
