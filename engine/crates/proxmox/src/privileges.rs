//! What the credentials may do, and what a piece of work needs.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::text::sha256;

use crate::api::wire::Number;
use crate::api::{Api, Outcome, Params};
use crate::version::Version;

const ROLE: &str = "Poolwright";

/// What making any VM takes, on its own path or its resource pool's.
pub const TO_CREATE: [&str; 10] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
];

pub fn to_ask_agent(version: Version) -> &'static str {
    if version < Version(9, 0) { "VM.Monitor" } else { "VM.GuestAgent.Audit" }
}

/// The path and the privilege that a custom CPU type takes.
pub fn to_use_cpu(version: Version, cpu_type: &str) -> Option<(String, &'static str)> {
    let name = cpu_type.strip_prefix("custom-")?;
    Some(if version < Version(9, 2) {
        ("/nodes".to_owned(), "Sys.Audit")
    } else {
        (format!("/mapping/cpu/{name}"), "Mapping.Use")
    })
}

/// What changing the setting `key` takes.
pub fn to_set(key: &str) -> &'static str {
    match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "cores" | "sockets" | "cpu" | "cpuunits" | "numa" | "vcpus" => "VM.Config.CPU",
        "memory" | "balloon" => "VM.Config.Memory",
        "net" => "VM.Config.Network",
        "scsi" | "virtio" | "sata" | "tpmstate" | "boot" => "VM.Config.Disk",
        "hostpci" | "machine" | "scsihw" | "vga" => "VM.Config.HWType",
        _ => "VM.Config.Options",
    }
}

pub struct Permissions {
    /// The user, or `USER!TOKEN`.
    principal: String,
    /// By path, each privilege and whether it reaches the paths below.
    granted: BTreeMap<String, BTreeMap<String, Number>>,
}

impl Permissions {
    pub async fn read(api: &Api) -> Outcome<Self> {
        let granted = api.get("/access/permissions", Params::none()).await?;
        Ok(Self { principal: api.principal().to_owned(), granted })
    }

    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// Proxmox lists only some paths. Any other inherits from the nearest one above it.
    fn held(&self, path: &str) -> impl Iterator<Item = &str> {
        let own = self.granted.get(path);
        let above = path.rmatch_indices('/').map(|(at, _)| &path[..at.max(1)]);
        let mut above = above.filter_map(|path| self.granted.get(path));
        let nearest = own.or_else(|| above.find(|held| held.values().any(|r| r.is_set())));
        let is_own = own.is_some();
        let held = nearest.into_iter().flatten().filter(move |(_, r)| is_own || r.is_set());
        held.map(|(privilege, _)| privilege.as_str())
    }

    pub fn has(&self, path: &str, privilege: &str) -> bool {
        self.held(path).any(|held| held == privilege)
    }

    pub fn has_anywhere(&self, privilege: &str) -> bool {
        self.granted.values().any(|privileges| privileges.contains_key(privilege))
    }

    /// On the VM, or on the resource pool that it joins.
    pub fn has_on_vm(&self, vmid: &str, pool: Option<&str>, privilege: &str) -> bool {
        self.has(&format!("/vms/{vmid}"), privilege)
            || pool.is_some_and(|pool| self.has(&format!("/pool/{pool}"), privilege))
    }

    /// Help for something that is missing, or else hidden for want of `privilege`.
    pub fn or_hidden(&self, help: String, path: &str, privilege: &str) -> String {
        if self.has(path, privilege) {
            return help;
        }
        format!("`{}` would see it only with {privilege} on {path}; {help}", self.principal)
    }

    /// The user whose token this is, unless that is root, who needs no grant.
    fn limiting_user(&self) -> Option<&str> {
        self.principal.split_once('!').map(|(user, _)| user).filter(|user| *user != "root@pam")
    }

    /// A token has only what both it and its user are granted.
    fn grant_command(&self, path: &str, roles: &str) -> String {
        let quoted = |text| shlex::try_quote(text).unwrap_or_default();
        let user = self.limiting_user().map(|user| format!(" --users {}", quoted(user)));
        let kind = if self.principal.contains('!') { "tokens" } else { "users" };
        let (path, user, who) = (quoted(path), user.unwrap_or_default(), quoted(&self.principal));
        format!("pveum acl modify {path} --roles {roles}{user} --{kind} {who}")
    }
}

/// A role with these privileges, named after them, and the command that makes it.
fn role_with(privileges: &BTreeSet<&str>) -> (String, String) {
    let name = format!("{ROLE}-{}", &sha256(listed(privileges))[..8]);
    let command = role_command(&name, privileges);
    (name, command)
}

fn role_command(name: &str, privileges: &BTreeSet<&str>) -> String {
    format!("pveum role add {name} --privs {}", listed(privileges))
}

/// Some of the names come from Proxmox, and this goes into a command.
fn listed(privileges: &BTreeSet<&str>) -> String {
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    privileges.iter().copied().filter(is_plain).collect::<Vec<_>>().join(",")
}

