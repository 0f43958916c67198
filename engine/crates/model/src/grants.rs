//! What a site lets a document or a plugin ask for.

use std::net::IpAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::provider_keys::ProviderKeys;
use crate::units::{AddressRange, Mac};

/// A list that is left out grants everything of its kind, except local paths and variables.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct Grants {
    /// Proxmox hosts, or OpenStack regions.
    pub hosts: Option<Vec<String>>,
    pub storages: Option<Vec<String>>,
    /// Templates and images, by name.
    pub images: Option<Vec<String>>,
    /// Bridges, or OpenStack networks.
    pub networks: Option<Vec<String>>,
    /// VLAN tags; 0 stands for untagged.
    pub vlans: Option<Vec<u16>>,
    /// The addresses that machines may have and that the engine may connect to.
    pub addresses: Option<Vec<AddressRange>>,

    /// The MACs that a document may choose. Those that the engine chooses need no grant.
    pub macs: Option<Vec<MacRange>>,

    /// Prefixes of the URLs that the engine may fetch.
    pub urls: Option<Vec<String>>,
    /// Helm charts, as `REPO/NAME`, or the repositories and registries that hold them. If it
    /// is left out, `urls` decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charts: Option<Vec<String>>,
    /// Where a document's plugins may come from, as `oci://HOST` or `oci://HOST/PATH`. If it is
    /// left out, `urls` decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registries: Option<Vec<String>>,
    /// The folder of a plan program that the operator ran. Its document may name the plugins there.
    #[serde(skip)]
    pub plugin_folder: Option<PathBuf>,
    /// Files and folders that a plan program's document may name.
    pub paths: Vec<PathBuf>,
    /// Environment variables that a plan program's document may name.
    pub variables: Vec<String>,
    /// The grants that providers bring. They add them to the schema, which refuses unknown keys.
    #[serde(flatten)]
    #[schemars(skip)]
    pub providers: ProviderKeys,
}

/// MACs, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MacRange {
    pub first: Mac,
    pub last: Mac,
}

impl MacRange {
    /// The MACs that both have.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Self { first, last })
    }
}

impl Grants {
    pub fn allows_macs(&self, wanted: MacRange) -> bool {
        let covers = |range: &MacRange| range.meet(&wanted) == Some(wanted);
        self.macs.as_ref().is_none_or(|ranges| ranges.iter().any(covers))
    }

    pub fn allows_address(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.addresses.as_ref().is_none_or(|ranges| ranges.iter().any(|r| r.contains(address)))
    }

    pub fn allows_chart(&self, chart: &str) -> bool {
        self.allows_among(&self.charts, chart)
    }

    pub fn allows_registry(&self, repository: &str) -> bool {
        self.allows_among(&self.registries, repository)
    }

    /// `wanted` is in normal form, and a grant matches whole segments of it.
    fn allows_among(&self, granted: &Option<Vec<String>>, wanted: &str) -> bool {
        let covers = |grant: &String| {
            let rest = wanted.strip_prefix(grant.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        match granted {
            Some(grants) => grants.iter().any(covers),
            None => self.allows_url(&wanted.replacen("oci://", "https://", 1)),
        }
    }

    /// A prefix matches whole path segments of the normalised URL, so `https://a.example` does not
    /// grant `https://a.example.org`.
    pub fn allows_url(&self, url: &str) -> bool {
        let Ok(url) = url::Url::parse(url) else { return false };
        // Some servers read these as steps through folders, after our normalising.
        let path = url.path().to_ascii_lowercase();
        let is_plain = !["%2f", "%5c", "..;"].iter().any(|trick| path.contains(trick));
        let under = |prefix: &String| {
            let Ok(prefix) = url::Url::parse(prefix) else { return false };
            let rest = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
            url.origin() == prefix.origin()
                && (is_plain || prefix.path() == "/")
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        matches!(url.scheme(), "http" | "https")
            && self.urls.as_ref().is_none_or(|prefixes| prefixes.iter().any(under))
    }
}

/// Whether `wanted` is in a list of grants that may have been left out.
pub fn allows<T: PartialEq<W>, W: ?Sized>(granted: &Option<Vec<T>>, wanted: &W) -> bool {
    granted.as_ref().is_none_or(|granted| granted.iter().any(|item| item == wanted))
}

/// What both lists grant, where `meet` gives what two items have in common.
pub fn common<T: Clone>(
    own: Option<Vec<T>>,
    site: &Option<Vec<T>>,
    meet: impl Fn(&T, &T) -> Option<T>,
) -> Option<Vec<T>> {
    let (Some(own), Some(site)) = (&own, site) else { return own.or_else(|| site.clone()) };
    Some(own.iter().flat_map(|a| site.iter().filter_map(|b| meet(a, b))).collect())
}

/// The position of the first of `ours` that `overlaps` one of `theirs`.
pub fn first_shared<T>(
    ours: &Option<Vec<T>>,
    theirs: &Option<Vec<T>>,
    overlaps: fn(&T, &T) -> bool,
) -> Option<usize> {
    ours.iter().flatten().position(|a| theirs.iter().flatten().any(|b| overlaps(a, b)))
}
