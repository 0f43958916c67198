//! What a machine says about its clock, its disks and its logs.

use std::collections::BTreeSet;

use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};

use super::connection::{Connection, failure};
use super::messages::{LogsRequest, MountsResponse};
use super::{redact, resources};

/// The namespace of containerd that Kubernetes uses.
pub const PODS: &str = "k8s.io";
const TAIL_LINES: i32 = 20;
const ALL_LINES: i32 = -1;
const LARGEST_LOG: usize = 16 << 20;
/// Talos's own images, and an ISO. They are always full.
const READ_ONLY_DEVICES: [&str; 2] = ["/dev/loop", "/dev/sr"];
/// The unit of a process's times in `/proc`.
const TICKS_PER_SECOND: i64 = 100;

/// The machine's own times, in seconds since 1970.
pub struct Clock {
    booted: i64,
    pub now: i64,
}

impl Clock {
    /// Talos's own call for the time fails when its time server does not answer, which is when a
    /// clock goes wrong.
    pub async fn read(api: &mut Connection) -> Result<Self> {
        let booted =
            number(api, "/proc/stat", |stat| stat.split_once("\nbtime ")?.1.lines().next()).await?;
        let uptime = number(api, "/proc/uptime", |uptime| uptime.split('.').next()).await?;
        Ok(Self { booted, now: booted + uptime })
    }

    pub async fn start_of(&self, api: &mut Connection, pid: u32) -> Result<i64> {
        // It is the 22nd field. The second is a name in brackets, which may hold anything.
        let path = format!("/proc/{pid}/stat");
        let ticks = number(api, &path, |stat| stat.rsplit_once(") ")?.1.split(' ').nth(19)).await?;
        Ok(self.booted + ticks / TICKS_PER_SECOND)
    }
}

async fn number(api: &mut Connection, path: &str, find: fn(&str) -> Option<&str>) -> Result<i64> {
    let text = api.read(path).await?;
    let number = find(&String::from_utf8_lossy(&text)).and_then(|word| word.parse().ok());
    // No real one comes near the limit, and sums of a few cannot overflow.
    (number.filter(|number| (0..1 << 48).contains(number)))
        .ok_or_else(|| Failure::transient(format!("the machine's {path} cannot be understood")))
}

/// The boot ID, and then each link's MAC.
pub async fn identity(api: &mut Connection) -> Result<String> {
    let mut words = String::from_utf8_lossy(&super::boot_id(api).await?).into_owned();
    for link in resources::Kind("network", "LinkStatuses.net.talos.dev").list(api).await? {
        words.extend(link.content()["hardwareAddr"].as_str().map(|mac| format!("\n{mac}")));
    }
    Ok(words)
}

/// Each device once, at the first place where it is mounted.
pub async fn disks(api: &mut Connection) -> Result<String> {
    let reply: MountsResponse = api.unary("Mounts", ()).await.map_err(failure)?;
    let mut seen = BTreeSet::new();
    let mounts = reply.messages.iter().flat_map(|mounts| &mounts.stats).filter(|mount| {
        let device = mount.filesystem.as_str();
        device.starts_with("/dev/")
            && !READ_ONLY_DEVICES.iter().any(|kind| device.starts_with(kind))
            && mount.size > 0
            && seen.insert(device)
    });
    Ok(mounts
        .map(|mount| {
            format!("{} {} {}\n", mount.size, mount.available, printable(&mount.mounted_on))
        })
        .collect())
}

pub enum Log<'a> {
    Service(&'a str),
    /// A pod's, by its ID.
    Container(&'a str),
}

impl Log<'_> {
    /// The last lines, fit to show.
    pub async fn tail(&self, api: &mut Connection) -> Result<String> {
        let log = self.read(api, TAIL_LINES).await?;
        let configuration = resources::configuration(api).await?.spec.yaml;
        Ok(printable(&redact::without_values(&log, configuration.as_bytes())).into_owned())
    }

    /// Whether it has said `words` since the last boot, as far as Talos has kept it.
    pub async fn says(&self, api: &mut Connection, words: &str) -> Result<bool> {
        Ok(self.read(api, ALL_LINES).await?.contains(words))
    }

    async fn read(&self, api: &mut Connection, tail_lines: i32) -> Result<String> {
        let (namespace, id, cri) = match *self {
            Self::Service(name) => ("system", name, false),
            Self::Container(id) => (PODS, id, true),
        };
        let request = LogsRequest { namespace: namespace.into(), id: id.into(), cri, tail_lines };
        let log = api.download("Logs", request, LARGEST_LOG).await.map_err(failure)?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }
}
