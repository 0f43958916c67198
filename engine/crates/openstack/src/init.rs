//! `engine init`'s questions for an OpenStack cloud. The cluster gets a network and a router of
//! its own, and a floating address for each machine and for the endpoint.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ipnet::{IpNet, Ipv4Net};
use poolwright_model::Result;
use poolwright_model::grants::Grants;
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::units::AddressRange;
use poolwright_model::wit::common::Inventory;
use poolwright_provider_kit::init::{
    Dialogue, Place, PlaceFlags, Question, Questions, Site, among, ask_addresses, ask_image,
    quoted, quoted_path, show,
};

use crate::Openstack;

const PRIVATE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 24));
/// The addresses at the start of the network that are left to the gateway and the cloud.
const SET_ASIDE: u128 = 10;

#[derive(Debug, clap::Args)]
#[group(id = "openstack", multiple = true, requires = "cloud")]
pub struct Flags {
    /// A cloud's name in clouds.yaml
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// Where clouds.yaml is, if not in one of its usual places
    #[arg(long, value_name = "FILE")]
    clouds_file: Option<PathBuf>,
    /// The machines' flavor, with at least 2 cores and 4 GiB
    #[arg(long, value_name = "NAME")]
    instance_type: Option<String>,
    /// The network that has the floating addresses
    #[arg(long, value_name = "NAME")]
    external_network: Option<String>,
    /// Who may reach SSH and the Kubernetes API. It must include this computer
    #[arg(long, value_name = "CIDR")]
    admin_access: Option<IpNet>,
}

#[async_trait(?Send)]
impl Questions for Flags {
    async fn site(&self, _: &mut Dialogue, artefacts: Arc<dyn Artefacts>) -> Result<Site> {
        site(self, artefacts).await
    }

    fn place(&self, args: &PlaceFlags, site: &Inventory, dialogue: &mut Dialogue) -> Result<Place> {
        place(self, args, site, dialogue)
    }
}

async fn site(flags: &Flags, artefacts: Arc<dyn Artefacts>) -> Result<Site> {
    // Every other flag of the group requires it.
    let cloud = flags.cloud.as_deref().unwrap_or_default();
    let clouds_file = flags.clouds_file.as_deref();
    let provider = Openstack::new(Some(cloud), clouds_file, &Grants::default(), artefacts)?;
    let inventory = provider.inventory().await?;
    show(&inventory);
    let mut text = format!("openstack:\n  cloud: {}\n", quoted(cloud));
    if let Some(path) = clouds_file {
        text += &format!("  clouds-file: {}\n", quoted_path(path)?);
    }
    Ok(Site { text, token: None, inventory })
}

fn place(
    flags: &Flags,
    args: &PlaceFlags,
    inventory: &Inventory,
    dialogue: &mut Dialogue,
) -> Result<Place> {
    let networks: Vec<String> =
        inventory.hosts.iter().flat_map(|host| host.networks.clone()).collect();
    let sounds_external =
        |name: &&String| ["ext", "public"].iter().any(|w| name.to_lowercase().contains(w));
    let external = dialogue.ask(
        Question::new("--external-network", "External network", &flags.external_network)
            .suggest(networks.iter().find(sounds_external).cloned())
            .check(|name| among(name, &networks)),
    )?;
    let text = "Flavor, with at least 2 cores and 4 GiB";
    let instance_type =
        dialogue.ask(Question::new("--instance-type", text, &flags.instance_type))?;
    let text = "Who may reach SSH and the API, this computer included (CIDR)";
    let admins = dialogue.ask(Question::new("--admin-access", text, &flags.admin_access))?.trunc();

    let has_room = |cidr: &IpNet| match AddressRange::from(*cidr).count() >= 32 {
        true => Ok(()),
        false => Err(format!("{cidr} has fewer than 32 addresses")),
    };
    let question = Question::new("--cidr", "The cluster's own network (CIDR)", &args.cidr);
    let cidr = dialogue.ask(question.suggest(Some(PRIVATE)).check(has_room))?.trunc();
    // The lower half is the machines', and the cloud allocates from the upper.
    let block = AddressRange::from(cidr);
    let span = |first, last| AddressRange::new(block.nth(first)?, block.nth(last)?);
    let (half, gateway) = (block.count() / 2, block.nth(1).unwrap_or(cidr.addr()));
    let dhcp = span(half, block.count() - 2).unwrap_or(block);
    let taken = [gateway, dhcp.first(), dhcp.last()];
    let addresses = ask_addresses(args, cidr, &taken, span(SET_ASIDE, half - 1), dialogue)?;
    let image = ask_image(args, inventory, dialogue)?;

    let nameservers =
        args.nameserver.map(|server| format!("    nameservers: [{}]\n", quoted(server)));
    let nameservers = nameservers.unwrap_or_default();
    let (admins, network, gateway, dhcp) =
        (quoted(admins), quoted(cidr), quoted(gateway), quoted(dhcp));
    let public = Some(external.clone());
    let (external, instance_type) = (quoted(external), quoted(instance_type));
    let keys = format!(
        "# Who may reach SSH and the API. The computer that runs the engine must be among them.
admin-access: [{admins}]
networks:
  private:
    cidr: {network}
    gateway: {gateway}
{nameservers}    openstack: {{ router: {external}, dhcp-range: {dhcp} }}
# What every machine gets, unless its pool says otherwise.
defaults:
  image: {image}
  openstack:
    instance-type: {instance_type}
    provider-id: plain
    public: {{ network: {external}, kind: floating }}
"
    );
    Ok(Place { keys, cidr, addresses, public })
}
