//! The services of a cloud that are used, and how a catalogue names them.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Compute,
    Network,
    Image,
    Volume,
    Balancer,
}

impl Service {
    pub const ALL: [Self; 5] =
        [Self::Compute, Self::Network, Self::Image, Self::Volume, Self::Balancer];

    /// Its types in a catalogue, the preferred one first.
    pub fn types(self) -> &'static [&'static str] {
        match self {
            Self::Compute => &["compute"],
            Self::Network => &["network"],
            Self::Image => &["image"],
            Self::Volume => &["block-storage", "volumev3", "volume"],
            Self::Balancer => &["load-balancer"],
        }
    }

    pub fn name(self) -> &'static str {
        self.types()[0]
    }

    /// Catalogues and overrides give addresses with and without the version.
    pub fn with_version(self, url: &str, project: &str) -> String {
        let is_version =
            |part: &str| part.strip_prefix('v').is_some_and(|n| n.parse::<f32>().is_ok());
        let version = match self {
            Self::Volume if url.ends_with("/v3") => return format!("{url}/{project}"),
            _ if url.split('/').skip(3).any(is_version) => return url.to_owned(),
            Self::Compute => "v2.1",
            Self::Network => "v2.0",
            Self::Image | Self::Balancer => "v2",
            Self::Volume => &format!("v3/{project}"),
        };
        format!("{url}/{version}")
    }
}
