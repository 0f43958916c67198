//! `engine init`'s questions for a Proxmox site.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ipnet::IpNet;
use poolwright_model::failure::Doing;
use poolwright_model::grants::Grants;
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::text::printable;
use poolwright_model::units::AddressRange;
use poolwright_model::wit::common::{Host, Inventory};
use poolwright_model::{Failure, Result};
use poolwright_provider_kit::init::{
    Dialogue, Place, PlaceFlags, Question, Questions, Site, among, ask_addresses, ask_image,
    quoted, quoted_path, show, token_file,
};
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use crate::api::tls::parse_fingerprint;
use crate::options::KEY;
use crate::{
    Proxmox, ProxmoxCredentials, ProxmoxSite, Trust, format_fingerprint, presented_certificate,
};

#[derive(Debug, clap::Args)]
#[group(id = "proxmox", multiple = true)]
pub struct Flags {
    /// A Proxmox host, as a name, an address or a URL
    #[arg(help_heading = None)]
    address: Option<String>,
    /// The variable that holds the API token, USER@REALM!NAME=SECRET [default: PROXMOX_VE_API_TOKEN]
    #[arg(long, value_name = "VARIABLE", conflicts_with = "token_file")]
    token_env: Option<String>,
    /// The file that holds the API token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The SHA-256 fingerprint of the host's certificate
    #[arg(long, value_name = "HEX", value_parser = fingerprint, conflicts_with = "ca_file")]
    fingerprint: Option<[u8; 32]>,
    /// The authority that signed the host's certificate, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The storage of the machines' disks
    #[arg(long)]
    storage: Option<String>,
    /// The bridge or VNet that the machines are on
    #[arg(long)]
    bridge: Option<String>,
    /// The network's gateway
    #[arg(long, value_name = "ADDRESS")]
    gateway: Option<IpAddr>,
}

fn fingerprint(text: &str) -> Result<[u8; 32], &'static str> {
    parse_fingerprint(text).ok_or("expected 32 pairs of hex digits")
}

#[async_trait(?Send)]
impl Questions for Flags {
    async fn site(&self, dialogue: &mut Dialogue, artefacts: Arc<dyn Artefacts>) -> Result<Site> {
        site(self, dialogue, artefacts).await
    }

    fn place(&self, args: &PlaceFlags, site: &Inventory, dialogue: &mut Dialogue) -> Result<Place> {
        place(self, args, site, dialogue)
    }
}

async fn site(
    flags: &Flags,
    dialogue: &mut Dialogue,
    artefacts: Arc<dyn Artefacts>,
) -> Result<Site> {
    let question =
        Question::new("a Proxmox address, or --cloud", "Address of a Proxmox host", &flags.address)
            .check(|address| endpoint(address).map(drop).map_err(|failure| failure.message));
    let endpoint = endpoint(&dialogue.ask(question)?)?;
    let origin = quoted(endpoint.origin().ascii_serialization());
    let (trust, trust_key) = trust(flags, &endpoint, dialogue).await?;
    loop {
        let (token, token_key, typed) = token(flags, dialogue)?;
        let credentials = ProxmoxCredentials::Token(token.clone());
        let (endpoint, trust) = (endpoint.clone(), trust.clone());
        let site = ProxmoxSite::new(endpoint, credentials, trust);
        match look(&site, dialogue, &artefacts).await {
            Ok(inventory) => {
                let text = format!("proxmox:\n  endpoint: {origin}\n  {token_key}\n{trust_key}");
                return Ok(Site { text, token: typed.then_some(token), inventory });
            }
            Err(failure) if typed => (dialogue.show_failure)(&failure),
            Err(failure) => return Err(failure),
        }
        if !dialogue.confirm("Type the token again?")? {
            return Err(Failure::site("nothing was written, as the site could not be read"));
        }
    }
}

/// Shows the site, and what the token lacks there.
async fn look(
    site: &ProxmoxSite,
    dialogue: &mut Dialogue,
    artefacts: &Arc<dyn Artefacts>,
) -> Result<Inventory> {
    loop {
        let proxmox = Proxmox::new(site, &Grants::default(), artefacts.clone())?;
        let inventory = proxmox.inventory().await?;
        show(&inventory);
        let commands = proxmox.commands_for_missing_privileges().await?;
        if commands.is_empty() {
            return Ok(inventory);
        }
        eprintln!("The token lacks privileges. To grant them, run as root on a Proxmox host:\n");
        eprintln!("  {}\n", printable(&commands.join("\n  ")));
        if !dialogue.confirm("Look again, now that you have run them?")? {
            return Ok(inventory);
        }
    }
}

