//! The options of a VM: their formats, the privileges that they need and when they take effect.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::{Ipv4Net, Ipv6Net};
use percent_encoding::percent_decode_str;
use poolwright_model::units::Mac;

use super::call::{Outcome, Refusal, UNDEFINED, type_check};
use super::formats::{Drive, Properties, is_dns_name, is_drive, numbered, parse_size, split_list};
use crate::site::LARGEST_MTU;

const LONGEST_DESCRIPTION: usize = 8192;
const BOOLEANS: [&str; 12] = [
    "acpi",
    "autostart",
    "ciupgrade",
    "freeze",
    "kvm",
    "localtime",
    "numa",
    "onboot",
    "protection",
    "reboot",
    "tablet",
    "template",
];
const INTEGERS: [&str; 6] = ["balloon", "cores", "cpuunits", "shares", "sockets", "vcpus"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// It needs this privilege and nothing else.
    Plain(&'static str),
    CloudInit,
    Drive,
    Unused,
    Nic,
    Serial,
    Pci,
    Tags,
    RootOnly,
}

pub(super) fn class(key: &str) -> Option<Class> {
    let indexed = |prefix, count| numbered(key, prefix).is_some_and(|index| index < count);
    Some(match key {
        "cores" | "sockets" | "cpu" | "vcpus" | "numa" | "cpulimit" | "cpuunits" => {
            Class::Plain("VM.Config.CPU")
        }
        "memory" | "balloon" | "shares" => Class::Plain("VM.Config.Memory"),
        "acpi" | "hotplug" | "kvm" | "machine" | "scsihw" | "smbios1" | "tablet" | "vga"
        | "watchdog" | "rng0" => Class::Plain("VM.Config.HWType"),
        "agent" | "autostart" | "bios" | "description" | "keyboard" | "localtime" | "name"
        | "onboot" | "ostype" | "protection" | "reboot" | "startdate" | "startup" | "template" => {
            Class::Plain("VM.Config.Options")
        }
        "tags" => Class::Tags,
        "freeze" => Class::Plain("VM.PowerMgmt"),
        "boot" | "bootdisk" => Class::Plain("VM.Config.Disk"),
        "cicustom" | "cipassword" | "citype" | "ciupgrade" | "ciuser" | "nameserver"
        | "searchdomain" | "sshkeys" => Class::CloudInit,
        "arch" | "args" | "hookscript" | "lock" | "vmgenid" => Class::RootOnly,
        _ if is_drive(key) => Class::Drive,
        _ if indexed("net", 32) => Class::Nic,
        _ if indexed("ipconfig", 32) => Class::CloudInit,
        _ if indexed("numa", 8) => Class::Plain("VM.Config.CPU"),
        _ if indexed("serial", 4) => Class::Serial,
        _ if indexed("hostpci", 16) => Class::Pci,
        _ if indexed("unused", 256) => Class::Unused,
        _ => return None,
    })
}

/// Whether the API gives the option as a number. `memory` has been a string since 8.1.
pub(super) fn is_numeric(key: &str) -> bool {
    BOOLEANS.contains(&key) || INTEGERS.contains(&key)
}

/// Whether a running VM takes this change at once. None is an option that is not set.
pub(super) fn is_live(key: &str, old: Option<&str>, new: Option<&str>) -> bool {
    let drive = |text: Option<&str>| Drive::parse(text?).ok();
    let hot_bus = key.starts_with("scsi") || key.starts_with("virtio");
    match class(key) {
        Some(Class::CloudInit | Class::Nic | Class::Unused) => true,
        Some(Class::Drive) => match (drive(old), drive(new)) {
            (Some(old), Some(new)) if old.is_cdrom() && new.is_cdrom() => true,
            (Some(old), Some(new)) if old.volume == new.volume => {
                ["aio", "cache", "discard", "iothread", "queues", "ro", "ssd"]
                    .iter()
                    .all(|option| old.options.get(*option) == new.options.get(*option))
            }
            _ => hot_bus,
        },
        // 0 takes the device out.
        _ if key == "balloon" => (old == Some("0")) == (new == Some("0")),
        _ => matches!(
            key,
            "cpulimit"
                | "cpuunits"
                | "description"
                | "name"
                | "onboot"
                | "protection"
                | "shares"
                | "startup"
                | "tablet"
                | "tags"
        ),
    }
}

/// Whether a running VM's NIC must be unplugged for this change.
pub(super) fn replugs(key: &str, old: Option<&str>, new: Option<&str>) -> bool {
    let nic = |text: Option<&str>| Properties::parse_nic(text?).ok();
    match (class(key), nic(old), nic(new)) {
        (Some(Class::Nic), Some(old), Some(new)) => {
            ["model", "macaddr", "queues", "mtu"].iter().any(|key| old.get(*key) != new.get(*key))
        }
        (Some(Class::Nic), Some(_), None) => true,
        _ => false,
    }
}

pub(super) fn check(key: &str, value: &str) -> Outcome<()> {
    let class = class(key).ok_or_else(|| Refusal::unknown_parameter(key))?;
    let checked = match key {
        _ if BOOLEANS.contains(&key) => {
            ensure(matches!(value, "0" | "1"), || type_check("boolean", value))
        }
        "cores" | "sockets" | "vcpus" => at_least(value, 1),
        _ if INTEGERS.contains(&key) => at_least(value, 0),
        "memory" => at_least(value.trim_start_matches("current="), 16),
        "name" => {
            ensure(is_dns_name(value), || format("value does not look like a valid DNS name"))
        }
        "description" => ensure(value.chars().count() <= LONGEST_DESCRIPTION, || {
            format!("value may only be {LONGEST_DESCRIPTION} characters long")
        }),
        "tags" => ensure(split_list(value).all(is_tag), || format("invalid characters in tag")),
        "nameserver" => ensure(
            split_list(value).all(|item| item.parse::<IpAddr>().is_ok() || is_dns_name(item)),
            || format("value does not look like a valid address"),
        ),
        "sshkeys" => return check_ssh_keys(value),
        "scsihw" => one_of(
            value,
            &["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"],
        ),
        "citype" => one_of(value, &["configdrive2", "nocloud", "opennebula"]),
        "bios" => one_of(value, &["seabios", "ovmf"]),
        _ if key.starts_with("ipconfig") => check_ip_config(value).map_err(|why| within(key, &why)),
        _ if class == Class::Nic => check_nic(value).map_err(|why| within(key, &why)),
        _ if class == Class::Drive => check_drive(key, value).map_err(|why| within(key, &why)),
        _ => Ok(()),
    };
    checked.map_err(|problem| Refusal::parameter(key, problem))
}

type Checked = Result<(), String>;

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(problem()) }
}

