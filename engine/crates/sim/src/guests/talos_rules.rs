//! The configurations that a Talos machine turns down.

use poolwright_model::version::Version;
use serde_json::Value;

use crate::Vm;

/// Each line has a minor version of Talos, and the kinds and keys that its schema added.
const KEYS: &str = include_str!("talos-keys.txt");

/// Why a machine that runs `version` cannot read these documents.
pub fn unknown_key(documents: &[Value], version: &str) -> Option<String> {
    let running = Version::parse(version)?.minor;
    let newer = KEYS.lines().filter_map(|line| line.split_once(' '));
    let newer = newer.filter(|(minor, _)| minor.parse().is_ok_and(|minor: u32| minor > running));
    let has =
        |key: &&str| documents.iter().any(|it| it["kind"] == *key || it.pointer(key).is_some());
    let key = newer.flat_map(|(_, keys)| keys.split(' ')).find(has)?;
    Some(format!("unknown keys found during decoding: {key}"))
}

/// Why a machine that has to install itself finds no disk to do so on.
pub fn missing_install_disk(documents: &[Value], vm: &Vm) -> Option<String> {
    if !vm.config.values().any(|value| value.contains(":iso/")) {
        return None;
    }
    let text = |pointer| documents.iter().find_map(|document| document.pointer(pointer)?.as_str());
    let disks = |buses: &[&str]| -> Vec<&String> {
        let on_bus =
            |key: &str| buses.contains(&key.trim_end_matches(|c: char| c.is_ascii_digit()));
        let disks = vm.config.iter().filter(|(key, value)| on_bus(key) && !value.contains("cdrom"));
        disks.map(|(_, value)| value).collect()
    };
    let selector =
        text("/machine/install/diskSelector/size").or(text("/provisioning/diskSelector/match"));
    let wanted = selector.or(text("/machine/install/disk"))?;
    let named = |prefix: &str, buses: &[&str]| {
        let letter = wanted.split_once(prefix)?.1.bytes().next()?;
        Some(usize::from(letter.wrapping_sub(b'a')) < disks(buses).len())
    };
    let sized = || {
        let bytes: u64 = wanted.split_once("== ")?.1.trim_end_matches('u').parse().ok()?;
        let size = |disk: &String| {
            disk.split(',').find_map(|it| it.strip_prefix("size=")).map(str::to_owned)
        };
        let spellings = [format!("{}G", bytes >> 30), format!("{}M", bytes >> 20)];
        Some(
            disks(&["scsi", "sata", "virtio"])
                .into_iter()
                .filter_map(size)
                .any(|it| spellings.contains(&it)),
        )
    };
    let found = named("/dev/sd", &["scsi", "sata"])
        .or_else(|| named("/dev/vd", &["virtio"]))
        .or_else(|| named("/dev/nvme", &[]))
        .or_else(sized)?;
    (!found).then(|| format!("specified install disk does not exist: {wanted:?}"))
}
