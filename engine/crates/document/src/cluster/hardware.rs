//! A pool's hardware: disks and image.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::hardware::{Artefact, Bus, Disk, Hardware, Image, ImageSource, Location};
use poolwright_model::packing::Packing;
use poolwright_model::units::Size;

use super::Shared;
use super::pools::Extent;
use super::written::{self, ImageFormat, RootDisk, Template};
use crate::checker::Checker;
use crate::pointer;

const SMALLEST: Size = Size::mib(16);
const LARGEST: Size = Size::gib(1 << 20);
/// Roughly what one more copy of a pool's hardware takes, beside its lists.
const COPY_BYTES: usize = 1024;

impl Checker<'_> {
    pub(super) fn hardware(
        &mut self,
        pool: &Extent,
        keys: written::Defaults,
        identity: written::Identity,
        shared: &Shared,
    ) -> Option<Hardware> {
        let at = |key: &str| format!("{}/{key}", pool.path);
        let memory = keys.memory.unwrap_or(Size::gib(4));
        self.size(&at("memory"), memory);

        if keys.storage.is_none() && self.context.grants.storages.is_some() {
            self.refuse(at("storage"), "the site grants only some storages, so name one");
        }
        self.storage(&at("storage"), keys.storage.as_deref());
        let root = match keys.disk {
            Some(RootDisk::Disk(disk)) => disk,
            Some(RootDisk::Size(size)) => written::Disk { size: Some(size), ..Default::default() },
            None => written::Disk::default(),
        };
        let root = self.disk(&at("disk"), 0, keys.storage, root);
        let data_disks = self.data_disks(&at("data-disks"), keys.data_disks);

        let first = written::Nic { network: keys.network, addressing: keys.addressing, identity };
        let nics = self.nics(pool, first, keys.nics, shared);
        let tags = self.each(&at("tags"), keys.tags, |checker, at, tag| {
            checker.identifier(at, &tag);
            Some(tag)
        });
        let providers = self.pool_options(pool, &keys.providers, shared);
        let image = self.image(&at("image"), keys.image, shared.os)?;
        let (cores, sockets) = (keys.cores.unwrap_or(2), keys.sockets.unwrap_or(1));
        let (nics, stated) = (nics?, pool.stated.clone());
        Some(Hardware {
            cores,
            sockets,
            memory,
            image,
            root,
            data_disks,
            nics,
            tags,
            stated,
            providers,
        })
    }

    /// The hardware on each host whose overrides change it.
    pub(super) fn per_host(
        &mut self,
        pool: &Extent,
        usual: &Hardware,
        shared: &Shared,
    ) -> Option<BTreeMap<String, Hardware>> {
        let copy = COPY_BYTES + serde_json::to_string(usual).map_or(0, |text| text.len());
        let mut per_host = BTreeMap::new();
        for (name, host) in shared.hosts {
            let storage = host.storage.as_ref().filter(|_| !pool.own_storage);
            if storage.is_none() && host.bridge.is_none() {
                continue;
            }
            let at = pointer::join("/hosts", name);
            self.expand(&at, copy)?;
            let mut hardware = usual.clone();
            if let Some(storage) = storage {
                self.storage(&format!("{at}/storage"), Some(storage));
                hardware.root.storage = Some(storage.clone());
            }
            if let Some((bridge, nic)) = host.bridge.as_ref().zip(hardware.nics.first_mut()) {
                self.bridge(&format!("{at}/bridge"), bridge);
                nic.network.bridge = Some(bridge.clone());
            }
            per_host.insert(name.clone(), hardware);
        }
        Some(per_host)
    }

    fn size(&mut self, at: &str, size: Size) {
        if size.0 == 0 {
            self.advise(at, "a size cannot be zero", "leave the key out to inherit a size");
        } else if !(SMALLEST..=LARGEST).contains(&size) {
            self.refuse(at, format!("{size} is not between {SMALLEST} and {LARGEST}"));
        } else if !size.0.is_multiple_of(Size::mib(1).0) {
            let help = format!("write `{}`", Size::mib(size.0.div_ceil(Size::mib(1).0)));
            self.advise(at, "a size must be a whole number of MiB", help);
        }
    }

    fn storage(&mut self, at: &str, storage: Option<&str>) {
        if let Some(storage) = storage {
            self.identifier(at, storage);
            self.grant(at, "storage", &self.context.grants.storages, storage);
        }
    }

    fn disk(&mut self, at: &str, slot: u8, storage: Option<String>, keys: written::Disk) -> Disk {
        let disk = Disk {
            bus: keys.bus.unwrap_or_default(),
            slot,
            size: keys.size.unwrap_or(Size::gib(20)),
            storage,
            cache: keys.cache,
            backup: keys.backup.unwrap_or(true),
            iothread: keys.iothread.unwrap_or(false),
            discard: keys.discard.unwrap_or(true),
            ssd: keys.ssd.unwrap_or(false),
        };
        self.size(&format!("{at}/size"), disk.size);
        if disk.iothread && disk.bus == Bus::Sata {
            self.refuse(format!("{at}/iothread"), "a `sata` disk cannot have an I/O thread");
        }
        if disk.ssd && disk.bus == Bus::Virtio {
            self.refuse(format!("{at}/ssd"), "a `virtio` disk cannot be shown as an SSD");
        }
        disk
    }

    /// In the order of their slots, so that reordering the list changes nothing.
    fn data_disks(&mut self, at: &str, written: Option<Vec<written::DataDisk>>) -> Vec<Disk> {
        let mut taken = BTreeSet::new();
        let mut disks = self.each(at, written, |checker, at, data| {
            if data.disk.size.is_none() {
                checker.refuse(format!("{at}/size"), "`size` is missing");
            }
            checker.storage(&format!("{at}/storage"), data.storage.as_deref());
            let disk = checker.disk(at, data.slot, data.storage, data.disk);
            let (bus, slot, last) = (disk.bus.name(), disk.slot, disk.bus.slots() - 1);
            if slot > last {
                checker
                    .refuse(format!("{at}/slot"), format!("`{bus}` has slots only up to {last}"));
            } else if !taken.insert((bus, slot)) {
                checker.refuse(format!("{at}/slot"), format!("two disks are in {bus} slot {slot}"));
            }
            Some(disk)
        });
        disks.sort_by_key(|disk| (disk.bus.name(), disk.slot));
        disks
    }

    fn image(&mut self, at: &str, image: Option<written::Image>, os: &str) -> Option<Image> {
        let Some(image) = image else {
            let help = "give the pool or `defaults` one, such as `image: { template: NAME }`";
            self.advise(at, "`image` is missing", help);
            return None;
        };
        let grants = self.context.grants;
        let has_list = image.checksums.is_some();
        let source = match (image.template, image.url, image.path) {
            (Some(template), None, None) => {
                let name = match template {
                    Template::Name(name) => name,
                    Template::Vmid(vmid) => vmid.to_string(),
                };
                if image.sha256.is_some() || has_list || image.format.is_some() {
                    self.refuse(
                        at,
                        "`sha256`, `checksums` and `format` go with `url` or `path`, not `template`",
                    );
                }
                self.grant(&format!("{at}/template"), "image", &grants.images, &name);
                ImageSource::Template(name)
            }
            (None, url, path) if url.is_some() != path.is_some() => {
                let artefact = match (image.sha256, has_list) {
                    (sha256, false) => self.artefact(at, url, path, sha256)?,
                    (None, true) => Artefact {
                        location: self.location(at, url, path)?,
                        checksum: String::new(),
                    },
                    (Some(_), true) => {
                        self.refuse(at, "give `sha256` or `checksums`, not both");
                        return None;
                    }
                };
                let name = artefact.location.to_string();
                // Otherwise any URL would be a way round a list of images.
                if matches!(artefact.location, Location::Url(_)) && grants.urls.is_none() {
                    self.grant(&format!("{at}/url"), "image", &grants.images, &name);
                }
                let file = artefact.location.file_name().to_lowercase();
                match image.format {
                    Some(ImageFormat::Iso) => ImageSource::Iso(artefact),
                    None if Packing::inner_name(&file).ends_with(".iso") => {
                        ImageSource::Iso(artefact)
                    }
                    _ => ImageSource::Disk(artefact),
                }
            }
            _ => {
                self.refuse(at, "give exactly one of `template`, `url` and `path`");
                return None;
            }
        };
        self.storage(&format!("{at}/storage"), image.storage.as_deref());
        let os = image.os.unwrap_or_else(|| os.to_owned());
        self.name(&format!("{at}/os"), &os);
        let checksums = image.checksums.and_then(|list| {
            let at = format!("{at}/checksums");
            match list.contains("://") {
                true => self.url(&at, list).map(Location::Url),
                false => self.local(&at, &list).map(Location::Path),
            }
        });
        Some(Image {
            source,
            checksums,
            os,
            arch: image.arch.unwrap_or_else(|| "amd64".to_owned()),
            storage: image.storage,
            properties: image.properties.unwrap_or_default(),
        })
    }
}
