//! Checks on settings, which gather every problem before refusing.

use crate::Settings;
use crate::flavour::*;

#[derive(Debug, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn add(&mut self, path: impl Into<String>, message: impl Into<String>, help: &str) {
        self.0.push(Problem::new(path, message).help(help));
    }

    pub fn extend(&mut self, problems: impl IntoIterator<Item = Problem>) {
        self.0.extend(problems);
    }

    /// The settings of `pool`, or None with a problem noted.
    pub fn pool_settings<T: Settings>(&mut self, pool: &PoolSummary) -> Option<T> {
        pool_settings(&pool.name, &pool.settings).map_err(|found| self.0.extend(found)).ok()
    }

    /// Refuses text that a file without quoting could not hold as one word.
    pub fn word(&mut self, path: impl Into<String>, text: &str) {
        let plain = |c: char| c.is_ascii_graphic() && !"\"'\\`$#".contains(c);
        if text.is_empty() || !text.chars().all(plain) {
            self.add(
                path,
                format!("{text:?} is not one plain word"),
                "use ASCII with no spaces, quotes, backslashes, `$` or `#`",
            );
        }
    }

    pub fn supplied_secret(&mut self, cluster: &Cluster, path: impl Into<String>, name: &str) {
        if !cluster.supplied_secrets.iter().any(|known| known == name) {
            self.add(path, format!("there is no secret {name:?}"), "add it under `secrets`");
        }
    }

    /// The artefact `NAME-ARCH` if there is one, or else `NAME`.
    pub fn artefact(
        &mut self,
        cluster: &Cluster,
        path: String,
        name: &str,
        arch: &str,
    ) -> Artefact {
        let mut names = [format!("{name}-{arch}"), name.to_owned()].into_iter();
        Artefact::Named(names.find(|name| cluster.artefacts.contains(name)).unwrap_or_else(|| {
            let help = "add it under `artefacts`, with its `sha256`";
            self.add(path, format!("there is no artefact {name:?}"), help);
            name.to_owned()
        }))
    }

    pub fn finish(self) -> Answer<()> {
        if self.0.is_empty() { Ok(()) } else { Err(self.0) }
    }
}

/// Where the flavour's setting `key` stands in the cluster document.
pub fn setting(key: &str) -> String {
    format!("/flavour/settings/{key}")
}

/// Where the pool's setting `key` stands in the cluster document.
pub fn pool_setting(pool: &str, key: &str) -> String {
    format!("/pools/{pool}/settings/{key}")
}

pub fn pool_settings<T: Settings>(pool: &str, settings: &str) -> Answer<T> {
    parse_settings(settings, &format!("/pools/{pool}/settings"))
}

pub fn pools_of<'a>(cluster: &'a Cluster, role: &'a str) -> impl Iterator<Item = &'a PoolSummary> {
    cluster.pools.iter().filter(move |pool| pool.role == role)
}

pub fn machines_of(cluster: &Cluster, role: &str) -> u32 {
    pools_of(cluster, role).map(|pool| pool.size).sum()
}

/// The minor number of `v1.MINOR.PATCH`.
pub fn kubernetes_minor(version: &str) -> Option<u32> {
    let (minor, patch) = version.strip_prefix("v1.")?.split_once('.')?;
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| number.to_string() == text);
    number(patch).and(number(minor))
}

/// Refuses a machine that these steps cannot run on.
pub fn debian_like(machine: &Machine) -> Answer<()> {
    if machine.os == "debian" {
        return Ok(());
    }
    let message = format!("this flavour runs on Debian and Ubuntu, not on `{}`", machine.os);
    let problem = Problem::new(format!("/pools/{}/image", machine.pool), message);
    Err(vec![problem.help("use a Debian or Ubuntu cloud image")])
}
