//! The blocks that make Terraform forget what the engine takes over, without destroying it.

use std::collections::{BTreeMap, HashSet};

use poolwright_model::yaml::text;

use super::pools::Node;
use super::state::{Instance, State};
use crate::ui::inline;

/// Destroying these could reset a machine, or lose the secrets.
const TALOS: [&str; 3] =
    ["talos_machine_bootstrap", "talos_machine_configuration_apply", "talos_machine_secrets"];

pub fn blocks(state: &State, nodes: &[Node<'_>]) -> String {
    let machines: HashSet<_> =
        nodes.iter().filter_map(|node| node.machine.resource).map(Instance::address).collect();
    let parts: HashSet<_> =
        nodes.iter().flat_map(|node| &node.machine.found.parts).map(String::as_str).collect();
    let goes = |it: &Instance| {
        machines.contains(&it.address())
            || (it.kind == "openstack_networking_port_v2"
                && parts.contains(text(&it.attributes["id"])))
            || TALOS.contains(&it.kind.as_str())
    };
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for instance in state.instances.iter().filter(|it| it.is_managed) {
        resources.entry(without_keys(&instance.address())).or_default().push(instance);
    }
    let mut blocks = String::new();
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
            blocks += &format!(
                "# terraform state rm {}\n",
                shlex::try_quote(&address).unwrap_or_default()
            );
        }
    }
    blocks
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
