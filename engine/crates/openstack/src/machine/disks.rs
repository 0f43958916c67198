//! A machine's volumes.

use std::collections::BTreeMap;

use futures::future::join_all;
use poolwright_model::hardware::Disk;
use poolwright_model::{Failure, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::Work;
use crate::api::objects::{Server, Volume};
use crate::api::{Payload, Service};
use crate::mark::Owned;
use crate::volumes::{self, NOTE, gibibytes, is_at_rest, wait_for};
use crate::{keys, mark};

/// A property by which one listing finds all of a machine's.
const INSTANCE: &str = "poolwright-instance";

impl Work<'_> {
    /// With their slots. Only a repeated call can have made two for one slot.
    async fn volumes(&self) -> Result<Vec<(u8, Volume)>> {
        // An older copy of the state may lack the note.
        let is_noted = self.job.log.footprint().notes.contains_key(NOTE);
        if !is_noted && self.job.machine.hardware.data_disks.is_empty() {
            return Ok(Vec::new());
        }
        let instance = self.job.machine.instance;
        let filter = json!({ INSTANCE: instance }).to_string();
        let all: Vec<Volume> = self.api.list(&[("metadata", &filter)]).await?;
        let own = all.into_iter().filter_map(|volume| {
            let (its, slot) =
                keys::owner_of_volume(volume.key(self.job.owner, &self.api.project)?)?;
            (its == instance).then_some((slot, volume))
        });
        Ok(own.collect())
    }

    /// By slot. One that is attached counts before one that is not.
    async fn volumes_by_slot(&self) -> Result<BTreeMap<u8, Volume>> {
        let mut all = self.volumes().await?;
        all.sort_by_key(|(_, volume)| (!volume.attachments.is_empty(), volume.id.clone()));
        Ok(all.into_iter().collect())
    }

    /// Makes the volumes of a machine that has no server yet, and says how Nova is to attach them.
    /// With an `image`, the root disk is one of them.
    pub(super) async fn make_volumes(&self, image: Option<&str>) -> Result<Vec<Value>> {
        let mut found = self.volumes_by_slot().await?;
        let disks = Vec::from_iter(volumes::disks(&self.job.machine.hardware, image.is_some()));
        if !disks.is_empty() {
            self.job.log.progress("making its volumes");
            self.note(NOTE).await?;
        }
        let mut making = Vec::new();
        for disk in disks {
            let found = found.remove(&disk.slot);
            making.push(async move {
                let volume = self.provide(disk, image.filter(|_| disk.slot == 0), found).await?;
                Ok(json!({
                    "uuid": volume.id,
                    "source_type": "volume",
                    "destination_type": "volume",
                    "boot_index": if disk.slot == 0 { 0 } else { -1 },
                    "delete_on_termination": false,
                }))
            });
        }
        join_all(making).await.into_iter().collect()
    }

    /// The volume that was `found`, unless it was never finished, or else a new one.
    async fn provide(
        &self,
        disk: &Disk,
        image: Option<&str>,
        found: Option<Volume>,
    ) -> Result<Volume> {
        let (api, machine) = (&self.api, self.job.machine);
        let is_new = self.job.log.footprint().id.is_none();
        let id = match found {
            Some(volume) if !(is_new && volume.status == "error") => volume.id,
            failed => {
                if let Some(volume) = failed {
                    volumes::remove(api, &volume).await?;
                }
                let mark = mark::write(self.job.owner, &keys::volume(machine, disk.slot));
                let fields = json!({
                    "name": format!("{}-disk-{}", machine.name, disk.slot),
                    "size": gibibytes(disk),
                    "volume_type": disk.storage.as_ref().or(machine.hardware.root.storage.as_ref()),
                    "imageRef": image,
                    "availability_zone": self.volume_zone().await?,
                    "metadata": { mark::TAG: mark, INSTANCE: machine.instance },
                });
                api.create::<Volume>(fields).await?.id
            }
        };
        let is_usable = |volume: &Volume| is_at_rest(volume) && !volume.status.starts_with("error");
        let volume = wait_for(api, &id, "become usable", is_usable).await?;
        volume.ok_or_else(|| Failure::transient(format!("volume {id} was deleted")))
    }

    /// The machine's own zone, if Cinder has one of that name.
    async fn volume_zone(&self) -> Result<Option<&String>> {
        let zones = self.api.read(Service::Volume, "os-availability-zone").await?;
        let mut zones = zones["availabilityZoneInfo"].as_array().into_iter().flatten();
        Ok(self.job.machine.zone.as_ref().filter(|own| zones.any(|zone| zone["zoneName"] == **own)))
    }

    /// Adds, attaches and grows the volumes of a server that exists.
    pub(super) async fn update_volumes(&self, server: &Server) -> Result<()> {
        let (api, mut found) = (&self.api, self.volumes_by_slot().await?);
        for disk in volumes::disks(&self.job.machine.hardware, found.contains_key(&0)) {
            self.note(NOTE).await?;
            let is_right = |it: &Volume| it.size >= gibibytes(disk) && it.is_attached_to(server);
            if found.get(&disk.slot).is_some_and(is_right) {
                continue;
            }
            let volume = self.provide(disk, None, found.remove(&disk.slot)).await?;
            let (id, size) = (&volume.id, gibibytes(disk));
            if volume.size < size {
                let (path, body) =
                    (format!("volumes/{id}/action"), json!({ "os-extend": { "new_size": size } }));
                api.call(Method::POST, Service::Volume, &path, Payload::Json(&body)).await?;
                let grown = wait_for(api, id, "grow", |volume| {
                    is_at_rest(volume) && !volume.status.starts_with("error")
                })
                .await?;
                if grown.is_none_or(|volume| volume.size < size) {
                    return Err(Failure::site(format!("Cinder did not grow volume {id}")));
                }
            }
            if !volume.is_attached_to(server) {
                let attachment = json!({ "volumeAttachment": { "volumeId": id } });
                self.post(&server.id, "os-volume_attachments", attachment).await?;
                let attached = wait_for(api, id, "be attached", is_at_rest).await?;
                if !attached.is_some_and(|volume| volume.is_attached_to(server)) {
                    return Err(Failure::site(format!("Nova did not attach volume {id}"))
                        .help(format!("see `openstack server event list {}`", server.id)));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn delete_volumes(&self) -> Result<()> {
        let found = self.volumes().await?;
        let mut removals = Vec::new();
        for (_, volume) in &found {
            removals.push(volumes::remove(&self.api, volume));
        }
        join_all(removals).await.into_iter().collect()
    }
}
