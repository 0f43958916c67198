//! What the Proxmox cloud controller and CSI driver expect of a Node.

use poolwright_model::Labels;
use poolwright_model::hardware::Hardware;
use poolwright_model::state::MachineRecord;

use crate::options::ProxmoxHardware;

const REGION_LABELS: [&str; 2] =
    ["topology.kubernetes.io/region", "topology.proxmox.sinextra.dev/region"];
/// The driver prefers the last, so a site may use the first for its racks.
const HOST_LABELS: [&str; 3] = [
    "topology.kubernetes.io/zone",
    "topology.proxmox.sinextra.dev/zone",
    "topology.proxmox.sinextra.dev/node",
];

pub fn provider_id(record: &MachineRecord) -> Option<String> {
    let region = record.machine.hardware.proxmox().provider_id_region.as_ref()?;
    Some(format!("proxmox://{region}/{}", record.footprint.id.as_ref()?))
}

pub fn labels(hardware: &Hardware, host: &str) -> Labels {
    let Some(region) = hardware.proxmox().provider_id_region.as_deref() else {
        return Labels::new();
    };
    let labels = REGION_LABELS.map(|key| (key, region)).into_iter();
    let labels = labels.chain(HOST_LABELS.map(|key| (key, host)));
    labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