fn format(why: &str) -> String {
    format!("invalid format - {why}")
}

/// For a fault in one of a property string's values.
fn within(key: &str, why: &str) -> String {
    format(&format!("format error\n{key}.{why}"))
}

fn at_least(value: &str, minimum: u64) -> Checked {
    let number: u64 = value.parse().map_err(|_| type_check("integer", value))?;
    ensure(number >= minimum, || format!("value must have a minimum value of {minimum}"))
}

fn one_of(value: &str, known: &[&str]) -> Checked {
    ensure(known.contains(&value), || {
        format!("value '{value}' does not have a value in the enumeration '{}'", known.join(", "))
    })
}

fn switch(value: &str) -> Checked {
    one_of(value, &["0", "1", "on", "off", "yes", "no", "true", "false"])
}

fn in_range(value: &str, first: u32, last: u32) -> Checked {
    at_least(value, first.into())?;
    ensure(value.parse().is_ok_and(|number: u32| number <= last), || {
        format!("value must have a maximum value of {last}")
    })
}

fn undefined() -> Checked {
    Err(UNDEFINED.to_owned())
}

fn each(properties: &Properties, check: impl Fn(&str, &str) -> Checked) -> Checked {
    properties
        .iter()
        .try_for_each(|(key, value)| check(key, value).map_err(|e| format!("{key}: {e}")))
}

