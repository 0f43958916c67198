//! The Talos flavour for Poolwright.

mod adopted;
mod configuration;
mod facts;
mod generate;
mod inspection;
mod install;
mod merge;
mod network;
mod numeral;
mod patch;
mod preflight;
mod release;
mod schema;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;
mod units;

use std::collections::BTreeMap;

use poolwright_sdk::flavour::adopted::{inspection, is_adopted};
use poolwright_sdk::flavour::*;
use serde_json::json;

use crate::configuration::Configuration;
use crate::facts::{Context, MachineFacts};
use crate::secrets::Secrets;
pub use crate::settings::Talos;
use crate::settings::{Encryption, FLANNEL_PORT, PoolSettings};

#[cfg(feature = "export")]
poolwright_sdk::export_flavour!(Talos);

const NODES: &[&str] = &[CONTROL_PLANE, WORKER];
/// Nova takes 65,535 bytes of base64, which is 49,149 of text. The rest is room for secrets.
const LARGEST_BOOT_DATA: usize = 44_000;

impl Flavour for Talos {
    const NAME: &'static str = "talos";

    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        let context = Context::new(self, cluster)?;
        let Context { release, birth, .. } = &context;
        let secrets = Secrets::of(cluster);
        let mut declared = secrets.declare();
        declared.extend(secrets::for_patches(context.check()?));
        if self.secure_boot && !birth.installers.is_empty() {
            let message = "`secure-boot` cannot be turned on once the cluster exists";
            return Err(vec![Problem::new("/flavour/settings/secure-boot", message)]);
        }
        let limits = context.limits()?;
        let encryption = match self.encryption() {
            Some(Encryption::Tpm) => "tpm".to_owned(),
            other => other.is_some().to_string(),
        };
        let is_upgraded = (release.talos, release.kubernetes) != (&birth.talos, &birth.kubernetes);
        let mut blueprint = Blueprint {
            roles: NODES.iter().map(|role| declare::role(role, &[])).collect(),
            secrets: declared,
            ports: ports(context.has_flannel()?),
            versions: vec![
                declare::version(Self::NAME, release.talos),
                declare::version(KUBERNETES, release.kubernetes),
            ],
            fixed: vec![
                ("disk-encryption".to_owned(), encryption),
                ("secure-boot".to_owned(), self.secure_boot.to_string()),
                ("dns-domain".to_owned(), self.dns_domain.clone()),
                ("secrets.talos".to_owned(), secrets.to_string()),
            ],
            units: Vec::from_iter(is_upgraded.then(|| units::manifests(release))),
            outputs: vec![Output {
                name: "talosconfig".to_owned(),
                content: secrets::talosconfig(cluster, peers),
            }],
            warnings: warnings(&context)?,
            ..blueprint(secrets::access(), Datastore::Voting)
        };
        limits.declare(&mut blueprint);
        declare::endpoints(&mut blueprint, &[Served::Vip]);
        declare::certifies_public_endpoint(&mut blueprint);
        declare::remember(&mut blueprint, json!(birth));
        let mut devices = BTreeMap::new();
        for PoolSummary { name, settings, .. } in &cluster.pools {
            devices
                .insert(name.as_str(), context.devices(name, &PoolSettings::read(name, settings)?));
        }
        declare::devices(&mut blueprint, devices);
        declare::restore_also_loses(
            &mut blueprint,
            "all of /var on the control planes is erased, local volumes included",
        );
        match context.obstacle_to_endpoint()? {
            Some(help) => declare::endpoint_cannot_be_added(&mut blueprint, help),
            None => declare::endpoint_can_be_added(&mut blueprint),
        }
        Ok(blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, _: &[Peer]) -> Answer<Recipe> {
        let (context, facts) = (Context::new(self, cluster)?, MachineFacts::of(machine));
        let pool = PoolSettings::read(&machine.pool, &machine.settings)?;
        let installer = context.installer(machine, &facts.image, &pool)?;
        let has_run = |name: &str| facts.units.iter().any(|unit| unit == name);
        let configuration = match first_form(&context, machine, &pool) {
            Some(first) if has_run(&units::service_settings(&first).name) => first,
            _ => {
                let patches = context.patches(&machine.role, &machine.pool, &pool, &machine.name);
                Configuration::new(&context, machine, &facts, &installer, &patches)?
            }
        };

        // A machine from before that unit would be drained for it, with nothing to install.
        let follows_installer = has_run(units::INSTALLER)
            || !has_run(units::CONFIGURATION)
            || !context.has_first_installer(&machine.pool, &pool);
        let mut units = units::for_machine(
            machine,
            &configuration,
            &context.release,
            &installer,
            follows_installer,
        );
        units.push(inspection::unit(cluster, machine));
        if let Some(found) = inspection(machine).and_then(|mut it| it.remove(inspection::UNIT)) {
            inspection::judge(&context, machine, &found, &configuration.documents)?;
        }
        if is_adopted(machine) {
            return Ok(recipe(adopted::units(
                units,
                machine,
                &configuration,
                &context.release,
                &installer,
            )));
        }
        let mut recipe =
            Recipe { boot_data: boot_data(cluster, machine, &configuration)?, ..recipe(units) };
        if let Some(problem) =
            context.obstacle(machine, &facts, &pool, configuration.oldest_reader())
        {
            declare::cannot_be_made(&mut recipe, problem);
        }
        if !facts.search_domains.is_empty() && !context.release.since(9) {
            let text = "`search-domain` is left out: it needs the defaults of Talos 1.9 or later";
            declare::warnings(&mut recipe, [text.to_owned()]);
        }
        Ok(recipe)
    }
}

