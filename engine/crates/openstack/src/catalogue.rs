//! What a region offers to build machines from, and how the cluster file's names lead to it.
//!
//! The paths of the problems found here start at the pool.

use std::collections::{BTreeSet, HashSet};

use poolwright_model::hardware::{self, Hardware, ImageSource, NicSpec, PublicAccess, PublicKind};
use poolwright_model::mark::Owner;
use poolwright_model::text::suggest;
use poolwright_model::{Failure, Problem, Result};
use uuid::Uuid;

use crate::api::Api;
use crate::api::objects::{Flavor, Image, Network, Port, SecurityGroup, ServerGroup, Subnet};
use crate::keys;
use crate::mark::Owned;
use crate::options::{OpenstackKeys, Permission};

pub struct Catalogue {
    pub owner: Owner,
    pub region: String,
    pub project: String,
    pub flavors: Vec<Flavor>,
    pub images: Vec<Image>,
    pub networks: Vec<Network>,
    pub subnets: Vec<Subnet>,
    pub security_groups: Vec<SecurityGroup>,
    pub server_groups: Vec<ServerGroup>,
    /// What the cluster's own ports show that it may do, by the network's ID.
    shown: HashSet<(String, Permission)>,
}

impl Catalogue {
    pub async fn read(api: &Api, owner: &Owner) -> Result<Self> {
        let (flavors, images, networks, subnets, security_groups, server_groups) = tokio::try_join!(
            api.list(&[]),
            api.list(&[("limit", "1000")]),
            api.list(&[]),
            api.list(&[]),
            api.list_in_project(),
            async { Ok(api.server_groups().await?) },
        )?;
        Ok(Self {
            owner: owner.clone(),
            region: api.region.clone(),
            project: api.project.clone(),
            flavors,
            images,
            networks,
            subnets,
            security_groups,
            server_groups,
            shown: HashSet::new(),
        })
    }

