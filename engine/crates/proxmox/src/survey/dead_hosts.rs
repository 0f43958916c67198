//! What stays behind on a host that is gone for good.

use std::collections::BTreeSet;

use poolwright_model::hardware::ImageSource;
use poolwright_model::state::MachineRecord;

use super::Snapshot;
use crate::machine::notes;

/// `/etc/pve` is the same on every host, and one that returns catches up before it starts a VM.
/// `qm` would have to run on the VM's own host.
pub fn before_host_returns(snapshot: &Snapshot, record: &MachineRecord) -> String {
    let id = notes::vmid(&record.footprint);
    let Some((id, guest)) = id.and_then(|id| snapshot.catalogue.guests.get_key_value(&id)) else {
        return "Proxmox lists no VM for it, so there is nothing to do.".to_owned();
    };
    let (host, file) = (&guest.node, snapshot.catalogue.file_of(guest));
    if !snapshot.catalogue.hosts.contains_key(host) {
        return format!(
            "{host} has left the Proxmox cluster, and must be installed anew before it is on the \
             network again. To drop VM {id} from the lists, run `rm {file}` on another host."
        );
    }
    let ha =
        snapshot.catalogue.is_ha_managed(*id).then(|| format!("`ha-manager remove vm:{id}` and "));
    format!(
        "Before {host} is switched on again, run {}`sed -i '/^onboot:/d' {file}` on another host, \
         or VM {id} may start with its old address and MAC.",
        ha.unwrap_or_default()
    )
}

/// Warnings of the shared things that `destroy` cannot remove.
pub fn left_behind(snapshot: &Snapshot, dead_hosts: &BTreeSet<&str>) -> Vec<String> {
    let mut warnings = Vec::new();
    for pool in snapshot.resource_pools.iter().filter(|pool| pool.is_owned_by(&snapshot.owner)) {
        if let Some(member) =
            pool.members.iter().find(|m| m.is_vm() && dead_hosts.contains(&*m.node))
        {
            let (name, host) = (&pool.name, &member.node);
            warnings.push(format!(
                "resource pool `{name}` stays, because VMs on `{host}` are in it; once they are \
                 gone, run `pveum pool delete {name}`"
            ));
        }
    }
    let from_files = snapshot.sightings.values().map(|seen| &seen.machine).filter(|machine| {
        !matches!(machine.hardware.image.source, ImageSource::Template(_))
            && dead_hosts.contains(&*machine.host)
    });
    let hosts: BTreeSet<&str> = from_files.map(|machine| &*machine.host).collect();
    warnings.extend(hosts.into_iter().map(|host| {
        format!("an image that was uploaded to a local storage of `{host}` stays there")
    }));
    warnings
}
