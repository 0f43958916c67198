//! Whether and how a machine that has been set up gets to another host. The rules are those of
//! qemu-server's `QemuMigrate.pm`. A reason reads on from the machine's name and a colon.

mod circumstances;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;

use poolwright_model::cluster::Pool;
use poolwright_model::hardware::Hardware;
use poolwright_model::machine::Machine;
use poolwright_model::provider::Mobility;

use self::circumstances::Circumstances;
pub use self::volumes::Cargo;
use crate::api::{Api, Outcome};
use crate::catalogue::{Catalogue, Host};
use crate::ha::Outlook;
use crate::vm::{Vm, dns};

/// What a survey found. The plan and the run ask the same one, so they agree.
pub struct Relocator {
    catalogue: Arc<Catalogue>,
    pools: BTreeMap<String, Pool>,
    circumstances: Circumstances,
    pub ha: Outlook,
}

pub struct Relocation {
    pub cargo: Cargo,
    /// High availability manages the VM, and does the moving.
    pub by_ha: bool,
    /// What rules out moving it while it runs.
    not_live: Option<String>,
}

impl Relocation {
    pub fn mobility(&self, running: bool) -> Mobility {
        match (&self.not_live, &self.cargo.not_off) {
            (None, None) => Mobility::Live,
            (None, Some(_)) if running => Mobility::Live,
            (None, Some(why)) => Mobility::None(format!("it is off, and {why}")),
            (Some(why), None) => Mobility::WhileOff(why.clone()),
            (Some(live), Some(off)) => Mobility::None(format!("{live}, and {off}")),
        }
    }

    pub fn obstacle(&self, running: bool) -> Option<&String> {
        if running { self.not_live.as_ref() } else { self.cargo.not_off.as_ref() }
    }
}

impl Relocator {
    pub async fn read(
        api: &Api,
        catalogue: Arc<Catalogue>,
        pools: &[&Pool],
        vms: &[&Vm],
        ha: Outlook,
    ) -> Outcome<Self> {
        let circumstances = Circumstances::read(api, &catalogue, vms).await?;
        let pools = pools.iter().map(|pool| (pool.name.clone(), (*pool).clone())).collect();
        Ok(Self { catalogue, pools, circumstances, ha })
    }

    /// What a new machine of the same pool would get on `host`.
    pub fn hardware_on<'a>(&'a self, machine: &'a Machine, host: &str) -> &'a Hardware {
        self.pools.get(&machine.pool).map_or(&machine.hardware, |pool| pool.hardware_on(host))
    }

    /// The error says why the VM cannot go to `host` at all.
    pub fn plan(&self, vm: &Vm, machine: &Machine, host: &str) -> Result<Relocation, String> {
        let target = self.catalogue.host(host).map_err(|problem| problem.message)?;
        self.check_target(vm, machine, target)?;
        self.check_dns(vm, machine, host)?;
        let device = self.check_devices(vm, host)?;
        let cargo = self.cargo(vm, machine, target)?;
        let by_ha = self.catalogue.is_ha_managed(vm.id);
        if by_ha && let Some((from, to)) = cargo.storages.first_key_value() {
            return Err(format!("high availability cannot take its disks from `{from}` to `{to}`"));
        }
        if let Some(rule) = self.circumstances.ha_obstacle(vm.id, host, &self.ha) {
            return Err(rule);
        }
        let not_live = device.or(cargo.not_live.clone()).or_else(|| self.unlike_cpus(vm, host));
        Ok(Relocation { cargo, by_ha, not_live })
    }

    /// Proxmox would move a stopped VM to a host on which it cannot start.
    fn check_target(&self, vm: &Vm, machine: &Machine, target: &Host) -> Result<(), String> {
        let (catalogue, host) = (&self.catalogue, &target.name);
        let [here, there] = [&machine.host, host].map(|host| self.hardware_on(machine, host));
        // A bridge of the same name may lead to another network there.
        for (own, usual) in here.nics.iter().zip(&there.nics) {
            if let Some((own, usual)) =
                own.network.bridge.as_ref().zip(usual.network.bridge.as_ref())
                && own != usual
            {
                return Err(format!(
                    "its bridge is `{own}`, and on `{host}` it would be `{usual}`"
                ));
            }
        }
        for (key, _) in vm.numbered("net") {
            if let Some(bridge) = vm.properties(key, "model").get("bridge")
                && !target.bridges.iter().any(|listed| listed.iface == bridge)
            {
                return Err(format!("host `{host}` has no bridge `{bridge}` for its {key}"));
            }
        }
        let hardware = &machine.hardware;
        let mtus = hardware.nics.iter().map(|nic| target.check_mtu(nic));
        let others = [
            target.check_cores(hardware),
            catalogue.check_cpu_type(target, &vm.cpu_type()),
            catalogue.check_snippets(target, vm),
        ];
        mtus.chain(others).collect::<Result<(), _>>().map_err(|problem| problem.message)
    }

    /// The guest's instance ID is a hash of the DNS settings too. Talos keeps its keys regardless.
    fn check_dns(&self, vm: &Vm, machine: &Machine, host: &str) -> Result<(), String> {
        if !dns::follows_host(vm) || machine.hardware.image.os == "talos" {
            return Ok(());
        }
        let [here, there] = [&*vm.host, host].map(|host| self.circumstances.dns.get(host));
        let finding = match here.zip(there) {
            Some((here, there)) if here.given_to(vm) == there.given_to(vm) => return Ok(()),
            Some(_) => "which differ on",
            None => "which take Sys.Audit on /nodes to compare with those of",
        };
        Err(format!(
            "it has its host's DNS settings, {finding} `{host}`; with others it would repeat its \
             first boot and change its SSH host key"
        ))
    }

    /// Returns what keeps the VM from moving while it runs.
    fn check_devices(&self, vm: &Vm, host: &str) -> Result<Option<String>, String> {
        let bound = |key: &str| Err(format!("its {key} is a device of `{}`", vm.host));
        let mut not_live = None;
        for (key, is_mapped) in vm.host_devices() {
            if !is_mapped {
                return bound(key);
            }
            if self.circumstances.lacks_mapping(vm.id, key, host) {
                return Err(format!("the mapping of its {key} has no entry for `{host}`"));
            }
            if !self.circumstances.moves_live(vm.id, key) {
                not_live.get_or_insert_with(|| format!("its {key} cannot move while it runs"));
            }
        }
        let secret_memory = ["amd-sev", "intel-tdx"].into_iter().find(|key| vm.get(key).is_some());
        let clipboard = vm.properties("vga", "type").get("clipboard").map(|_| "clipboard");
        let setting = secret_memory.or(clipboard);
        Ok(not_live.or(setting.map(|key| format!("its `{key}` rules out a live migration"))))
    }

    /// Proxmox does not check this, and the guest may crash on an instruction that has gone.
    fn unlike_cpus(&self, vm: &Vm, host: &str) -> Option<String> {
        let [here, there] = [&*vm.host, host].map(|host| self.circumstances.cpus.get(host));
        (vm.has_host_cpu() && (here.is_none() || here != there)).then(|| {
            let kind = vm.cpu_type();
            format!(
                "its CPU type is `{kind}`, and `{host}` is not known to have the same processor"
            )
        })
    }
}
