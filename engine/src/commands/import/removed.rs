//! The blocks that make Terraform forget what the engine takes over, without destroying it.

use std::collections::{BTreeMap, HashSet};

use poolwright_model::yaml::text;
use serde_json::Value;

use super::pools::Node;
use super::state::{Instance, State};
use crate::ui::inline;

/// Destroying these could reset a machine, or lose the secrets.
const TALOS: [&str; 3] =
    ["talos_machine_bootstrap", "talos_machine_configuration_apply", "talos_machine_secrets"];

/// The attributes by which an attachment, a floating IP or a rule names a machine or its port.
const LINKS: [&str; 5] = ["instance_id", "server_id", "port_id", "vm_id", "resource_id"];

/// `secrets` are those that the engine has saved.
pub fn blocks(state: &State, nodes: &[Node<'_>], secrets: Option<&Instance>) -> String {
    let machines: HashSet<_> =
        nodes.iter().filter_map(|node| node.machine.resource).map(Instance::address).collect();
    let found = || nodes.iter().map(|node| &node.machine.found);
    let ids: HashSet<_> =
        found().flat_map(|it| it.parts.iter().chain([&it.id])).map(String::as_str).collect();
    let addresses = found().flat_map(|it| &it.nics).flat_map(|nic| &nic.addresses);
    let addresses: HashSet<_> = addresses.map(|it| it.addr().to_string()).collect();
    let names_one = |value: &Value| match value {
        Value::Number(vmid) => ids.contains(&*vmid.to_string()),
        other => ids.contains(text(other).trim_start_matches("vm:")),
    };
    let is_only_cluster = state.of_kind(TALOS[2]).count() == 1;
    let goes = |it: &Instance| match it.kind.as_str() {
        "openstack_networking_port_v2" => names_one(&it.attributes["id"]),
        "openstack_lb_member_v2" => addresses.contains(text(&it.attributes["address"])),
        kind if TALOS.contains(&kind) => {
            secrets.is_some_and(|saved| is_only_cluster || saved.module == it.module)
        }
        _ => {
            machines.contains(&it.address())
                || LINKS.iter().any(|key| names_one(&it.attributes[key]))
        }
    };
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for instance in state.instances.iter().filter(|it| it.is_managed) {
        resources.entry(without_keys(&instance.address())).or_default().push(instance);
    }
    let (mut blocks, mut commands) = (String::new(), String::new());
    for (resource, instances) in resources {
        if instances.iter().all(|it| goes(it)) {
            blocks += &format!(
                "removed {{\n  from = {}\n  lifecycle {{ destroy = false }}\n}}\n",
                inline(&resource)
            );
            continue;
        }
        // A block can only name all instances of a resource.
        for address in instances.into_iter().filter(|it| goes(it)).map(|it| inline(&it.address())) {
            commands += &format!(
                "# terraform state rm {}\n",
                shlex::try_quote(&address).unwrap_or_default()
            );
        }
    }
    if !commands.is_empty() {
        blocks += "# Keep these resources, as other instances of them stay. Run these commands before you\n\
                   # apply, and take the same instances out of `count` or `for_each`:\n";
    }
    blocks + &commands
}

/// A key is a number, or a string that may hold brackets.
fn without_keys(address: &str) -> String {
    let (mut kept, mut rest) = (String::new(), address);
    while let Some((before, after)) = rest.split_once('[') {
        let mut key =
            serde_json::Deserializer::from_str(after).into_iter::<serde::de::IgnoredAny>();
        key.next();
        kept += before;
        rest = after[key.byte_offset()..].trim_start_matches(']');
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_loses_the_keys_of_its_modules_and_its_own() {
        let address = r#"module.a["x]\"["].module.b[2].proxmox_vm_qemu.node["cp.1"]"#;
        assert_eq!(super::without_keys(address), "module.a.module.b.proxmox_vm_qemu.node");
    }
}
