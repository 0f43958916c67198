//! Asking the guest agent which addresses the network gave a machine, and what is in a file.

use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::Failure;
use poolwright_model::hardware::{Addressing, Hardware};
use poolwright_model::machine::Nic;
use poolwright_model::state::Footprint;
use poolwright_model::units::Mac;
use serde::Deserialize;

use super::Worker;
use crate::api::wire::Number;
use crate::api::{Api, Error, Kind, Outcome, Params};
use crate::vm::Vm;
use crate::vm::settings::discovers;

#[derive(Default, Deserialize)]
pub struct Answer {
    result: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Interface {
    hardware_address: String,
    ip_addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Address {
    ip_address: String,
    prefix: Number,
}

impl Answer {
    /// The MAC rules out loopback and the pod network.
    pub fn addresses(&self, mac: Mac) -> impl Iterator<Item = IpNet> {
        let interfaces =
            self.result.iter().filter(move |nic| nic.hardware_address.parse() == Ok(mac));
        let read = |it: &Address| {
            IpNet::new(it.ip_address.parse().ok()?, it.prefix.0.try_into().ok()?).ok()
        };
        let is_link_local = |it: &IpNet| match it.addr() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        interfaces
            .flat_map(|nic| &nic.ip_addresses)
            .filter_map(read)
            .filter(move |it| !is_link_local(it))
    }
}

pub async fn interfaces(api: &Api, vm: &Vm) -> Outcome<Answer> {
    api.get(&vm.path("/agent/network-get-interfaces"), Params::none()).await
}

/// `footprint`, with the addresses that the discovered NICs have now. It fails transiently while
/// one has none.
pub async fn with_leases(
    api: &Api,
    vm: &Vm,
    hardware: &Hardware,
    mut footprint: Footprint,
) -> Outcome<Footprint> {
    let answer = interfaces(api, vm).await;
    let help = "put qemu-guest-agent in the image, or give the pool `addresses`";
    let answer = answer.map_err(|error| transient_if_silent(error, vm, help))?;
    footprint.nics.resize(footprint.nics.len().max(hardware.nics.len()), Nic::default());
    for (index, (spec, nic)) in hardware.nics.iter().zip(&mut footprint.nics).enumerate() {
        if spec.addressing == Addressing::Discovered {
            let network = spec.network.cidr;
            let found = vm.mac(index).into_iter().flat_map(|mac| answer.addresses(mac));
            let found = Vec::from_iter(found.map(|it| it.addr()).filter(|it| network.contains(it)));
            // A load balancer may put its own addresses on the same NIC.
            nic.address = nic.address.filter(|a| found.contains(a)).or(found.first().copied());
            if nic.address.is_none() {
                let message =
                    format!("the guest agent of VM {} reports no address in {network}", vm.id);
                let help = "no DHCP server answers on that bridge or VLAN, or it serves another \
                            network than `cidr`";
                return Err(Failure::transient(message).help(help).into());
            }
        }
    }
    Ok(footprint)
}

impl Worker<'_> {
    pub async fn discover(&self) -> Outcome<()> {
        let (log, hardware) = (self.job.log, &self.job.machine.hardware);
        if !discovers(hardware) {
            return Ok(());
        }
        let vm = self.find_existing().await?;
        Ok(log.remember(with_leases(self.api, &vm, hardware, log.footprint()).await?).await?)
    }

    pub async fn read_guest_file(&self, path: &str) -> Outcome<Option<String>> {
        #[derive(Deserialize)]
        struct File {
            content: String,
        }
        let vm = self.find_existing().await?;
        if !vm.has_agent() {
            return Ok(None);
        }
        match self.api.get(&vm.path("/agent/file-read"), Params::of("file", path)).await {
            Ok(File { content }) => Ok(Some(content)),
            Err(error) if error.kind == Kind::Denied => Ok(None),
            Err(error) => {
                let help = "put qemu-guest-agent in the image, or set `proxmox.agent: false`";
                Err(transient_if_silent(error, &vm, help))
            }
        }
    }
}

/// Waiting helps only while the VM runs and has a channel to its agent.
fn transient_if_silent(error: Error, vm: &Vm, help: &str) -> Error {
    let message = error.failure.message.to_lowercase();
    let is_silent =
        message.contains("guest agent is not running") || message.contains("got timeout");
    if error.kind != Kind::Other || !is_silent {
        return error;
    }
    Failure::transient(format!("the guest agent of VM {} is silent", vm.id)).help(help).into()
}