/// The privileges that some work lacks, by path.
pub struct MissingPrivileges<'a> {
    permissions: &'a Permissions,
    /// With the place in the document that first needed something there.
    by_path: BTreeMap<String, (String, BTreeSet<&'static str>)>,
}

impl<'a> MissingPrivileges<'a> {
    pub fn new(permissions: &'a Permissions) -> Self {
        Self { permissions, by_path: BTreeMap::new() }
    }

    pub fn need(&mut self, place: &str, path: String, privilege: &'static str) {
        if !self.permissions.has(&path, privilege) {
            self.add(place, path, privilege);
        }
    }

    /// Names the path at which one grant serves all such VMs.
    pub fn need_on_vm(
        &mut self,
        place: &str,
        vmid: &str,
        pool: Option<&str>,
        privilege: &'static str,
    ) {
        if !self.permissions.has_on_vm(vmid, pool, privilege) {
            let path = match pool {
                Some(pool) => format!("/pool/{pool}"),
                None if self.permissions.has("/vms", privilege) => format!("/vms/{vmid}"),
                None => "/vms".to_owned(),
            };
            self.add(place, path, privilege);
        }
    }

    fn add(&mut self, place: &str, path: String, privilege: &'static str) {
        let (_, privileges) =
            self.by_path.entry(path).or_insert_with(|| (place.to_owned(), BTreeSet::new()));
        privileges.insert(privilege);
    }

    /// A grant replaces what its path inherits, so each suggested role also has what is held there
    /// now, and what is about to be granted above.
    pub fn into_problems(self) -> Vec<Problem> {
        let permissions = self.permissions;
        let problems = self.by_path.iter().map(|(path, (place, missing))| {
            let reaches = |above: &str| path == above || path.starts_with(&format!("{above}/"));
            let granted = self.by_path.iter().filter(|(above, _)| reaches(above));
            let granted = granted.flat_map(|(_, (_, privileges))| privileges.iter().copied());
            // The top inherits nothing. Passed down, its privileges would open every host's console.
            let is_top = path == "/";
            let held = permissions.held(path).filter(|_| !is_top);
            let (role, make_role) = role_with(&held.chain(granted).collect());
            let (with, reach) = if is_top {
                ("there alone", " --propagate 0")
            } else {
                ("with what is held there now", "")
            };
            let caution = permissions.limiting_user().map(|user| {
                format!(" (leave out --users if `{user}` has it already, and may hold more)")
            });
            let help = format!(
                "grant it {with}{}: {make_role} ; {}{reach}",
                caution.unwrap_or_default(),
                permissions.grant_command(path, &role)
            );
            let names = Vec::from_iter(missing.iter().copied()).join(", ");
            Problem::new(place, format!("`{}` lacks {names} on {path}", permissions.principal))
                .help(help)
        });
        problems.collect()
    }
}

/// The commands that make a role for building clusters from templates, and grant it wherever
/// something is missing.
pub fn setup_commands(permissions: &Permissions, version: Version) -> Vec<String> {
    let more = ["VM.Clone", "VM.Config.Cloudinit", "VM.Migrate", to_ask_agent(version)];
    let needs: [(&str, &[&str]); 4] = [
        ("/vms", &[&TO_CREATE[..], &more].concat()),
        ("/storage", &["Datastore.AllocateSpace", "Datastore.Audit"]),
        ("/sdn/zones", &["SDN.Use"]),
        ("/nodes", &["Sys.Audit"]),
    ];
    let all: BTreeSet<&str> = needs.iter().flat_map(|(_, needed)| *needed).copied().collect();
    let (mut roles, mut grants) = (BTreeSet::new(), Vec::new());
    for (path, needed) in needs {
        if needed.iter().all(|privilege| permissions.has(&format!("{path}/*"), privilege)) {
            continue;
        }
        // A grant replaces what its path inherits, so that is granted again beside it.
        let others: BTreeSet<&str> = permissions.held(path).filter(|p| !all.contains(p)).collect();
        let mut names = ROLE.to_owned();
        if !others.is_empty() {
            let (name, command) = role_with(&others);
            names = format!("{names},{name}");
            roles.insert(command);
        }
        grants.push(permissions.grant_command(path, &names));
    }
    let own_role = (!grants.is_empty()).then(|| role_command(ROLE, &all));
    own_role.into_iter().chain(roles).chain(grants).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_inherits_what_the_nearest_grant_passes_down() {
        let granted = serde_json::json!({
            "/": { "VM.Audit": 1, "Sys.Audit": 1 },
            "/vms": { "VM.Clone": 1, "VM.Allocate": 0 },
            "/vms/100": { "VM.PowerMgmt": 0 },
            "/nodes": { "Sys.Modify": 0 },
        });
        let granted = serde_json::from_value(granted).unwrap();
        let permissions = Permissions { principal: "a@pve!b".into(), granted };
        assert!(permissions.has("/vms/100", "VM.PowerMgmt"));
        assert!(permissions.has("/vms/101", "VM.Clone"));
        assert!(permissions.has("/nodes/pve1", "Sys.Audit"));
        assert!(!permissions.has("/vms/101", "VM.Allocate"));
        assert!(!permissions.has("/vms/101", "VM.Audit"));
    }
}
