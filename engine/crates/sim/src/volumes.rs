//! Disks and files on storages.

use serde::{Deserialize, Serialize};

use crate::pve::{Outcome, Refusal};
use crate::site::{MIB, Storage};
use crate::world::World;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// `STORAGE:NAME`.
    pub id: String,
    /// None on a shared storage.
    pub host: Option<String>,
    /// `images`, `iso`, `import` or `snippets`.
    pub content: String,
    pub size: u64,
    /// The size of the disk in an uploaded qcow2 file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub virtual_size: Option<u64>,
    /// The VMID in its name.
    pub owner: Option<u32>,
    /// The template that it is a linked clone of.
    pub base: Option<u32>,
}

impl Volume {
    pub fn storage(&self) -> &str {
        storage_of(&self.id)
    }

    pub(crate) fn format(&self) -> &str {
        match self.id.rsplit_once('.') {
            _ if self.content == "iso" => "iso",
            _ if self.content == "snippets" => "snippet",
            Some((_, format @ ("qcow2" | "vmdk" | "ova"))) => format,
            _ => "raw",
        }
    }

    pub(crate) fn disk_size(&self) -> u64 {
        self.virtual_size.unwrap_or(self.size)
    }

    fn key(&self) -> (u32, String, String) {
        (self.owner.unwrap_or(0), self.host.clone().unwrap_or_default(), self.id.clone())
    }
}

pub(crate) fn storage_of(volume: &str) -> &str {
    volume.split_once(':').map_or(volume, |(storage, _)| storage)
}

pub(crate) fn owner_of(volume: &str) -> Option<u32> {
    if [":iso/", ":import/", ":snippets/"].iter().any(|folder| volume.contains(folder)) {
        return None;
    }
    let name = volume.rsplit([':', '/']).next()?;
    name.strip_prefix("vm-").or(name.strip_prefix("base-"))?.split('-').next()?.parse().ok()
}

impl World {
    /// The storage, if `host` has it.
    pub fn storage(&self, host: &str, name: &str) -> Outcome<&Storage> {
        let missing = || Refusal::failed(format!("storage '{name}' does not exist"));
        let storage = self.storages.get(name).ok_or_else(missing)?;
        if self.hosts.get(host).is_some_and(|host| host.storages.contains_key(name)) {
            Ok(storage)
        } else {
            Err(Refusal::failed(format!("storage '{name}' is not available on node '{host}'")))
        }
    }

    pub fn disk_storage(&self, host: &str, name: &str) -> Outcome<&Storage> {
        let storage = self.storage(host, name)?;
        if !storage.content.contains("images") {
            return Err(Refusal::failed(format!("storage '{name}' does not support vm images")));
        }
        Ok(storage)
    }

    /// The host that a volume made on `host` is confined to.
    pub fn home(&self, host: &str, storage: &str) -> Option<String> {
        (!self.storages.get(storage).is_some_and(|storage| storage.shared)).then(|| host.to_owned())
    }

    pub fn volume(&self, host: &str, id: &str) -> Outcome<&Volume> {
        self.storage(host, storage_of(id))?;
        let home = self.home(host, storage_of(id)).unwrap_or_default();
        self.volumes
            .get(&(owner_of(id).unwrap_or(0), home, id.to_owned()))
            .ok_or_else(|| Refusal::failed(format!("volume '{id}' does not exist")))
    }

    /// The volumes of `owner` (0 for files) that `host` can see.
    pub fn volumes_of(&self, owner: u32, host: &str) -> impl Iterator<Item = &Volume> {
        let first = |owner| (owner, String::new(), String::new());
        let owned = self.volumes.range(first(owner)..first(owner + 1)).map(|(_, volume)| volume);
        owned.filter(move |volume| volume.host.as_deref().is_none_or(|home| home == host))
    }

    /// Total and used bytes.
    pub fn space(&self, host: &str, storage: &str) -> (u64, u64) {
        let Some(capacity) = self.hosts.get(host).and_then(|host| host.storages.get(storage))
        else {
            return (0, 0);
        };
        let key = (storage.to_owned(), self.home(host, storage).unwrap_or_default());
        let size = self.usage.get(&key).copied().unwrap_or(0);
        // On a thin storage, a tenth of each disk has been written.
        let is_thin =
            self.storages.get(storage).is_some_and(|s| matches!(&*s.kind, "lvmthin" | "rbd"));
        let used = capacity.taken.saturating_add(if is_thin { size / 10 } else { size });
        (capacity.total, used.min(capacity.total))
    }

    pub fn put_volume(&mut self, volume: Volume) {
        self.drop_volume(&volume);
        let used = self.used_beside(&volume);
        *used = used.saturating_add(volume.size);
        self.volumes.insert(volume.key(), volume);
    }

    pub fn drop_volume(&mut self, volume: &Volume) {
        if let Some(old) = self.volumes.remove(&volume.key()) {
            let used = self.used_beside(&old);
            *used = used.saturating_sub(old.size);
        }
    }

    fn used_beside(&mut self, volume: &Volume) -> &mut u64 {
        let key = (volume.storage().to_owned(), volume.host.clone().unwrap_or_default());
        self.usage.get_or_default(key)
    }

    pub fn free_volume(&mut self, host: &str, id: &str) {
        if let Ok(volume) = self.volume(host, id).cloned() {
            self.drop_volume(&volume);
        }
    }

    /// Makes a disk with this name, and returns its ID. Only a file has a `format` other than raw.
    pub fn allocate(
        &mut self,
        host: &str,
        storage: &str,
        vmid: u32,
        name: &str,
        format: &str,
        size: u64,
    ) -> Outcome<String> {
        let kind = self.disk_storage(host, storage)?;
        let id = if kind.holds_files() {
            format!("{storage}:{vmid}/{name}.{format}")
        } else {
            format!("{storage}:{name}")
        };
        let (total, used) = self.space(host, storage);
        // The other kinds are thin, and can be overcommitted.
        if kind.kind == "lvm" && size > total - used {
            return Err(Refusal::failed(format!("not enough free space on storage '{storage}'")));
        }
        if self.volume(host, &id).is_ok() {
            return Err(Refusal::failed(format!("disk image '{id}' already exists")));
        }
        let (host, content) = (self.home(host, storage), "images".to_owned());
        self.put_volume(Volume {
            id: id.clone(),
            host,
            content,
            size,
            virtual_size: None,
            owner: Some(vmid),
            base: None,
        });
        Ok(id)
    }

    /// The lowest `vm-ID-disk-N` that is free on the storage.
    pub fn free_disk_name(&self, host: &str, storage: &str, vmid: u32) -> String {
        let taken: Vec<&str> = self
            .volumes_of(vmid, host)
            .filter(|volume| volume.storage() == storage)
            .filter_map(|volume| volume.id.rsplit_once("-disk-")?.1.split('.').next())
            .collect();
        let number = (0..taken.len()).find(|n| !taken.contains(&n.to_string().as_str()));
        format!("vm-{vmid}-disk-{}", number.unwrap_or(taken.len()))
    }

    pub fn allocate_disk(
        &mut self,
        host: &str,
        storage: &str,
        vmid: u32,
        format: &str,
        size: u64,
    ) -> Outcome<String> {
        let name = self.free_disk_name(host, storage, vmid);
        self.allocate(host, storage, vmid, &name, format, size)
    }

    pub fn allocate_cloud_init(
        &mut self,
        host: &str,
        storage: &str,
        vmid: u32,
        format: &str,
    ) -> Outcome<String> {
        self.allocate(host, storage, vmid, &format!("vm-{vmid}-cloudinit"), format, 4 * MIB)
    }
}