/// A bare host gets Proxmox's own port. A URL is taken at its word, less its path.
fn endpoint(address: &str) -> Result<Url> {
    let invalid =
        || Failure::invalid("the address is neither a host nor a URL like `https://pve1:8006`");
    let url = match address.parse() {
        Ok(IpAddr::V6(address)) => format!("https://[{address}]:8006"),
        _ if address.contains("://") => address.to_owned(),
        _ => match address.split('/').next().unwrap_or_default() {
            host if host.contains(':') && !host.ends_with(']') => format!("https://{host}"),
            host => format!("https://{host}:8006"),
        },
    };
    let url = Url::parse(&url).map_err(|_| invalid())?;
    Url::parse(&url.origin().ascii_serialization()).map_err(|_| invalid())
}

/// With the site file's line for it.
async fn trust(flags: &Flags, endpoint: &Url, dialogue: &mut Dialogue) -> Result<(Trust, String)> {
    if let Some(path) = &flags.ca_file {
        let pem = fs::read(path).doing(format!("cannot read {}", path.display()))?;
        return Ok((Trust::Authority(pem), format!("  ca-file: {}\n", quoted_path(path)?)));
    }
    let pinned = match flags.fingerprint {
        Some(fingerprint) => fingerprint,
        None if endpoint.scheme() == "http" => return Ok((Trust::System, String::new())),
        None => {
            let presented = presented_certificate(endpoint).await?;
            if presented.trusted {
                return Ok((Trust::System, String::new()));
            }
            let shown = format_fingerprint(&presented.fingerprint);
            eprintln!("The host's certificate has this fingerprint:\n\n  {shown}\n");
            if !dialogue.confirm("Does `pvenode cert info` on the host show the same?")? {
                return Err(Failure::invalid(
                    "the fingerprint is not confirmed, so the token was not sent",
                )
                .help("compare it with `pvenode cert info` on the host, then pass --fingerprint"));
            }
            presented.fingerprint
        }
    };
    let line = format!("  fingerprint: {}\n", quoted(format_fingerprint(&pinned)));
    Ok((Trust::Fingerprint(vec![pinned]), line))
}

/// With the site file's key for it, and whether it was typed in.
fn token(flags: &Flags, dialogue: &mut Dialogue) -> Result<(SecretString, String, bool)> {
    if let Some(path) = &flags.token_file {
        let token = fs::read_to_string(path).doing(format!("cannot read {}", path.display()))?;
        return Ok((token.into(), format!("token-file: {}", quoted_path(path)?), false));
    }
    let variable = flags.token_env.as_deref().unwrap_or("PROXMOX_VE_API_TOKEN");
    if let Some(token) = std::env::var(variable).ok().filter(|token| !token.is_empty()) {
        return Ok((token.into(), format!("token-env: {}", quoted(variable)), false));
    }
    // The name is not repeated, in case the token itself was given in its place.
    if flags.token_env.is_some() {
        return Err(Failure::invalid("--token-env names no variable that is set"));
    }
    let token = dialogue.secret("API token (USER@REALM!NAME=SECRET)")?.ok_or_else(|| {
        Failure::unauthorized("there is no API token")
            .help(format!("set {variable}, or pass --token-file"))
    })?;
    Ok((token, format!("token-file: {}", token_file(KEY)), true))
}

/// A host's own place on one of its bridges.
#[derive(Clone, Copy, Deserialize)]
struct Attachment {
    cidr: Option<IpNet>,
    gateway: Option<IpAddr>,
}

fn attachment(host: &Host, bridge: &str) -> Option<Attachment> {
    #[derive(Deserialize)]
    struct Extra {
        bridges: BTreeMap<String, Attachment>,
    }
    serde_json::from_str::<Extra>(&host.extra).ok()?.bridges.remove(bridge)
}

/// Suggests the name that most hosts have, the first of those by `rank`.
fn pick<R: Ord>(
    dialogue: &mut Dialogue,
    question: Question<String>,
    what: &str,
    names: &[String],
    rank: impl Fn(&String) -> R,
) -> Result<String> {
    let hosts = |name: &String| names.iter().filter(|other| *other == name).count();
    let Some(best) = names.iter().min_by_key(|name| (std::cmp::Reverse(hosts(name)), rank(name)))
    else {
        return Err(Failure::unauthorized(format!("the token sees no {what}"))
            .help("grant it any privileges that are listed above, then run this again"));
    };
    dialogue.ask(question.suggest(Some(best.clone())).check(|name| among(name, names)))
}