fn is_tag(tag: &str) -> bool {
    !tag.starts_with(['-', '+', '.'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_-+.".contains(c))
}

fn check_ip_config(text: &str) -> Checked {
    let settings = Properties::parse(text, "")?;
    let is_static = |key| settings.get(key).is_some_and(|address| address.contains('/'));
    each(&settings, |key, value| {
        let valid = match key {
            "ip" => value == "dhcp" || value.parse::<Ipv4Net>().is_ok(),
            "ip6" => matches!(value, "dhcp" | "auto") || value.parse::<Ipv6Net>().is_ok(),
            "gw" => value.parse::<std::net::Ipv4Addr>().is_ok() && is_static("ip"),
            "gw6" => value.parse::<std::net::Ipv6Addr>().is_ok() && is_static("ip6"),
            _ => return undefined(),
        };
        ensure(valid, || "value does not look like a valid network configuration".to_owned())
    })
}

fn check_nic(text: &str) -> Checked {
    each(&Properties::parse_nic(text)?, |key, value| match key {
        "macaddr" => ensure(value.parse().is_ok_and(|mac: Mac| mac.0[0] & 1 == 0), || {
            "value does not look like a valid unicast MAC address".to_owned()
        }),
        "tag" => in_range(value, 1, 4094),
        "mtu" => in_range(value, 1, LARGEST_MTU),
        "firewall" | "link_down" => switch(value),
        "model" | "bridge" | "queues" | "rate" | "trunks" => Ok(()),
        _ => undefined(),
    })
}

fn check_drive(slot: &str, text: &str) -> Checked {
    let drive = Drive::parse(text)?;
    let virtio = slot.starts_with("virtio");
    each(&drive.options, |key, value| match key {
        "cache" => one_of(value, &["none", "writethrough", "writeback", "unsafe", "directsync"]),
        "discard" => one_of(value, &["ignore", "on"]),
        "media" if virtio && drive.is_cdrom() => Err("virtio has no CD-ROM drives".to_owned()),
        "media" => one_of(value, &["cdrom", "disk"]),
        "size" => ensure(parse_size(value).is_some(), || "not a valid disk size".to_owned()),
        "iothread" if virtio || slot.starts_with("scsi") => switch(value),
        "ssd" if !virtio => switch(value),
        "backup" | "replicate" | "ro" | "shared" | "pre-enrolled-keys" => switch(value),
        "import-from" => ensure(drive.requested_size() == Some(0), || {
            "requires special syntax - use <storage ID>:0,import-from=<source>".to_owned()
        }),
        "aio" | "efitype" | "format" | "queues" | "serial" | "version" | "wwn" => Ok(()),
        _ if ["bps", "iops", "mbps"].iter().any(|limit| key.starts_with(limit)) => Ok(()),
        _ => undefined(),
    })
}

fn check_ssh_keys(encoded: &str) -> Outcome<()> {
    if !encoded.chars().all(|c| c.is_ascii_alphanumeric() || "-%_.!~*'()".contains(c)) {
        let problem = format(&format!("invalid urlencoded string: {encoded}"));
        return Err(Refusal::parameter("sshkeys", problem));
    }
    // A key's blob starts with the name of its type.
    let is_key = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        words.windows(2).any(|pair| {
            let blob = STANDARD.decode(pair[1]).unwrap_or_default();
            blob.get(4..).is_some_and(|rest| rest.starts_with(pair[0].as_bytes()))
        })
    };
    let keys = percent_decode_str(encoded).decode_utf8_lossy();
    if keys.lines().filter(|line| !line.trim().is_empty()).all(is_key) {
        Ok(())
    } else {
        Err(Refusal::failed("SSH public key validation error"))
    }
}
