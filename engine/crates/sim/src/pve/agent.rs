//! The QEMU guest agent.

use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::formats::Properties;
use super::qemu::permitted;
use crate::world::World;
use crate::{Pve, Vm};

const AUDIT: &str = "VM.GuestAgent.Audit";
const FILE_READ: &str = "VM.GuestAgent.FileRead";
const UNRESTRICTED: &str = "VM.GuestAgent.Unrestricted";

pub(super) fn privileges(pve: Pve) -> &'static [&'static str] {
    match pve {
        Pve::Eight => &["VM.Monitor"],
        Pve::Nine => &[AUDIT, FILE_READ, UNRESTRICTED],
    }
}

fn with_agent<'a>(world: &'a World, call: &Call, privilege: &str) -> Outcome<&'a Vm> {
    let vm = match world.pve {
        Pve::Eight => permitted(world, call, &["VM.Monitor"])?,
        Pve::Nine => permitted(world, call, &[privilege, UNRESTRICTED])?,
    };
    let agent = Properties::parse(vm.get("agent").unwrap_or_default(), "enabled");
    if !agent.is_ok_and(|agent| agent.is_on("enabled")) {
        Err(Refusal::failed("No QEMU guest agent configured"))
    } else if !vm.running {
        Err(Refusal::failed(format!("VM {} is not running", vm.vmid)))
    } else if world.faults.no_agent || !world.has_booted(vm) {
        Err(Refusal::failed("QEMU guest agent is not running"))
    } else {
        Ok(vm)
    }
}

pub(super) fn ping(world: &mut World, call: &Call) -> Outcome<Answer> {
    with_agent(world, call, AUDIT)?;
    Ok(json!({ "result": {} }).into())
}

pub(super) fn interfaces(world: &mut World, call: &Call) -> Outcome<Answer> {
    let address = |address: &str, prefix: u8| {
        let family = if address.contains(':') { "ipv6" } else { "ipv4" };
        json!({ "ip-address": address, "ip-address-type": family, "prefix": prefix })
    };
    let interface = |name: &str, mac: &str, addresses: Vec<Value>| json!({ "name": name, "hardware-address": mac.to_lowercase(), "ip-addresses": addresses });
    let vm = with_agent(world, call, AUDIT)?.clone();
    // What a client must not mistake for the machine's address comes first.
    let mut interfaces = vec![
        interface("lo", "00:00:00:00:00:00", vec![address("127.0.0.1", 8), address("::1", 128)]),
        json!({ "name": "dummy0", "hardware-address": "02:00:00:00:00:01" }),
    ];
    for (index, nic) in vm.nics() {
        let mut addresses = vec![address("fe80::1", 64)];
        let own = world.address(vm.vmid, index);
        addresses.extend(own.map(|own| address(&own.addr().to_string(), own.prefix_len())));
        let mac = nic.get("macaddr").map_or("", String::as_str);
        interfaces.push(interface(&format!("eth{index}"), mac, addresses));
    }
    Ok(json!({ "result": interfaces }).into())
}

/// A simulated guest's only file is its public host key.
pub(super) fn read_file(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (file, vm) = (call.required("file")?, with_agent(world, call, FILE_READ)?);
    let key = world.guests.get(&vm.serial).and_then(|guest| guest.host_key.as_ref());
    match key.filter(|_| file == "/etc/ssh/ssh_host_ed25519_key.pub") {
        Some(key) => Ok(json!({ "content": format!("{key} root@{}\n", vm.name()) }).into()),
        None => Err(Refusal::failed(format!("Agent error: failed to open file '{file}'"))),
    }
}
