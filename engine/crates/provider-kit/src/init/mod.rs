//! A provider's part of `engine init`, and the questions that providers share.

mod dialogue;

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use ipnet::IpNet;
use poolwright_model::Result;
use poolwright_model::failure::Doing;
use poolwright_model::provider::Artefacts;
use poolwright_model::text::printable;
use poolwright_model::units::{AddressRange, Size};
use poolwright_model::wit::common::{Inventory, Storage};
use secrecy::SecretString;

pub use self::dialogue::{Dialogue, Question, among, is_yes};

#[async_trait(?Send)]
pub trait Questions {
    /// Reaches the site, and only reads from it.
    async fn site(&self, dialogue: &mut Dialogue, artefacts: Arc<dyn Artefacts>) -> Result<Site>;
    fn place(&self, args: &PlaceFlags, site: &Inventory, dialogue: &mut Dialogue) -> Result<Place>;
}

#[derive(Debug, clap::Args)]
pub struct PlaceFlags {
    /// How many workers to start with
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    pub workers: u16,
    /// A Debian or Ubuntu template or image by name, or the URL of a cloud image
    #[arg(long, value_name = "NAME|URL")]
    pub image: Option<String>,
    /// The checksum of an image that is given by URL
    #[arg(long, value_name = "HEX")]
    pub sha256: Option<String>,
    /// The machines' network
    #[arg(long)]
    pub cidr: Option<IpNet>,
    /// A DNS server for the machines
    #[arg(long, value_name = "ADDRESS")]
    pub nameserver: Option<IpAddr>,
    /// Addresses that nothing else uses, as FIRST-LAST or a CIDR block: five more than the workers
    #[arg(long, value_name = "RANGE")]
    pub addresses: Option<AddressRange>,
}

/// The file beside the site file that takes a token which was typed in.
pub fn token_file(provider: &str) -> String {
    format!("{provider}.token")
}

/// The VIP, three control planes, and one that stands in while another is replaced.
pub const GROWING_ADDRESSES: u128 = 5;

/// Where the machines go.
#[derive(Clone)]
pub struct Place {
    /// The provider's part of the file.
    pub keys: String,
    pub cidr: IpNet,
    /// More of them than there are workers.
    pub addresses: AddressRange,
    /// The network on which the endpoint gets a public address.
    pub public: Option<String>,
}

/// A site that has answered.
pub struct Site {
    /// Its site file.
    pub text: String,
    /// A token that was typed in, and so is nowhere else.
    pub token: Option<SecretString>,
    pub inventory: Inventory,
}

/// A YAML string, whatever the text: JSON's strings are YAML's too.
pub fn quoted(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}

/// A path that still leads to its file from the site file's folder.
pub fn quoted_path(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).doing(format!("cannot find {}", path.display()))?;
    Ok(quoted(absolute.display()))
}

pub fn show(inventory: &Inventory) {
    let mut text = String::from("Found:\n");
    for host in &inventory.hosts {
        let mut facts = Vec::from_iter((!host.online).then(|| "offline".to_owned()));
        // A zone has no size of its own.
        if host.zone.is_none() && host.memory > 0 {
            facts.push(format!("{} cores, {}", host.cores, Size(host.memory).rounded()));
        }
        let free = |s: &Storage| format!("{} ({} free)", s.name, Size(s.free).rounded());
        let storages: Vec<String> = host.storages.iter().map(free).collect();
        for (kind, names) in [("storages", &storages), ("networks", &host.networks)] {
            facts.extend((!names.is_empty()).then(|| format!("{kind} {}", names.join(", "))));
        }
        text += &format!("  {}: {}\n", host.name, facts.join("; "));
    }
    let images =
        if inventory.images.is_empty() { "none".into() } else { inventory.images.join(", ") };
    eprintln!("{}  images: {}\n", printable(&text), printable(&images));
}

/// The value of the cluster file's `image`.
pub fn ask_image(
    args: &PlaceFlags,
    inventory: &Inventory,
    dialogue: &mut Dialogue,
) -> Result<String> {
    let is_url = |image: &str| image.starts_with("https://") || image.starts_with("http://");
    let suits =
        |name: &&String| ["debian", "ubuntu"].iter().any(|os| name.to_lowercase().contains(os));
    let question = Question::new(
        "--image",
        "Debian or Ubuntu image, by name or as a cloud image's URL",
        &args.image,
    )
    .suggest(inventory.images.iter().find(suits).cloned())
    .check(|image: &String| match is_url(image) {
        true => url::Url::parse(image).map(drop).map_err(|why| format!("this is no URL: {why}")),
        false => among(image, &inventory.images),
    });
    let image = dialogue.ask(question)?;
    if !is_url(&image) {
        return Ok(format!("{{ template: {} }}", quoted(image)));
    }
    let is_digest = |text: &String| {
        hex::decode_to_slice(text, &mut [0; 32]).map_err(|_| "expected 64 hex digits".to_owned())
    };
    let question = Question::new("--sha256", "SHA-256 of that file", &args.sha256);
    let sha256 = dialogue.ask(question.check(is_digest))?;
    Ok(format!("{{ url: {}, sha256: {} }}", quoted(image), quoted(sha256)))
}

/// Asks for a range in `cidr` that holds none of the addresses that are known to be `taken`.
pub fn ask_addresses(
    args: &PlaceFlags,
    cidr: IpNet,
    taken: &[IpAddr],
    suggestion: Option<AddressRange>,
    dialogue: &mut Dialogue,
) -> Result<AddressRange> {
    let (workers, roomy) = (args.workers, u128::from(args.workers) + GROWING_ADDRESSES);
    // A script may have only a small range to give. It gets a warning.
    let is_typed = args.addresses.is_none() && dialogue.is_attended();
    let check = |range: &AddressRange| {
        let edges = [cidr.network(), cidr.broadcast()];
        if !cidr.contains(&range.first()) || !cidr.contains(&range.last()) {
            Err(format!("{range} is not within {cidr}"))
        } else if let Some(address) = taken.iter().chain(&edges).find(|a| range.contains(**a)) {
            Err(format!("{range} holds {address}, which is not free"))
        } else if is_typed && range.count() < roomy {
            Err(format!("{range} is too small for the API, the control planes and the workers"))
        } else if range.count() <= workers.into() {
            Err(format!("{range} is too small for {} machines", u32::from(workers) + 1))
        } else {
            Ok(())
        }
    };
    let text = &format!("Free addresses, at least {roomy}, outside any DHCP range (FIRST-LAST)");
    dialogue
        .ask(Question::new("--addresses", text, &args.addresses).suggest(suggestion).check(check))
}
