//! A region's volumes, and how they differ from a machine's disks.

use std::collections::{BTreeMap, HashMap, HashSet};

use poolwright_model::hardware::{Disk, Hardware};
use poolwright_model::machine::Machine;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::units::Size;
use poolwright_model::{Problem, Result};
use uuid::Uuid;

use crate::api::Api;
use crate::api::objects::{Server, Volume, VolumeSnapshot, VolumeType};
use crate::catalogue::Catalogue;
use crate::keys;
use crate::volumes::{self, gibibytes};

#[derive(Default)]
pub struct Storage {
    /// The cluster's own.
    pub volumes: Vec<Volume>,
    /// None: the region has no Cinder, or nothing needs it.
    pub types: Option<Vec<VolumeType>>,
    snapshots: Vec<VolumeSnapshot>,
    /// Positions in `volumes`, by instance and slot.
    places: HashMap<Uuid, BTreeMap<u8, usize>>,
}

impl Storage {
    pub async fn read(api: &Api, catalogue: &Catalogue) -> Result<Self> {
        let (mut volumes, types, snapshots) =
            tokio::try_join!(api.list::<Volume>(&[]), api.list(&[]), api.list(&[]))?;
        volumes.retain(|volume| catalogue.key_of(volume).is_some());
        // Of two for one slot, the attached one counts.
        volumes.sort_by_key(|volume| (!volume.attachments.is_empty(), volume.id.clone()));
        let mut places = HashMap::<_, BTreeMap<_, _>>::new();
        for (at, volume) in volumes.iter().enumerate() {
            if let Some((instance, slot)) = catalogue.key_of(volume).and_then(keys::owner_of_volume)
            {
                places.entry(instance).or_default().insert(slot, at);
            }
        }
        Ok(Self { volumes, types: Some(types), snapshots, places })
    }

    pub fn of(&self, instance: Uuid) -> impl Iterator<Item = (u8, &Volume)> {
        self.places
            .get(&instance)
            .into_iter()
            .flatten()
            .map(|(slot, at)| (*slot, &self.volumes[*at]))
    }

    pub fn at(&self, machine: &Machine, slot: u8) -> Option<&Volume> {
        self.of(machine.instance).find(|(its, _)| *its == slot).map(|(_, volume)| volume)
    }

    /// The image that a server booted from, by itself or through its root volume.
    pub fn image_of<'a>(&'a self, instance: Uuid, server: &'a Server) -> &'a str {
        let root = self.of(instance).find(|(slot, _)| *slot == 0);
        root.map_or(server.image_id(), |(_, volume)| volume.image_id())
    }

    /// The name of a disk's volume type, if it states one.
    pub fn type_of<'a>(
        &'a self,
        catalogue: &Catalogue,
        hardware: &Hardware,
        disk: &Disk,
    ) -> Result<Option<&'a str>, Problem> {
        let Some(types) = &self.types else {
            let path = if disk.slot == 0 { "/openstack/instance-type" } else { "/data-disks" };
            let message =
                format!("this needs a volume, and region {} has no Cinder", catalogue.region);
            return Err(
                Problem::new(path, message).help("use a flavor with a disk, and no data disks")
            );
        };
        let stated = disk.storage.as_ref().or(hardware.root.storage.as_ref());
        let find = |name: &String| {
            catalogue
                .named(("/storage", "volume type"), name, types.iter(), |it| (&it.name, &it.id))
        };
        Ok(stated.map(find).transpose()?.map(|found| found.name.as_str()))
    }

    /// Cinder refuses to delete a volume with a snapshot, and by then the server would be gone.
    pub fn undeletable(&self, catalogue: &Catalogue, leaving: &HashSet<&str>) -> Vec<Problem> {
        let machines: HashMap<&str, &str> = (self.volumes.iter())
            .filter_map(|it| {
                Some((it.id.as_str(), keys::machine_of_volume(catalogue.key_of(it)?)?))
            })
            .collect();
        let problem = |VolumeSnapshot { id, volume_id }: &VolumeSnapshot| {
            let name = machines.get(volume_id.as_str()).filter(|name| leaving.contains(*name))?;
            let message =
                format!("volume {volume_id} of {name} cannot be deleted while it has a snapshot");
            Some(Problem::new("", message).help(format!(
                "keep what you need as a backup or a volume, and run `openstack volume snapshot delete {id}`"
            )))
        };
        self.snapshots.iter().filter_map(problem).collect()
    }

    /// A problem is a disk that would have to shrink.
    pub fn differences(
        &self,
        server: &Server,
        made: &Machine,
        wanted: &Machine,
    ) -> Result<Vec<Difference>, Problem> {
        let field = |slot| if slot == 0 { "disk".to_owned() } else { format!("data-disks.{slot}") };
        let mut found = Vec::new();
        for disk in volumes::disks(&wanted.hardware, self.at(made, 0).is_some()) {
            let (field, size) = (field(disk.slot), Size::gib(gibibytes(disk)));
            let Some(volume) = self.at(made, disk.slot) else {
                found.push(Difference::new(field, "none", size, Impact::Live));
                continue;
            };
            let present = Size::gib(volume.size);
            if present > size {
                let message =
                    format!("`{field}` of {} cannot shrink from {present} to {size}", made.name);
                return Err(
                    Problem::new("", message).help("set it back, or `engine replace` the machine")
                );
            }
            if present < size {
                found.push(Difference::new(format!("{field}.size"), present, size, Impact::Live));
            }
            if !volume.is_attached_to(server) {
                found.push(Difference::new(&field, "detached", "attached", Impact::Live));
            }
            let old = volumes::disks(&made.hardware, true).find(|old| old.slot == disk.slot);
            if let Some(old) = old.filter(|old| old.storage != disk.storage) {
                let [from, to] =
                    [old, disk].map(|it| it.storage.as_deref().unwrap_or("the default"));
                found.push(Difference::new(
                    format!("{field}.storage"),
                    from,
                    to,
                    Impact::NewMachinesOnly,
                ));
            }
        }
        let is_wanted = |slot| volumes::disks(&wanted.hardware, true).any(|disk| disk.slot == slot);
        for (slot, volume) in self.of(made.instance).filter(|(slot, _)| !is_wanted(*slot)) {
            found.push(Difference::new(
                field(slot),
                Size::gib(volume.size),
                "none",
                Impact::NewMachinesOnly,
            ));
        }
        Ok(found)
    }
}
