//! A release of k3s, such as `v1.34.1+k3s1`.

use poolwright_sdk::linux::check::kubernetes_minor;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Release {
    pub minor: u32,
    patch: u32,
    build: u32,
}

/// What a release's etcd means for the step from etcd 3.5 to 3.6.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Etcd {
    /// Before 3.5.26. Its data may name removed members, which 3.6 brings back.
    Unpatched,
    /// 3.5.26, which mends such data.
    Patched,
    /// 3.6 or later.
    Newer,
}

impl Release {
    pub(crate) fn etcd(self) -> Etcd {
        match (self.minor, self.patch, self.build) {
            release if release >= (33, 11, 0) => Etcd::Newer,
            release if release >= (33, 7, 3) => Etcd::Patched,
            release if release >= (32, 11, 3) && self.minor == 32 => Etcd::Patched,
            _ => Etcd::Unpatched,
        }
    }

    pub(crate) fn parse(version: &str) -> Option<Self> {
        let (kubernetes, build) = version.split_once("+k3s")?;
        // `parse` alone would take a sign.
        let build = build.bytes().all(|b| b.is_ascii_digit()).then_some(build)?;
        Some(Self {
            minor: kubernetes_minor(kubernetes)?,
            patch: kubernetes.rsplit_once('.')?.1.parse().ok()?,
            build: build.parse().ok()?,
        })
    }
}
