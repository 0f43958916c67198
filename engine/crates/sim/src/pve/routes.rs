//! Which call goes where, and the parameters that it takes.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::call::{Answer, Call, Outcome, Refusal};
use super::ha::HaList::{Groups, Resources, Rules};
use super::{
    access, agent, cloning, cluster, datacenter, devices, ha, host, migration, options, pools,
    qemu, storage, tasks,
};
use crate::world::World;

type Handler = fn(&mut World, &Call) -> Outcome<Answer>;

/// In a list of parameters, stands for all the options of a VM.
const OPTIONS: &str = "*";
pub(super) const LOG_IN: &str = "/access/ticket";

pub(super) struct Route {
    method: &'static str,
    /// Proxmox's own name for the path.
    pub pattern: &'static str,
    parameters: &'static str,
    pub handler: Handler,
}

const fn route(
    method: &'static str,
    pattern: &'static str,
    parameters: &'static str,
    handler: Handler,
) -> Route {
    Route { method, pattern, parameters, handler }
}

#[rustfmt::skip]
const ROUTES: &[Route] = &[
    route("GET", "/nodes/{node}/tasks/{upid}/status", "", tasks::status),
    route("GET", "/nodes/{node}/tasks/{upid}/log", "start limit", tasks::log),
    route("GET", "/nodes/{node}/tasks", "source vmid typefilter userfilter errors since start limit", tasks::list),
    route("GET", "/cluster/tasks", "", tasks::recent),

    route("GET", "/nodes/{node}/qemu/{vmid}/config", "current", qemu::config),
    route("PUT", "/nodes/{node}/qemu/{vmid}/config", "* delete revert digest force skiplock", qemu::edit_now),
    route("POST", "/nodes/{node}/qemu/{vmid}/config", "* delete revert digest force skiplock background_delay", qemu::edit_in_task),
    route("GET", "/nodes/{node}/qemu/{vmid}/pending", "", qemu::pending),
    route("GET", "/nodes/{node}/qemu", "full", qemu::list),
    route("POST", "/nodes/{node}/qemu", "* vmid pool start", qemu::create),
    route("DELETE", "/nodes/{node}/qemu/{vmid}", "purge destroy-unreferenced-disks skiplock", qemu::destroy),
    route("POST", "/nodes/{node}/qemu/{vmid}/clone", "newid name description pool storage format full target bwlimit", cloning::clone),
    route("POST", "/nodes/{node}/qemu/{vmid}/migrate", "target online targetstorage with-local-disks bwlimit", migration::migrate),
    route("GET", "/nodes/{node}/qemu/{vmid}/migrate", "target", migration::preconditions),
    route("PUT", "/nodes/{node}/qemu/{vmid}/resize", "disk size digest skiplock", qemu::resize),
    route("PUT", "/nodes/{node}/qemu/{vmid}/unlink", "idlist force", qemu::unlink),
    route("PUT", "/nodes/{node}/qemu/{vmid}/cloudinit", "", qemu::regenerate_cloud_init),
    route("POST", "/nodes/{node}/qemu/{vmid}/move_disk", "disk storage delete format digest bwlimit", qemu::move_disk),
    route("GET", "/nodes/{node}/qemu/{vmid}/status/current", "", qemu::status),
    route("POST", "/nodes/{node}/qemu/{vmid}/status/start", "timeout skiplock", qemu::start),
    route("POST", "/nodes/{node}/qemu/{vmid}/status/stop", "timeout overrule-shutdown skiplock", qemu::stop),
    route("POST", "/nodes/{node}/qemu/{vmid}/status/shutdown", "timeout forceStop skiplock", qemu::shut_down),
    route("POST", "/nodes/{node}/qemu/{vmid}/status/reboot", "timeout", qemu::reboot),
    route("POST", "/nodes/{node}/qemu/{vmid}/status/suspend", "skiplock", qemu::suspend),
    route("POST", "/nodes/{node}/qemu/{vmid}/status/resume", "skiplock", qemu::resume),
    route("POST", "/nodes/{node}/qemu/{vmid}/agent/ping", "", agent::ping),
    route("GET", "/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces", "", agent::interfaces),
    route("GET", "/nodes/{node}/qemu/{vmid}/agent/file-read", "file", agent::read_file),
    route("GET", "/nodes/{node}/lxc/{vmid}/config", "", cluster::container),

    route("GET", "/version", "", cluster::version),
    route("GET", "/cluster/status", "", cluster::status),
    route("GET", "/cluster/resources", "type", cluster::resources),
    route("GET", "/cluster/nextid", "vmid", cluster::next_id),
    route("GET", "/cluster/sdn/vnets", "", host::vnets),
    route("GET", "/cluster/replication", "", migration::replication_jobs),
    route("GET", "/nodes", "", cluster::hosts),
    route("GET", "/nodes/{node}/version", "", cluster::version),
    route("GET", "/nodes/{node}/status", "", host::status),
    route("GET", "/nodes/{node}/network", "type", host::networks),
    route("GET", "/nodes/{node}/dns", "", host::dns),
    route("PUT", "/nodes/{node}/dns", "search dns1 dns2 dns3", host::set_dns),
    route("GET", "/nodes/{node}/capabilities/qemu/cpu", "", datacenter::cpu_types),
    route("GET", "/cluster/options", "", datacenter::options),
    route("PUT", "/cluster/options", "registered-tags", datacenter::set_options),
    route("GET", "/cluster/mapping/pci", "", devices::mappings),

    route("GET", "/cluster/ha/resources", "", |world, _| ha::list(world, Resources)),
    route("POST", "/cluster/ha/resources", "sid state group comment", |world, call| ha::create(world, call, Resources)),
    route("PUT", "/cluster/ha/resources/{sid}", "delete state group comment", |world, call| ha::update(world, call, Resources)),
    route("DELETE", "/cluster/ha/resources/{sid}", "", |world, call| ha::delete(world, call, Resources)),
    route("GET", "/cluster/ha/groups", "", |world, _| ha::list(world, Groups)),
    route("POST", "/cluster/ha/groups", "group nodes restricted comment", |world, call| ha::create(world, call, Groups)),
    route("PUT", "/cluster/ha/groups/{group}", "delete nodes restricted comment", |world, call| ha::update(world, call, Groups)),
    route("DELETE", "/cluster/ha/groups/{group}", "", |world, call| ha::delete(world, call, Groups)),
    route("GET", "/cluster/ha/rules", "", |world, _| ha::list(world, Rules)),
    route("POST", "/cluster/ha/rules", "rule type resources nodes strict affinity comment", |world, call| ha::create(world, call, Rules)),
    route("PUT", "/cluster/ha/rules/{rule}", "delete type resources nodes strict affinity comment", |world, call| ha::update(world, call, Rules)),
    route("DELETE", "/cluster/ha/rules/{rule}", "", |world, call| ha::delete(world, call, Rules)),

    route("POST", LOG_IN, "username password realm new-format", access::log_in),
    route("GET", "/access/permissions", "path", access::permissions),

    route("GET", "/pools", "poolid", pools::list),
    route("POST", "/pools", "poolid comment", pools::create),
    route("PUT", "/pools", "poolid comment vms delete allow-move", pools::update),
    route("DELETE", "/pools", "poolid", pools::delete),
    route("GET", "/pools/{poolid}", "", pools::show),
    route("PUT", "/pools/{poolid}", "comment vms delete allow-move", pools::update),
    route("DELETE", "/pools/{poolid}", "", pools::delete),

    route("GET", "/storage", "", storage::definitions),
    route("GET", "/nodes/{node}/storage", "content enabled storage", storage::list),
    route("GET", "/nodes/{node}/storage/{storage}/status", "", storage::status),
    route("GET", "/nodes/{node}/storage/{storage}/content", "content vmid", storage::content),
    route("GET", "/nodes/{node}/storage/{storage}/content/{volume}", "", storage::show_volume),
    route("DELETE", "/nodes/{node}/storage/{storage}/content/{volume}", "delay", storage::delete_volume),
    route("POST", "/nodes/{node}/storage/{storage}/upload", "content checksum checksum-algorithm filename", storage::upload),
];

