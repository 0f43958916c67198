//! The datacenter's rules for tags, and its CPU types.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::cluster::is_visible;
use super::formats::{Properties, split_list};
use crate::Pve;
use crate::world::World;

const CPU_TYPES: &str = "host max kvm32 kvm64 qemu32 qemu64 x86-64-v2 x86-64-v2-AES x86-64-v3 \
    x86-64-v4 486 pentium pentium2 pentium3 coreduo core2duo Conroe Penryn Nehalem Nehalem-IBRS \
    Westmere Westmere-IBRS SandyBridge SandyBridge-IBRS IvyBridge IvyBridge-IBRS Haswell \
    Haswell-IBRS Haswell-noTSX Haswell-noTSX-IBRS Broadwell Broadwell-IBRS Broadwell-noTSX \
    Broadwell-noTSX-IBRS Skylake-Client Skylake-Client-IBRS Skylake-Client-noTSX-IBRS \
    Skylake-Client-v4 Skylake-Server Skylake-Server-IBRS Skylake-Server-noTSX-IBRS \
    Skylake-Server-v4 Skylake-Server-v5 Cascadelake-Server Cascadelake-Server-v2 \
    Cascadelake-Server-noTSX Cascadelake-Server-v4 Cascadelake-Server-v5 Cooperlake Cooperlake-v2 \
    KnightsMill Icelake-Client Icelake-Client-noTSX Icelake-Server Icelake-Server-noTSX \
    Icelake-Server-v3 Icelake-Server-v4 Icelake-Server-v5 Icelake-Server-v6 Icelake-Server-v7 \
    SapphireRapids SapphireRapids-v2 SapphireRapids-v3 SapphireRapids-v4 GraniteRapids \
    GraniteRapids-v2 GraniteRapids-v3 SierraForest SierraForest-v2 SierraForest-v3 \
    ClearwaterForest athlon phenom Opteron_G1 Opteron_G2 Opteron_G3 Opteron_G4 Opteron_G5 EPYC \
    EPYC-IBPB EPYC-v3 EPYC-v4 EPYC-v5 EPYC-Rome EPYC-Rome-v2 EPYC-Rome-v3 EPYC-Rome-v4 \
    EPYC-Rome-v5 EPYC-Milan EPYC-Milan-v2 EPYC-Milan-v3 EPYC-Genoa EPYC-Genoa-v2 EPYC-Turin";

#[derive(Default)]
pub(crate) struct Datacenter {
    pub registered_tags: BTreeSet<String>,
    /// With their prefix, `custom-`.
    pub cpu_types: BTreeSet<String>,
}

pub(super) fn cpu_type(value: &str) -> String {
    let cpu = Properties::parse(value, "cputype").unwrap_or_default();
    cpu.get("cputype").cloned().unwrap_or_else(|| "kvm64".to_owned())
}

impl World {
    pub(super) fn check_cpu_type(&self, name: &str) -> Outcome<()> {
        let why = match name.strip_prefix("custom-") {
            Some(_) if self.datacenter.cpu_types.contains(name) => return Ok(()),
            Some(custom) => format!("Custom cputype '{custom}' not found"),
            None if CPU_TYPES.split(' ').any(|known| known == name) => return Ok(()),
            None => format!("Built-in cputype '{name}' is not defined (missing 'custom-' prefix?)"),
        };
        Err(Refusal::parameter("cpu", format!("invalid format - {why}")))
    }

    pub(super) fn require_cpu_type(&self, name: &str) -> Outcome<()> {
        match (name.strip_prefix("custom-"), self.pve) {
            (None, _) => Ok(()),
            (Some(_), Pve::Eight) => self.require("/nodes", &["Sys.Audit"]),
            (Some(name), Pve::Nine) => {
                self.require(&format!("/mapping/cpu/{name}"), &["Mapping.Use"])
            }
        }
    }

    pub(super) fn require_tags(&self, old: &str, new: &str) -> Outcome<()> {
        let [old, new] = [old, new].map(|tags| split_list(tags).collect::<BTreeSet<_>>());
        let mut changed = old.symmetric_difference(&new);
        match changed.find(|tag| self.datacenter.registered_tags.contains(**tag)) {
            Some(tag) if !self.may("/", &["Sys.Modify"]) => {
                Err(Refusal::denied(format!("/, Sys.Modify for modifying tag '{tag}'")))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn cpu_types(world: &mut World, _: &Call) -> Outcome<Answer> {
    let visible = |name: &&String| {
        world.may("/nodes", &["Sys.Audit"]) || world.require_cpu_type(name).is_ok()
    };
    let custom = world.datacenter.cpu_types.iter().filter(visible).map(|name| (name.as_str(), 1));
    let all = CPU_TYPES.split(' ').map(|name| (name, 0)).chain(custom);
    let entry =
        |(name, custom): (&str, u8)| json!({ "name": name, "custom": custom, "vendor": "default" });
    Ok(Vec::from_iter(all.map(entry)).into())
}

pub(super) fn options(world: &mut World, _: &Call) -> Outcome<Answer> {
    let registered = &world.datacenter.registered_tags;
    let vms = world.vms.values().filter(|vm| is_visible(world, vm));
    let in_use = vms.flat_map(|vm| split_list(vm.get("tags").unwrap_or_default()));
    let mut allowed: BTreeSet<&str> = in_use.filter(|tag| !registered.contains(*tag)).collect();
    if world.may("/", &["Sys.Modify"]) {
        allowed.extend(registered.iter().map(String::as_str));
    }
    let mut answer = json!({ "allowed-tags": allowed });
    if world.may("/", &["Sys.Audit"]) && !registered.is_empty() {
        answer["registered-tags"] = json!(registered);
    }
    Ok(answer.into())
}

pub(super) fn set_options(world: &mut World, call: &Call) -> Outcome<Answer> {
    world.require("/", &["Sys.Modify"])?;
    let tags = split_list(call.required("registered-tags")?);
    world.datacenter.registered_tags = tags.map(str::to_owned).collect();
    Ok(Value::Null.into())
}