fn place(
    flags: &Flags,
    args: &PlaceFlags,
    inventory: &Inventory,
    dialogue: &mut Dialogue,
) -> Result<Place> {
    let hosts = &inventory.hosts;
    let storages = || hosts.iter().flat_map(|host| &host.storages);
    let names: Vec<String> = storages().map(|storage| storage.name.clone()).collect();
    let room =
        |name: &String| storages().find(|s| s.name == *name).map(|s| std::cmp::Reverse(s.free));
    let question = Question::new("--storage", "Storage for disks", &flags.storage);
    let storage = pick(dialogue, question, "storage for disks", &names, room)?;

    let names: Vec<String> = hosts.iter().flat_map(|host| host.networks.clone()).collect();
    let attached =
        |bridge: &str| Vec::from_iter(hosts.iter().filter_map(|host| attachment(host, bridge)));
    let has_no_way_out = |bridge: &String| attached(bridge).iter().all(|a| a.gateway.is_none());
    let question = Question::new("--bridge", "Bridge", &flags.bridge);
    let bridge = pick(dialogue, question, "bridge", &names, has_no_way_out)?;

    let attached = attached(&bridge);
    let has_room = |cidr: &IpNet| match AddressRange::from(*cidr).count() >= 8 {
        true => Ok(()),
        false => Err(format!("{cidr} is too small; give the whole network, as in 192.168.0.0/24")),
    };
    let question =
        Question::new("--cidr", "Network on that bridge (CIDR)", &args.cidr).check(has_room);
    let cidr = dialogue
        .ask(question.suggest(attached.iter().find_map(|a| Some(a.cidr?.trunc()))))?
        .trunc();
    let on_link = |gateway: &IpAddr| match cidr.contains(gateway) {
        true => Ok(()),
        false => Err(format!("{gateway} is not within {cidr}")),
    };
    let question = Question::new("--gateway", "Gateway", &flags.gateway).check(on_link);
    // The hosts' own gateway, or else the address that most networks give theirs.
    let known = attached.iter().filter_map(|a| a.gateway).find(|gateway| cidr.contains(gateway));
    let gateway = dialogue.ask(question.suggest(known.or(AddressRange::from(cidr).nth(1))))?;
    let question = Question::new("--nameserver", "DNS server", &args.nameserver);
    let nameserver = dialogue.ask(question.suggest(Some(gateway)))?;
    let own_addresses = attached.iter().filter_map(|a| Some(a.cidr?.addr()));
    let taken: Vec<IpAddr> = own_addresses.chain([gateway, nameserver]).collect();
    let addresses = ask_addresses(args, cidr, &taken, None, dialogue)?;
    let image = ask_image(args, inventory, dialogue)?;

    let (network, gateway, nameserver) = (quoted(cidr), quoted(gateway), quoted(nameserver));
    let (bridge, storage) = (quoted(bridge), quoted(storage));
    let keys = format!(
        "networks:
  lan:
    cidr: {network}
    gateway: {gateway}
    nameservers: [{nameserver}]
    bridge: {bridge}
# What every machine gets, unless its pool says otherwise.
defaults:
  cores: 2
  memory: 4GiB
  disk: 20GiB
  storage: {storage}
  image: {image}
"
    );
    Ok(Place { keys, cidr, addresses, public: None })
}

#[cfg(test)]
mod tests {
    use super::endpoint;

    #[test]
    fn an_address_may_be_given_in_any_usual_way() {
        for (address, url) in [
            ("pve1", "https://pve1:8006/"),
            ("pve1:443", "https://pve1/"),
            ("pve1/api2/json", "https://pve1:8006/"),
            ("2001:db8::1", "https://[2001:db8::1]:8006/"),
            ("[2001:db8::1]:9000", "https://[2001:db8::1]:9000/"),
            ("https://root:secret@pve1:8006/#v1:0:18", "https://pve1:8006/"),
        ] {
            assert_eq!(endpoint(address).unwrap().as_str(), url);
        }
        assert!(endpoint("two words").is_err());
    }
}
