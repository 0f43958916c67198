//! Compares the most that a run will hold at once with the project's quotas.

use std::collections::{BTreeMap, HashMap, HashSet};

use poolwright_model::machine::Machine;
use poolwright_model::provider::Work;
use poolwright_model::{Problem, Result};
use serde_json::Value;

use super::region::Region;
use crate::api::{Api, Service, tidy, unless};
use crate::machine::wiring::floating_access;
use crate::shared::Change;
use crate::{keys, region_of, volumes};

/// Our name for each of Nova's quotas, the words for it, and its two fields.
const COMPUTE: [(&str, &str, &str, &str); 5] = [
    ("server", "servers", "maxTotalInstances", "totalInstancesUsed"),
    ("core", "cores", "maxTotalCores", "totalCoresUsed"),
    ("memory", "MiB of memory", "maxTotalRAMSize", "totalRAMUsed"),
    ("server_group", "server groups", "maxServerGroups", "totalServerGroupsUsed"),
    ("member", "members of one server group", "maxServerGroupMembers", ""),
];

const NETWORK: [(&str, &str); 7] = [
    ("network", "networks"),
    ("subnet", "subnets"),
    ("port", "ports"),
    ("router", "routers"),
    ("floatingip", "floating addresses"),
    ("security_group", "security groups"),
    ("security_group_rule", "security group rules"),
];

#[derive(Clone)]
struct Quota {
    words: String,
    limit: u64,
    used: u64,
}

/// Only those that have a limit, which an unlimited one shows as -1.
pub struct Quotas(HashMap<String, Quota>);

/// A cloud that keeps its quotas to itself enforces them when it is asked for something.
async fn read(api: &Api, service: Service, path: &str) -> Result<Value> {
    unless(&[403, 404], api.read(service, path).await).map(Option::unwrap_or_default)
}

/// The most members of a server group.
pub async fn group_size(api: &Api) -> Result<Option<u64>> {
    Ok(read(api, Service::Compute, "limits").await?["limits"]["absolute"]["maxServerGroupMembers"]
        .as_u64())
}

impl Quotas {
    pub fn group_size(&self) -> Option<u64> {
        self.0.get("member").map(|quota| quota.limit)
    }

    /// Cinder has one of each kind for all volumes, and one for each type.
    pub async fn add_volumes(&mut self, api: &Api) -> Result<()> {
        let path = format!("os-quota-sets/{}?usage=True", api.project);
        let reply = read(api, Service::Volume, &path).await?;
        for (name, one) in reply["quota_set"].as_object().into_iter().flatten() {
            let (kind, of) = name.split_once('_').unwrap_or((name, ""));
            let words = match kind {
                "volumes" => "volumes",
                "gigabytes" => "GiB of volumes",
                _ => continue,
            };
            let words = if of.is_empty() {
                words.to_owned()
            } else {
                format!("{words} of the type `{}`", tidy(of))
            };
            let used = ["in_use", "reserved"].iter().filter_map(|key| one[key].as_u64()).sum();
            self.0.extend(
                one["limit"].as_u64().map(|limit| (name.clone(), Quota { words, limit, used })),
            );
        }
        Ok(())
    }

    pub async fn read(api: &Api) -> Result<Self> {
        let of_network = format!("quotas/{}/details", api.project);
        let (compute, network): (Value, Value) = tokio::try_join!(
            read(api, Service::Compute, "limits"),
            read(api, Service::Network, &of_network),
        )?;
        let number = |value: &Value| value.as_u64().unwrap_or(0);
        let compute = COMPUTE.into_iter().filter_map(|(name, words, limit, used)| {
            let all = &compute["limits"]["absolute"];
            Some((
                name.to_owned(),
                Quota {
                    words: words.into(),
                    limit: all[limit].as_u64()?,
                    used: number(&all[used]),
                },
            ))
        });
        let network = NETWORK.into_iter().filter_map(|(name, words)| {
            let one = &network["quota"][name];
            let used = number(&one["used"]) + number(&one["reserved"]);
            Some((
                name.to_owned(),
                Quota { words: words.into(), limit: one["limit"].as_u64()?, used },
            ))
        });
        Ok(Self(compute.chain(network).collect()))
    }
}

