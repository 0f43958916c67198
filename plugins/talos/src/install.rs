//! What a machine boots, what it installs or upgrades to, and on which disk.

use poolwright_sdk::flavour::declare::Device;
use poolwright_sdk::flavour::*;

use crate::facts::{Context, Disk, MachineFacts};
use crate::release::version_in;
use crate::settings::{Encryption, Platform, PoolSettings, is_schematic};

/// Image Factory's ID for Talos with nothing added.
pub const PLAIN_SCHEMATIC: &str =
    "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

/// The schematic in an address of Image Factory's.
fn schematic_in(image: &str) -> Option<&str> {
    image.split_once("/image/")?.1.split('/').next().filter(|id| is_schematic(id))
}

impl Context<'_> {
    fn stated_schematic<'a>(&'a self, pool: &'a PoolSettings) -> Option<&'a str> {
        pool.schematic.as_deref().or(self.settings.schematic.as_deref())
    }

    fn schematic_of_image(&self, name: &str) -> Option<&str> {
        schematic_in(&self.pools.get(name)?.image)
    }

    /// That of the file, of the pool's image, or of the `image` that the machine was made from.
    fn schematic<'a>(
        &'a self,
        machine: &Machine,
        image: &'a str,
        pool: &'a PoolSettings,
    ) -> &'a str {
        // The first release installed plain Talos from any ISO.
        let was_ignored =
            machine.boot_source == BootSource::Iso && self.has_first_installer(&machine.pool, pool);
        let shown = self.schematic_of_image(&machine.pool).or(schematic_in(image));
        self.stated_schematic(pool).or(shown.filter(|_| !was_ignored)).unwrap_or(PLAIN_SCHEMATIC)
    }

    /// Whether the pool is older than the `installer` unit, and is to install what it did then.
    pub fn has_first_installer(&self, name: &str, pool: &PoolSettings) -> bool {
        let stated = self.settings.installer.as_deref().or(self.stated_schematic(pool));
        self.birth.installers.get(name).is_some_and(|first| first == stated.unwrap_or_default())
    }

    /// A schematic's ID does not show its extensions. With the guest agent among them and no
    /// channel for it, Talos never finishes booting.
    pub fn devices(&self, name: &str, pool: &PoolSettings) -> Vec<Device> {
        let schematic = self.stated_schematic(pool).or(self.schematic_of_image(name));
        let is_extended = schematic.is_some_and(|id| id != PLAIN_SCHEMATIC);
        let devices = [
            (Device::GuestAgent, is_extended && !self.has_first_installer(name, pool)),
            (Device::Uefi, self.settings.secure_boot),
            (Device::Tpm, self.settings.encryption() == Some(Encryption::Tpm)),
        ];
        devices.into_iter().filter_map(|(device, needed)| needed.then_some(device)).collect()
    }

    pub fn installer(&self, machine: &Machine, image: &str, pool: &PoolSettings) -> Answer<String> {
        let Self { settings, cluster, release, .. } = self;
        if let Some(installer) = &settings.installer {
            return Ok(format!("{installer}:{}", release.talos));
        }
        let schematic = self.schematic(machine, image, pool);
        let discovered = machine.nics.first().is_some_and(|nic| nic.address.is_none());
        if discovered && cluster.provider == "proxmox" && schematic == PLAIN_SCHEMATIC {
            let message = "only a guest agent can report these addresses, and plain Talos has none";
            let help = "give the pool `addresses`, or boot an image with the \
                        siderolabs/qemu-guest-agent extension and set `schematic` to its ID";
            return Err(vec![Problem::new(format!("/pools/{}", machine.pool), message).help(help)]);
        }
        // An installer carries its platform, which decides where a machine looks for its network.
        let dhcp = machine.nics.first().is_some_and(|nic| nic.dhcp);
        let platform = match (settings.platform, cluster.provider.as_str(), machine.boot_source) {
            (Some(Platform::Openstack), ..) | (None, "openstack", _) => "openstack",
            (Some(Platform::Metal), ..) => "metal",
            (None, _, BootSource::Iso) if dhcp => "metal",
            _ => "nocloud",
        };
        let kind = if settings.secure_boot { "installer-secureboot" } else { "installer" };
        Ok(match (platform, kind, schematic) {
            // From 1.14 on, only Image Factory has it.
            ("metal", "installer", PLAIN_SCHEMATIC) if release.minor < 14 => {
                format!("ghcr.io/siderolabs/installer:{}", release.talos)
            }
            _ => format!("factory.talos.dev/{platform}-{kind}/{schematic}:{}", release.talos),
        })
    }

    /// Why a machine that boots its image could not become what the file describes. `needs` is the
    /// oldest minor version that knows all documents of its configuration.
    pub fn obstacle(
        &self,
        machine: &Machine,
        facts: &MachineFacts,
        pool: &PoolSettings,
        needs: u32,
    ) -> Option<Problem> {
        let at = |key: &str| format!("/pools/{}/{key}", machine.pool);
        if let (Some(size), [_, data @ ..]) = (size_of_install_disk(machine, facts), &*facts.disks)
            && data.iter().any(|disk| disk.size == size)
        {
            let message =
                "Talos could not tell the disk to install on from a data disk of its size";
            let help = "give them different sizes, or set `disk.bus: virtio`";
            return Some(Problem::new(at("data-disks"), message).help(help));
        }
        let (wanted, schematic) = (self.release.talos, self.schematic(machine, &facts.image, pool));
        let refuse = |message: String| {
            let help =
                format!("set `image` to one of Talos {wanted}; existing machines keep theirs");
            Some(Problem::new(at("image"), message).help(help))
        };
        let from_factory = schematic_in(&facts.image);
        if self.settings.secure_boot
            && from_factory.is_some()
            && !facts.image.contains("secureboot")
        {
            let help = "take Image Factory's with `secureboot` in its name";
            return Some(Problem::new(at("image"), "this is no Secure Boot image").help(help));
        }
        let (version, minor) = version_in(&facts.image)?;
        if minor > self.release.minor {
            return refuse(format!(
                "the image holds Talos {version}, which is newer than {wanted}"
            ));
        }
        // From a disk image, a control plane joins etcd before it is upgraded.
        let joins_as_it_is =
            machine.role == CONTROL_PLANE && machine.boot_source != BootSource::Iso;
        let member = if joins_as_it_is { self.release.oldest_member() } else { 0 };
        if minor < needs.max(member).max(self.release.oldest_image()) {
            return refuse(format!(
                "a new machine would boot Talos {version}, which is too old for this cluster"
            ));
        }
        let differs = Some(version) != wanted[1..].split('-').next()
            || from_factory.is_some_and(|id| id != schematic);
        let pools = self.cluster.pools.iter().filter(|pool| pool.role == CONTROL_PLANE);
        let is_pair = pools.map(|pool| pool.size).sum::<u32>() == 2;
        if differs && is_pair && joins_as_it_is {
            return refuse(
                "the image has another version or schematic, and neither of two control planes can \
                 be upgraded"
                    .to_owned(),
            );
        }
        None
    }
}

/// The root disk's size, if its name will not do. Linux names SCSI and SATA disks in the order in
/// which they answer, and VirtIO disks by their slots.
pub fn size_of_install_disk(machine: &Machine, facts: &MachineFacts) -> Option<u64> {
    let may_be_sda = |disk: &Disk| disk.bus != "virtio";
    let (root, data) = facts.disks.split_first()?;
    (machine.boot_source == BootSource::Iso && may_be_sda(root) && data.iter().any(may_be_sda))
        .then_some(root.size)
}
