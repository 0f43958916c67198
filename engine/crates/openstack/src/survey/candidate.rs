//! Whether a region has what a pool asks for.

use std::collections::BTreeSet;

use poolwright_model::Problem;
use poolwright_model::cluster::Pool;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::hardware::{Hardware, ImageSource, NicSpec, PublicKind};
use poolwright_model::units::AddressRange;
use poolwright_model::wit::placing::Candidate;

use super::region::Region;
use crate::catalogue::Catalogue;
use crate::machine::wiring::MOST_NICS;
use crate::options::OpenstackKeys;
use crate::volumes;

/// Nova takes 50, and one is ours.
const MOST_TAGS: usize = 49;
const LONGEST_TAG: usize = 60;

/// Puts the pool's path in front of a path that starts at the pool.
fn under(pool_path: &str, problem: Problem) -> Problem {
    if problem.path.starts_with("/networks/") {
        return problem;
    }
    Problem { path: format!("{pool_path}{}", problem.path), ..problem }
}

pub fn on(
    region: &Region,
    grants: &Grants,
    pool: &Pool,
    host: &str,
) -> Result<Candidate, Vec<Problem>> {
    let (catalogue, hardware) = (&region.catalogue, pool.hardware_on(host));
    let mut problems = unsupported(hardware);
    let ungranted = ungranted(grants, hardware);
    // What is not granted is not looked up, so that no message tells of it.
    if ungranted.is_empty() {
        problems.extend(boot(region, hardware).err());
        problems.extend(hardware.nics.iter().filter_map(|nic| network(catalogue, nic).err()));
        problems.extend(public(catalogue, hardware).err());
    }
    problems.extend(ungranted);
    match catalogue.flavor(hardware) {
        Ok(flavor) if problems.is_empty() => Ok(Candidate {
            host: host.to_owned(),
            cores: flavor.vcpus,
            memory: flavor.ram << 20,
            disks: Vec::new(),
        }),
        flavor => {
            let all = flavor.err().into_iter().chain(problems);
            Err(all.map(|problem| under(&pool.path, problem)).collect())
        }
    }
}

/// What also changes on machines that exist, and so must be right when none is made.
pub fn live_options(region: &Region, pool: &Pool) -> Result<(), Problem> {
    let (catalogue, hardware) = (&region.catalogue, &pool.hardware);
    let mut types =
        hardware.data_disks.iter().map(|disk| region.storage.type_of(catalogue, hardware, disk));
    let slots = BTreeSet::from_iter(hardware.data_disks.iter().map(|disk| disk.slot));
    let shared_slot = (slots.contains(&0) || slots.len() < hardware.data_disks.len()).then(|| {
        Problem::new(
            "/data-disks",
            "on OpenStack, each disk needs a `slot` of its own, whatever its bus",
        )
    });
    let problem = shared_slot
        .or(catalogue.named_groups(hardware).err())
        .or_else(|| types.find_map(Result::err));
    problem.map_or(Ok(()), |problem| Err(under(&pool.path, problem)))
}

fn unsupported(hardware: &Hardware) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut refuse = |path: &str, what: &str, help: &str| {
        problems.push(Problem::new(path, format!("{what} on OpenStack")).help(help));
    };
    if hardware.nics.len() > MOST_NICS {
        refuse("/nics", &format!("a machine has at most {MOST_NICS} NICs"), "remove some");
    }
    for nic in &hardware.nics {
        let network = format!("/networks/{}", nic.name);
        if nic.first_mac.is_some() || !nic.macs.is_empty() {
            refuse("", "MACs cannot be chosen", "remove them, and use `addressing: static`");
        }
        if nic.network.vlan.is_some() {
            let help = "name a network that is on the VLAN as `openstack.network`";
            refuse(&format!("{network}/vlan"), "a VLAN cannot be chosen", help);
        }
        if nic.network.search_domain.is_some() {
            refuse(
                &format!("{network}/search-domain"),
                "a subnet has no search domain",
                "remove it",
            );
        }
    }
    if hardware.tags.len() > MOST_TAGS {
        refuse("/tags", &format!("a machine has at most {MOST_TAGS} tags"), "remove some");
    }
    for tag in &hardware.tags {
        if tag.is_empty() || tag.chars().count() > LONGEST_TAG || tag.contains(['/', ',']) {
            let help = format!("a tag has 1 to {LONGEST_TAG} characters, and no `/` or `,`");
            refuse("/tags", &format!("`{tag}` cannot be a tag"), &help);
        }
    }
    problems
}