/// Deletions earn no credit, since the new machines of a run come before the old ones go.
pub fn problems(region: &Region, work: &Work<'_>, changes: &[Change]) -> Vec<Problem> {
    let catalogue = &region.catalogue;
    let mut need = BTreeMap::<String, u64>::new();
    let mut add = |quota: &str, amount: u64| *need.entry(quota.to_owned()).or_default() += amount;
    for (quota, amount) in changes.iter().flat_map(|change| &change.uses) {
        add(quota.as_str(), *amount);
    }

    let present: HashMap<_, _> =
        region.own_servers().map(|(mark, server)| (mark.machine_name(), server)).collect();
    let instances: HashMap<_, _> =
        region.own_servers().map(|(mark, _)| (mark.machine_name(), mark.instance)).collect();
    let here = |machine: &&&Machine| region_of(machine) == region.name();
    let mut joining = BTreeMap::<String, u64>::new();
    let mut counted = HashSet::new();
    for machine in work.create.iter().chain(&work.replace).filter(here) {
        let Ok(flavor) = catalogue.flavor(&machine.hardware) else { continue };
        if !counted.insert(&machine.name) {
            continue;
        }
        // A server of the same name is either this one, half made, or one that goes first.
        let old = present.get(&machine.name).map(|server| &server.flavor);
        add("server", old.is_none().into());
        add("core", flavor.vcpus.saturating_sub(old.map_or(0, |old| old.vcpus)).into());
        add("memory", flavor.ram.saturating_sub(old.map_or(0, |old| old.ram)));
        if let Some(group) = keys::server_group(machine, region.quotas.group_size()) {
            *joining.entry(group).or_default() += u64::from(old.is_none());
        }

        let nics = (0..machine.hardware.nics.len()).map(|n| keys::nic_port(&machine.name, n));
        let is_public = machine.hardware.public_network().is_some();
        let ports = nics.chain(is_public.then(|| keys::public_port(&machine.name)));
        add("port", ports.filter(|key| region.port(key).is_none()).count() as u64);
    }
    for machine in work.create.iter().chain(&work.replace).chain(&work.update).filter(here) {
        let lacks_one = region.floating_ip(&keys::floating(&machine.name)).is_none();
        add("floatingip", (floating_access(machine).is_some() && lacks_one).into());

        let (storage, hardware) = (&region.storage, &*machine.hardware);
        let with_root = match region.servers_of(machine.instance).next() {
            Some(_) => storage.at(machine, 0).is_some(),
            None => {
                catalogue.flavor(hardware).is_ok_and(|it| volumes::boots_from_volume(hardware, it))
            }
        };
        // As with servers, those of a predecessor go first.
        let earlier =
            instances.get(&machine.name).into_iter().flat_map(|instance| storage.of(*instance));
        let sizes: HashMap<u8, u64> =
            earlier.chain(storage.of(machine.instance)).map(|(slot, it)| (slot, it.size)).collect();
        for disk in volumes::disks(hardware, with_root) {
            let (present, kind) =
                (sizes.get(&disk.slot), storage.type_of(catalogue, hardware, disk));
            let more = volumes::gibibytes(disk).saturating_sub(present.copied().unwrap_or(0));
            for ending in [String::new()]
                .into_iter()
                .chain(kind.ok().flatten().map(|name| format!("_{name}")))
            {
                add(&format!("volumes{ending}"), present.is_none().into());
                add(&format!("gigabytes{ending}"), more);
            }
        }
    }

    let quota = |name: &str| region.quotas.0.get(name).cloned();
    let totals = need.into_iter().filter_map(|(name, more)| Some((quota(&name)?, more)));
    let members = joining.into_iter().filter_map(|(key, more)| {
        let group = catalogue.own(&catalogue.server_groups, &key);
        let used = group.map_or(0, |group| group.members.len() as u64);
        Some((Quota { used, ..quota("member")? }, more))
    });
    let exceeded = totals.chain(members).filter(|(q, more)| *more > 0 && q.used + more > q.limit);
    exceeded
        .map(|(Quota { words, limit, used }, more)| {
            let (region, peak) = (region.name(), used + more);
            let message = format!(
                "region {region} would need {peak} {words} at the peak ({used} in use and {more} \
                 more), and the quota is {limit}"
            );
            Problem::new("", message).help("ask for a higher quota, or free some, or ask for less")
        })
        .collect()
}
