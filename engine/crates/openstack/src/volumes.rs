//! Cinder's volumes: which a machine has, and waiting for and deleting one.

use std::time::Duration;

use poolwright_model::hardware::{Disk, Hardware};
use poolwright_model::{Failure, Result};
use reqwest::Method;
use tokio::time::{Instant, sleep};

use crate::api::objects::{Flavor, Server, Volume};
use crate::api::{Api, Payload, Service, unless};
use crate::options::OpenstackKeys;

/// In a footprint's notes: volumes were asked for.
pub const NOTE: &str = "volumes";
/// Long enough to copy an image.
const BUSY: Duration = Duration::from_secs(30 * 60);

pub fn gibibytes(disk: &Disk) -> u64 {
    disk.size.0.div_ceil(1 << 30)
}

pub fn boots_from_volume(hardware: &Hardware, flavor: &Flavor) -> bool {
    hardware.openstack().boot_volume || flavor.disk == 0
}

/// Those that are volumes, the root disk first.
pub fn disks(hardware: &Hardware, with_root: bool) -> impl Iterator<Item = &Disk> {
    with_root.then_some(&hardware.root).into_iter().chain(&hardware.data_disks)
}

/// The volume, once it is `there`. None if it is gone.
pub async fn wait_for(
    api: &Api,
    id: &str,
    goal: &str,
    there: impl Fn(&Volume) -> bool,
) -> Result<Option<Volume>> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(300));
    loop {
        let Some(volume) = api.get::<Volume>(id).await? else { return Ok(None) };
        let status = crate::api::tidy(&volume.status);
        if there(&volume) {
            return Ok(Some(volume));
        } else if status.starts_with("error") {
            return Err(Failure::site(format!("volume {id} did not {goal}: it is in `{status}`"))
                .help("see `openstack volume message list`, and run again"));
        } else if began.elapsed() > BUSY {
            let minutes = BUSY.as_secs() / 60;
            return Err(Failure::timeout(format!(
                "waited {minutes} minutes for volume {id} to {goal}; it is `{status}`"
            )));
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_secs(5));
    }
}

/// Whether Cinder is doing nothing to it.
pub fn is_at_rest(volume: &Volume) -> bool {
    matches!(volume.status.as_str(), "available" | "in-use") || volume.status.starts_with("error")
}

/// Deletes one of our own, unless a server has it.
pub async fn remove(api: &Api, volume: &Volume) -> Result<()> {
    let id = &volume.id;
    for attachment in &volume.attachments {
        let server = api.get::<Server>(&attachment.server_id).await?;
        if let Some(server) = server.filter(|server| !server.is_deleted()) {
            return Err(Failure::refused(format!(
                "volume {id} is attached to server {}",
                server.id
            ))
            .help(format!(
                "detach it with `openstack server remove volume {} {id}`, and run again",
                server.id
            )));
        }
        // Nova deletes a server even if Cinder refuses to let go of its volumes.
        let path = format!("attachments/{}", attachment.attachment_id);
        unless(&[404], api.call(Method::DELETE, Service::Volume, &path, Payload::None).await)?;
    }
    let is_free = |volume: &Volume| is_at_rest(volume) && volume.status != "in-use";
    if wait_for(api, id, "become free", is_free).await?.is_some() {
        api.delete::<Volume>(id).await?;
        wait_for(api, id, "go", |_| false).await?;
    }
    Ok(())
}