fn ungranted(grants: &Grants, hardware: &Hardware) -> Vec<Problem> {
    let refusal =
        |path, what, name| Problem::new(path, format!("the site does not grant {what} `{name}`"));
    let options = hardware.nics.iter().map(|nic| nic.network.openstack());
    let networks = options.flat_map(|options| options.network.iter().chain(&options.router));
    let networks =
        networks.chain(hardware.openstack().public.as_ref().map(|access| &access.network));
    let mut problems: Vec<Problem> = networks
        .filter(|name| !allows(&grants.networks, *name))
        .map(|name| refusal("/network", "network", name))
        .collect();
    if let ImageSource::Template(name) = &hardware.image.source
        && !allows(&grants.images, name)
    {
        problems.push(refusal("/image", "image", name));
    }
    problems
}

fn boot(region: &Region, hardware: &Hardware) -> Result<(), Problem> {
    let catalogue = &region.catalogue;
    let image = catalogue.image(&hardware.image)?;
    let Ok(flavor) = catalogue.flavor(hardware) else { return Ok(()) };
    let is_on_volume = volumes::boots_from_volume(hardware, flavor);
    for disk in volumes::disks(hardware, is_on_volume) {
        region.storage.type_of(catalogue, hardware, disk)?;
    }
    let Some(image) = image else { return Ok(()) };
    let (path, name) = ("/openstack/instance-type", &flavor.name);
    let (path_of_disk, disk) = if is_on_volume {
        ("/disk", volumes::gibibytes(&hardware.root))
    } else {
        (path, flavor.disk)
    };
    let needed = image.min_disk.max(image.virtual_size.div_ceil(1 << 30));
    if needed <= disk && image.min_ram <= flavor.ram {
        return Ok(());
    }
    Err(Problem::new(
        if needed > disk { path_of_disk } else { path },
        format!(
            "image `{}` needs {needed} GiB of disk and {} MiB of memory, and a machine of `{name}` has {disk} and {}",
            image.name, image.min_ram, flavor.ram
        ),
    ))
}

pub fn network(catalogue: &Catalogue, nic: &NicSpec) -> Result<(), Problem> {
    let (path, cidr) = (format!("/networks/{}", nic.name), nic.network.cidr);
    let at_network = |problem| Problem { path: format!("{path}/openstack/network"), ..problem };
    let network = catalogue.network(nic).map_err(at_network)?;
    let subnet = catalogue.subnet(nic)?;
    if let (Some(network), None) = (network, subnet) {
        let range = AddressRange::from(cidr);
        if let Some(other) = catalogue.subnets_of(network).find(|s| range.overlaps(&s.cidr.into()))
        {
            let (name, region) = (&network.head.name, &catalogue.region);
            let message = format!("{cidr} overlaps subnet {} of `{name}` in {region}", other.cidr);
            return Err(Problem::new(format!("{path}/cidr"), message)
                .help("write that subnet's CIDR to use it, or one beside it to have one made"));
        }
    }
    let foreign = subnet.filter(|subnet| catalogue.key_of(*subnet).is_none());
    if let Some(subnet) = foreign
        && let Some(gateway) = nic.network.gateway
        && subnet.settings.gateway_ip != Some(gateway)
    {
        let actual = subnet.settings.gateway_ip.map_or("none".to_owned(), |ip| ip.to_string());
        let message =
            format!("the gateway of the existing subnet {cidr} is {actual}, not {gateway}");
        return Err(Problem::new(format!("{path}/gateway"), message));
    }
    if let Some(external) = &nic.network.openstack().router {
        let path = format!("{path}/openstack/router");
        catalogue.external(&path, external)?;
        if nic.network.gateway.is_none() {
            return Err(Problem::new(path, "a router needs an address on its network")
                .help("set the network's `gateway`"));
        }
    }
    Ok(())
}

fn public(catalogue: &Catalogue, hardware: &Hardware) -> Result<(), Problem> {
    let (Some(access), Some(nic)) = (&hardware.openstack().public, hardware.nics.first()) else {
        return Ok(());
    };
    let (path, name) = ("/openstack/public", &access.network);
    let (network, _) = catalogue.public(access)?;
    if access.kind != PublicKind::Floating {
        if network.port_security_enabled == Some(false) {
            return Err(Problem::new(
                path,
                format!("`{name}` applies no security groups to its ports"),
            )
            .help("use `kind: floating`, so that the admin APIs are not open to everyone"));
        }
        return Ok(());
    }
    route_to(catalogue, nic, path, name)
}

/// Whether a floating address from the network `name` could reach the NIC's.
pub fn route_to(
    catalogue: &Catalogue,
    nic: &NicSpec,
    path: &str,
    name: &String,
) -> Result<(), Problem> {
    // A subnet that someone else made may have a router that this project cannot see.
    let subnet = catalogue.subnet(nic).ok().flatten();
    let is_foreign = subnet.is_some_and(|subnet| catalogue.key_of(subnet).is_none());
    if !is_foreign && nic.network.openstack().router.as_ref() != Some(name) {
        return Err(Problem::new(path, format!("a floating address needs a router to `{name}`"))
            .help(format!("set `openstack.router: {name}` on network `{}`", nic.name)));
    }
    Ok(())
}
