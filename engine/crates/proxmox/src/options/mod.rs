//! The options of a pool and the grants that only Proxmox has.

mod check;

use std::sync::LazyLock;

use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Device, Hardware};
use poolwright_model::units::Size;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::check::check_pool;

pub const KEY: &str = "proxmox";
pub const VMID_GRANTS: &str = "vmids";
pub const POOL_GRANTS: &str = "resource-pools";
pub const PCI_GRANTS: &str = "pci-mappings";
pub const SNIPPET_GRANTS: &str = "snippets";
pub const HA_GRANT: &str = "ha";

/// Proxmox settings of a pool's machines. For hardware that is left out, a clone keeps what its
/// template has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ProxmoxOptions {
    /// The emulated CPU, such as `host` or `x86-64-v2-AES`.
    pub cpu_type: String,
    /// `full` copies the template's disks; `linked` shares them.
    pub clone: CloneMode,
    /// The resource pool that machines join. It is created if it is missing.
    pub resource_pool: Option<String>,
    /// VMIDs are taken from this range.
    pub vmids: Option<IdRange>,
    /// Pins VMIDs: machine N gets this one plus N - 1.
    pub first_vmid: Option<u32>,
    /// Starts the machine when its host starts.
    pub start_on_boot: bool,
    /// Tells Proxmox that the image runs the QEMU guest agent. Implied by discovered addresses.
    pub agent: bool,
    /// The storage of the cloud-init drive. By default it is the root disk's.
    pub cloud_init_storage: Option<String>,
    /// The firmware. `ovmf` is UEFI, and gets an EFI disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bios: Option<Bios>,
    /// The chipset: `q35` or `i440fx`, or a pinned version such as `pc-q35-9.2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// Enrols Microsoft's keys; for Talos, leaves room for its own. It implies `bios: ovmf`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secure_boot: Option<bool>,
    /// Gives each machine a TPM 2.0 of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm: Option<bool>,
    /// Shows the guest one NUMA node for each socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa: Option<bool>,
    /// The least memory that Proxmox may shrink a guest to. `true` shrinks none, and `false` also
    /// takes out the device that reports its use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balloon: Option<Balloon>,
    /// Sends each NIC's traffic through Proxmox's firewall.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firewall: Option<bool>,
    /// How many queues each NIC has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub nic_queues: Option<u8>,
    /// Default: the template's, or else `virtio-scsi-single`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scsi_controller: Option<ScsiController>,
    /// Such as `+aes` or `-pcid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_flags: Option<Vec<String>>,
    /// Its share of the host's processors, against the 100 of other VMs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub cpu_units: Option<u32>,
    /// The display, such as `std`, `serial0` or `none`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vga: Option<String>,
    /// GPUs and other PCI devices.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub pci: Option<Vec<PciDevice>>,
    /// A name under `secrets`: the password of the login, for the console.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console_password_secret: Option<String>,
    /// Cloud-init vendor data that is on the hosts, as `STORAGE:snippets/FILE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor_snippet: Option<String>,
    /// Gives Nodes the provider IDs and labels of the Proxmox cloud controller and CSI driver. It is
    /// the `region` in their configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id_region: Option<String>,
    /// Has Proxmox's high availability restart the machines, on another host if need be.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ha: bool,
}

/// Turns on the option that gives `device`, unless the cluster file states that option.
pub fn equip(hardware: &mut Hardware, device: Device) {
    let mut options = hardware.proxmox().clone();
    let key = match device {
        Device::GuestAgent => {
            options.agent = true;
            "agent"
        }
        Device::Uefi => {
            options.bios = Some(Bios::Ovmf);
            "bios"
        }
        Device::Tpm => {
            options.tpm = Some(true);
            "tpm"
        }
    };
    if hardware.stated.insert(format!("{KEY}.{key}")) {
        hardware.providers.set(KEY, options);
    }
}

impl Default for ProxmoxOptions {
    fn default() -> Self {
        Self {
            cpu_type: "x86-64-v2-AES".to_owned(),
            clone: CloneMode::Full,
            resource_pool: None,
            vmids: None,
            first_vmid: None,
            start_on_boot: true,
            agent: false,
            cloud_init_storage: None,
            bios: None,
            machine: None,
            secure_boot: None,
            tpm: None,
            numa: None,
            balloon: None,
            firewall: None,
            nic_queues: None,
            scsi_controller: None,
            cpu_flags: None,
            cpu_units: None,
            vga: None,
            pci: None,
            console_password_secret: None,
            vendor_snippet: None,
            provider_id_region: None,
            ha: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CloneMode {
    Full,
    Linked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Bios {
    Seabios,
    Ovmf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Balloon {
    Device(bool),
    Minimum(Size),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ScsiController {
    VirtioScsiSingle,
    VirtioScsiPci,
    Lsi,
    Lsi53c810,
    Megasas,
    Pvscsi,
}

/// A PCI device of the host's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PciDevice {
    /// Its name under Datacenter, Resource Mappings.
    pub mapping: String,
    /// Attaches it as PCI Express, which needs `machine: q35`. Default: false.
    pub pcie: Option<bool>,
    /// Makes it the primary GPU. Default: false.
    pub x_vga: Option<bool>,
    /// Shows the guest the device's ROM. Default: true.
    pub rombar: Option<bool>,
    /// The type of a mediated device, such as a vGPU. These are not counted.
    pub mdev: Option<String>,
}

/// As the cluster file and Proxmox both spell it.
pub fn spelling(value: impl Serialize) -> String {
    match serde_json::json!(value) {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    }
}

/// VMIDs, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdRange {
    pub first: u32,
    pub last: u32,
}

pub trait ProxmoxHardware {
    fn proxmox(&self) -> &ProxmoxOptions;
    fn edit_proxmox(&mut self, edit: impl FnOnce(&mut ProxmoxOptions));
}

impl ProxmoxHardware for Hardware {
    fn proxmox(&self) -> &ProxmoxOptions {
        static USUAL: LazyLock<ProxmoxOptions> = LazyLock::new(ProxmoxOptions::default);
        self.providers.get(KEY).unwrap_or_else(|| &*USUAL)
    }

    fn edit_proxmox(&mut self, edit: impl FnOnce(&mut ProxmoxOptions)) {
        let mut options = self.proxmox().clone();
        edit(&mut options);
        self.providers.set(KEY, options);
    }
}

pub trait ProxmoxGrants {
    fn vmids(&self) -> &Option<Vec<IdRange>>;
    fn resource_pools(&self) -> &Option<Vec<String>>;
    fn pci_mappings(&self) -> &Option<Vec<String>>;
    fn snippets(&self) -> &Option<Vec<String>>;
    fn ha(&self) -> Option<bool>;

    fn allows_ha(&self) -> bool {
        self.ha() != Some(false)
    }
}

impl ProxmoxGrants for Grants {
    fn vmids(&self) -> &Option<Vec<IdRange>> {
        self.providers.get(VMID_GRANTS).unwrap_or(&None)
    }

    fn resource_pools(&self) -> &Option<Vec<String>> {
        self.providers.get(POOL_GRANTS).unwrap_or(&None)
    }

    fn pci_mappings(&self) -> &Option<Vec<String>> {
        self.providers.get(PCI_GRANTS).unwrap_or(&None)
    }

    fn snippets(&self) -> &Option<Vec<String>> {
        self.providers.get(SNIPPET_GRANTS).unwrap_or(&None)
    }

    fn ha(&self) -> Option<bool> {
        self.providers.get(HA_GRANT).copied()
    }
}