/// A machine of the first release keeps its configuration until an edit restarts its services,
/// since any difference in the text could cost a restart or a reboot.
fn first_form(context: &Context, machine: &Machine, pool: &PoolSettings) -> Option<Configuration> {
    context.birth.installers.get(&machine.pool)?;
    let context = context.without_images_and_numerals();
    let installer = context.installer(machine, "", pool).ok()?;
    let patches = context.patches(&machine.role, &machine.pool, pool, &machine.name);
    Configuration::first_form(&context, machine, &installer, &patches).ok()
}

fn boot_data(
    cluster: &Cluster,
    machine: &Machine,
    configuration: &Configuration,
) -> Answer<Option<Text>> {
    if cluster.provider == "proxmox" {
        return Ok(None);
    }
    // A control plane's configuration holds the cluster's keys, and anything on a machine can read
    // user data. With none at all, Talos ignores the config drive and so its network. With this, it
    // waits in maintenance mode.
    if machine.role == CONTROL_PLANE {
        return Ok(Some("#cloud-config\n".into()));
    }
    let text = configuration.text();
    let size = text.to_string().len();
    if size > LARGEST_BOOT_DATA && cluster.provider == "openstack" {
        let message = format!(
            "the configuration of {} has {size} bytes, and user data has room for {LARGEST_BOOT_DATA}",
            machine.name
        );
        let help = "move what only control planes need to `control-plane-patches`";
        return Err(vec![Problem::new("/flavour/settings", message).help(help)]);
    }
    Ok(Some(text))
}

fn ports(has_flannel: bool) -> Vec<Port> {
    use Audience::{Admin, Cluster};
    let mut ports = vec![
        declare::tcp("talos-api", 50000, Admin, NODES),
        declare::tcp("talos-trustd", 50001, Cluster, &[CONTROL_PLANE]),
        declare::tcp("kubernetes-api", 6443, Admin, &[CONTROL_PLANE]),
        declare::ports("etcd", Protocol::Tcp, 2379..=2380, Cluster, &[CONTROL_PLANE]),
        declare::tcp("kubelet", 10250, Cluster, NODES),
        declare::ports("icmp", Protocol::Icmp, 0..=0, Cluster, NODES),
    ];
    if has_flannel {
        ports.push(declare::udp("flannel", FLANNEL_PORT, Cluster, NODES));
    } else {
        // Only the user knows which ports their network plugin needs.
        ports.extend([
            declare::ports("cni-tcp", Protocol::Tcp, 1..=u16::MAX, Cluster, NODES),
            declare::ports("cni-udp", Protocol::Udp, 1..=u16::MAX, Cluster, NODES),
        ]);
    }
    ports
}

fn warnings(context: &Context) -> Answer<Vec<String>> {
    let machines = |role: &str| -> u32 {
        context.cluster.pools.iter().filter(|pool| pool.role == role).map(|pool| pool.size).sum()
    };
    let usual = [
        (machines(CONTROL_PLANE) == 2, "Talos refuses to upgrade itself on two control planes"),
        (
            machines(WORKER) == 0 && !context.settings.schedule_on_control_planes,
            "there are no workers, so workloads need `schedule-on-control-planes: true`",
        ),
    ];
    let usual = usual.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
    let unknown = context.unknown_machines()?.into_iter();
    let unknown =
        unknown.map(|name| format!("`machine-patches` names `{name}`, which no pool has"));
    Ok(usual.chain(unknown).chain(context.release.warning()).collect())
}
