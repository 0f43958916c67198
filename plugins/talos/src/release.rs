//! The versions of Talos and Kubernetes, and which go together.

use std::ops::RangeInclusive;

use poolwright_sdk::{Answer, Problem};

const OLDEST: u32 = 7;
/// The one after it is tried, with this one's defaults.
const NEWEST: u32 = 14;
/// Talos 1.7 runs Kubernetes 1.25 to 1.30, and each release has moved both ends by one.
const KUBERNETES_AHEAD: RangeInclusive<u32> = 18..=23;
/// The versions that came with another minor version of etcd.
const NEW_ETCD: [u32; 2] = [11, 14];

#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub talos: &'a str,
    pub kubernetes: &'a str,
    pub kubernetes_minor: u32,
    pub minor: u32,
    /// The minor version whose defaults and layout the configuration has.
    pub defaults: u32,
}

impl<'a> Release<'a> {
    pub fn read(talos: &'a str, kubernetes: &'a str) -> Answer<Self> {
        let minor = minor_of(talos).filter(|minor| (OLDEST..=NEWEST + 1).contains(minor));
        let minor = minor.ok_or_else(|| {
            let message = format!("`{talos}` is not a supported version of Talos");
            let help = format!(
                "{}; the version of Kubernetes is `settings.kubernetes`",
                advice(&(OLDEST..=NEWEST))
            );
            vec![Problem::new("/flavour/version", message).help(help)]
        })?;
        let supported = minor + KUBERNETES_AHEAD.start()..=minor + KUBERNETES_AHEAD.end();
        let kubernetes_minor = minor_of(kubernetes).filter(|minor| supported.contains(minor));
        let kubernetes_minor = kubernetes_minor.ok_or_else(|| {
            let message = format!("Talos {talos} does not run Kubernetes `{kubernetes}`");
            vec![Problem::new("/flavour/settings/kubernetes", message).help(advice(&supported))]
        })?;
        Ok(Self { talos, kubernetes, kubernetes_minor, minor, defaults: minor.min(NEWEST) })
    }

    /// With the defaults of `version`, which is `v1.N` or an exact one.
    pub fn with_defaults_of(self, version: &str) -> Answer<Self> {
        let minor = minor_of(version).or_else(|| minor_of(&format!("{version}.0")));
        let minor =
            minor.filter(|minor| (OLDEST..=self.minor).contains(minor)).ok_or_else(|| {
                let message =
                    format!("Talos {} cannot have the defaults of `{version}`", self.talos);
                let help = format!("give a version from v1.{OLDEST} to v1.{}", self.minor);
                vec![Problem::new("/flavour/settings/defaults-version", message).help(help)]
            })?;
        Ok(Self { defaults: minor.min(NEWEST), ..self })
    }

    /// Whether the defaults are at least those of version 1.`minor`.
    pub fn since(&self, minor: u32) -> bool {
        self.defaults >= minor
    }

    /// Whether Kubernetes is set up by documents of its own, and not by the main one.
    pub fn has_documents(&self) -> bool {
        self.since(14)
    }

    /// The oldest minor version that takes these defaults and this Kubernetes, and upgrades to this
    /// version in one step.
    pub fn oldest_image(&self) -> u32 {
        self.defaults.max(self.kubernetes_minor - KUBERNETES_AHEAD.end()).max(self.minor - 1)
    }

    /// The oldest minor version whose etcd can join this one's.
    pub fn oldest_member(&self) -> u32 {
        NEW_ETCD.into_iter().rfind(|first| *first <= self.minor).unwrap_or(OLDEST)
    }

    /// The image of a Kubernetes component, such as `kube-proxy`.
    pub fn image(&self, component: &str) -> String {
        format!("registry.k8s.io/{component}:{}", self.kubernetes)
    }

    pub fn kubelet_image(&self) -> String {
        format!("ghcr.io/siderolabs/kubelet:{}", self.kubernetes)
    }

    pub fn warning(&self) -> Option<String> {
        (self.minor > NEWEST).then(|| {
            format!(
                "Talos {} is newer than this flavour, which knows 1.{OLDEST} to 1.{NEWEST}. Its \
                 range of Kubernetes is a guess: read its release notes",
                self.talos
            )
        })
    }
}

/// The version of Talos that an image's address or name shows, as `1.N.P`, and its `N`.
pub fn version_in(name: &str) -> Option<(&str, u32)> {
    let words = name.rsplit(|c: char| !c.is_ascii_digit() && c != '.');
    words.map(|word| word.trim_matches('.')).find_map(|word| {
        // Kubernetes' versions are far higher.
        Some((word, minor_of(&format!("v{word}")).filter(|minor| *minor <= NEWEST + 3)?))
    })
}

fn advice(minors: &RangeInclusive<u32>) -> String {
    format!("give an exact version from v1.{}.0 to v1.{}.x", minors.start(), minors.end())
}

/// The `N` of `v1.N.P`, which may end in a suffix such as `-beta.1`.
fn minor_of(version: &str) -> Option<u32> {
    let (numbers, suffix) = version.split_once('-').unwrap_or((version, ""));
    let (minor, patch) = numbers.strip_prefix("v1.")?.split_once('.')?;
    let is_number = |text: &str| text.parse().is_ok_and(|number: u32| number.to_string() == text);
    let is_tag = suffix.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    minor.parse().ok().filter(|_| is_number(minor) && is_number(patch) && is_tag)
}
