//! What is checked before an upgrade takes any node out of service.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::script;
use poolwright_sdk::linux::script::Script;

use crate::Node;
use crate::install::VERSION;
use crate::release::{Etcd, Release};
use crate::settings::Store;

const TRY_BINARY: Script = script!("try-binary", VERSION);

/// Beside the real one, since other folders may forbid running it.
const CANDIDATE: &str = "/usr/local/bin/.k3s.candidate";

impl Node<'_> {
    /// For servers.
    pub(crate) fn before_upgrade(&self) -> Answer<Unit> {
        Ok(unit::once("before-upgrade", Moment::BeforeUpgrade)
            .step(self.set_sources())
            .step(self.fetch(CANDIDATE)?)
            .step(TRY_BINARY.run("Try the new binary", argv![CANDIDATE, &self.cluster.version])))
    }

    /// Only a warning: the danger is from members that were once removed, and most clusters have none.
    pub(crate) fn etcd_warning(&self) -> Option<String> {
        let installed =
            self.machine.installed.iter().find(|found| found.component == KUBERNETES)?;
        let (from, to) = (&installed.version, &self.cluster.version);
        let etcd = |version: &str| Release::parse(version).map(Release::etcd);
        let crosses = (etcd(from)?, etcd(to)?) == (Etcd::Unpatched, Etcd::Newer);
        (crosses && self.is_server() && self.settings.datastore == Store::Etcd).then(|| format!(
            "{from} to {to} goes from etcd 3.5 to 3.6, which can bring back removed members and lose its quorum unless etcd 3.5.26 has run first; if a server was ever removed or replaced, first upgrade to a release from v1.33.7+k3s3 to v1.33.10+k3s1"
        ))
    }
}