    /// Glance lists no hidden image, and no community image of another project's.
    pub async fn add_images_by_id<'a>(
        &mut self,
        api: &Api,
        all: impl Iterator<Item = &'a Hardware>,
    ) -> Result<()> {
        let ids: BTreeSet<&str> = all.filter_map(|hardware| image_id(&hardware.image)).collect();
        for id in ids {
            if !self.images.iter().any(|image| image.id == id) {
                self.images.extend(api.get::<Image>(id).await?);
            }
        }
        Ok(())
    }

    pub fn learn_permissions(&mut self, ports: &[Port]) {
        let own = ports.iter().filter(|port| self.key_of(*port).is_some());
        let shown = own.flat_map(|port| {
            let has_pairs = !port.allowed_address_pairs.is_empty();
            // A cluster's control planes have fixed addresses.
            let all =
                [Some(Permission::FixedAddresses), has_pairs.then_some(Permission::AddressPairs)];
            all.into_iter().flatten().map(|permission| (port.network_id.clone(), permission))
        });
        self.shown = shown.collect();
    }

    pub fn is_shared(&self, network: &Network) -> bool {
        network.head.project_id != self.project
    }

    /// Neutron does not tell its policy, so the default one is taken to hold.
    pub fn permits(&self, nic: &NicSpec, permission: Permission) -> bool {
        let Ok(Some(network)) = self.network(nic) else { return true };
        !self.is_shared(network)
            || nic.network.openstack().allows.contains(&permission)
            || self.shown.contains(&(network.id().to_owned(), permission))
    }

    /// The IDs of the existing groups that the document names. A cluster's own are not among them.
    pub fn named_groups(&self, hardware: &Hardware) -> Result<BTreeSet<&str>, Problem> {
        let groups = self
            .security_groups
            .iter()
            .filter(|group| !group.head.description.starts_with("poolwright:"));
        let place = ("/openstack/security-groups", "security group");
        let find = |name: &String| {
            self.named(place, name, groups.clone(), |g| (&g.head.name, g.id())).map(Owned::id)
        };
        hardware.openstack().security_groups.iter().map(find).collect()
    }

    pub fn key_of<'a>(&self, item: &'a impl Owned) -> Option<&'a str> {
        item.key(&self.owner, &self.project)
    }

    /// The cluster's own item with this key. Should there be two, it is always the same one.
    pub fn own<'a, T: Owned>(&self, items: &'a [T], key: &str) -> Option<&'a T> {
        items.iter().filter(|item| self.key_of(*item) == Some(key)).min_by_key(|item| item.id())
    }

    /// Like [`Self::own`], for something that an earlier step of the run has made.
    pub fn made<'a, T: Owned>(&self, items: &'a [T], key: &str) -> Result<&'a T> {
        self.own(items, key).ok_or_else(|| missing(&self.region, key))
    }

    /// The one item with this name or ID. OpenStack does not keep names unique.
    pub fn named<'a, T>(
        &self,
        (path, what): (&str, &str),
        name: &str,
        items: impl Iterator<Item = &'a T> + Clone,
        identity: impl Fn(&'a T) -> (&'a str, &'a str),
    ) -> Result<&'a T, Problem> {
        let answers = |item: &&'a T| <[&str; 2]>::from(identity(item)).contains(&name);
        let region = &self.region;
        match items.clone().filter(answers).collect::<Vec<_>>()[..] {
            [one] => Ok(one),
            [] => Err(Problem::new(path, format!("region {region} has no {what} `{name}`"))
                .help(suggest(name, items.map(|item| identity(item).0)))),
            ref several => {
                let ids: Vec<&str> = several.iter().map(|item| identity(item).1).collect();
                Err(Problem::new(
                    path,
                    format!("region {region} has several {what}s named `{name}`"),
                )
                .help(format!("write the ID of one: {}", ids.join(", "))))
            }
        }
    }

    pub fn flavor(&self, hardware: &Hardware) -> Result<&Flavor, Problem> {
        let path = "/openstack/instance-type";
        let Some(name) = &hardware.openstack().instance_type else {
            return Err(Problem::new(path, "on OpenStack a pool needs `openstack.instance-type`")
                .help(suggest("", self.flavors.iter().map(|flavor| flavor.name.as_str()))));
        };
        self.named((path, "instance type"), name, self.flavors.iter(), |f| (&f.name, &f.id))
    }

    /// None: it has yet to be uploaded.
    pub fn image(&self, image: &hardware::Image) -> Result<Option<&Image>, Problem> {
        let mut active = self.images.iter().filter(|image| image.is_active());
        match &image.source {
            ImageSource::Template(name) => {
                self.named(("/image", "image"), name, active, |i| (&i.name, &i.id)).map(Some)
            }
            ImageSource::Disk(artefact) => {
                let key = keys::image(artefact, &image.properties);
                Ok(active.find(|image| self.key_of(*image) == Some(&key)))
            }
            ImageSource::Iso(_) => {
                Err(Problem::new("/image", "OpenStack cannot install from an ISO")
                    .help("use a disk image, or the name of a Glance image as `template`"))
            }
        }
    }

    /// None: it has yet to be made.
    pub fn network(&self, nic: &NicSpec) -> Result<Option<&Network>, Problem> {
        let Some(name) = &nic.network.openstack().network else {
            return Ok(self.own(&self.networks, &keys::network(nic)));
        };
        self.named(("/network", "network"), name, self.networks.iter(), |n| (&n.head.name, n.id()))
            .map(Some)
    }

    /// None: it has yet to be made.
    pub fn subnet(&self, nic: &NicSpec) -> Result<Option<&Subnet>, Problem> {
        let cidr = nic.network.cidr.trunc();
        let network = self.network(nic)?;
        Ok(network.and_then(|network| self.subnets_of(network).find(|subnet| subnet.cidr == cidr)))
    }

    pub fn subnets_of<'a>(
        &'a self,
        network: &'a Network,
    ) -> impl Iterator<Item = &'a Subnet> + Clone {
        self.subnets.iter().filter(|subnet| subnet.network_id == network.head.id)
    }

    pub fn external(&self, path: &str, name: &str) -> Result<&Network, Problem> {
        let external = self.networks.iter().filter(|network| network.external);
        self.named((path, "external network"), name, external, |n| (&n.head.name, n.id()))
    }

    /// The external network, and the subnets to ask for. With none, Neutron chooses.
    pub fn public(&self, access: &PublicAccess) -> Result<(&Network, Vec<&Subnet>), Problem> {
        let path = "/openstack/public";
        let network = self.external(path, &access.network)?;
        let all = self.subnets_of(network);
        let named = access.subnet.as_ref().map(|name| {
            self.named((path, "public subnet"), name, all.clone(), |s| (&s.head.name, s.id()))
        });
        let named = named.transpose()?;
        let families: &[&str] = match (access.kind, named) {
            (PublicKind::Floating | PublicKind::DualStack, None) => &[],
            (PublicKind::Floating | PublicKind::Ipv4, _) => &["IPv4"],
            (PublicKind::Ipv6, _) => &["IPv6"],
            (PublicKind::DualStack, _) => &["IPv4", "IPv6"],
        };
        let family = |subnet: &Subnet| if subnet.cidr.addr().is_ipv4() { "IPv4" } else { "IPv6" };
        if let Some(subnet) = named.filter(|subnet| !families.contains(&family(subnet))) {
            let (name, family) = (&subnet.head.name, family(subnet));
            return Err(Problem::new(
                path,
                format!("`kind` does not fit `{name}`, an {family} subnet"),
            ));
        }
        let choose = |wanted: &&str| {
            let fitting: Vec<_> = all.clone().filter(|subnet| family(subnet) == *wanted).collect();
            match (named.filter(|subnet| family(subnet) == *wanted), &fitting[..]) {
                (Some(one), _) | (None, &[one]) => Ok(one),
                _ => {
                    let (count, name, region) = (fitting.len(), &access.network, &self.region);
                    let choices =
                        suggest("", fitting.iter().map(|subnet| subnet.head.name.as_str()));
                    Err(Problem::new(
                        path,
                        format!("`{name}` has {count} {wanted} subnets in {region}"),
                    )
                    .help(format!("name one as `subnet`; {choices}")))
                }
            }
        };
        Ok((network, families.iter().map(choose).collect::<Result<_, _>>()?))
    }
}

pub fn image_id(image: &hardware::Image) -> Option<&str> {
    match &image.source {
        ImageSource::Template(name) if Uuid::try_parse(name).is_ok() => Some(name),
        _ => None,
    }
}

/// Something that the plan counted on was deleted while the run was under way.
pub fn missing(region: &str, key: &str) -> Failure {
    Failure::site(format!("{region}/{key} is missing")).help("run again to make it")
}

/// For a name that led somewhere when the plan was made, and no longer does.
pub fn failure(problem: Problem) -> Failure {
    Failure { help: problem.help, ..Failure::invalid(problem.message) }
}