/// The route, and the parameters that the path holds.
pub(super) fn find(method: &str, path: &str) -> Option<(&'static Route, BTreeMap<String, String>)> {
    let mut routes = ROUTES.iter().filter(|route| route.method == method);
    routes.find_map(|route| Some((route, route.captures(path)?)))
}

impl Route {
    fn captures(&self, path: &str) -> Option<BTreeMap<String, String>> {
        // A volume's name may hold slashes.
        let most = if self.pattern.ends_with("{volume}") { 7 } else { usize::MAX };
        let mut segments = path.trim_end_matches('/').splitn(most, '/');
        let mut captured = Vec::new();
        for expected in self.pattern.split('/') {
            let segment = segments.next()?;
            match expected.strip_prefix('{') {
                Some(name) => captured.push((name.trim_end_matches('}'), segment)),
                None if expected == segment => {}
                None => return None,
            }
        }
        let decode = |(name, raw): (&str, &str)| {
            (name.to_owned(), percent_decode_str(raw).decode_utf8_lossy().into_owned())
        };
        segments.next().is_none().then(|| captured.into_iter().map(decode).collect())
    }

    pub fn check_parameters(&self, call: &Call) -> Outcome<()> {
        let takes = |name: &str| {
            self.parameters.split(' ').any(|known| match known {
                OPTIONS => options::class(name).is_some(),
                _ => known == name,
            }) || self.pattern.contains(&format!("{{{name}}}"))
        };
        if let Some(unknown) = call.params.keys().find(|name| !takes(name)) {
            return Err(Refusal::unknown_parameter(unknown));
        }
        if call.flag("skiplock")? {
            return Err(Refusal::parameter("skiplock", "Only root may use this option."));
        }
        Ok(())
    }

    /// Whether it takes the VM's file lock without starting a task.
    pub fn edits_at_once(&self) -> bool {
        self.method == "PUT" && ["/config", "/unlink"].iter().any(|end| self.pattern.ends_with(end))
    }
}
