//! One cluster's records and secrets in a file that only a passphrase opens.

use poolwright_model::{Failure, Result};
use poolwright_secrets::KeySource;
use secrecy::{ExposeSecret, SecretString};

use crate::contents::{Contents, newer};
use crate::lease::Lease;
use crate::store::Store;
use crate::vault::slowly;

pub(crate) const MAGIC: &str = "poolwright backup ";
const FORMAT: &str = "1\n";

impl Store {
    pub async fn export(
        &self,
        tenant: &str,
        cluster: &str,
        passphrase: &SecretString,
    ) -> Result<Vec<u8>> {
        let plain = self.contents(tenant, cluster).await?.encode()?;
        let source = KeySource::Passphrase(passphrase.clone());
        let seal = move || source.seal(&[MAGIC, FORMAT], plain.expose_secret());
        Ok([MAGIC.as_bytes(), FORMAT.as_bytes(), &slowly(seal).await?].concat())
    }

    /// Takes in an export under this store's key, and returns the cluster's name.
    pub async fn import(&self, bytes: &[u8], passphrase: &SecretString) -> Result<String> {
        let export = open(bytes, passphrase).await.map_err(|e| e.during("reading the backup"))?;
        self.import_contents(export).await
    }

    /// The same for what is open already, such as a backup's state.
    pub async fn import_contents(&self, export: Contents) -> Result<String> {
        let owner = export.state.cluster.owner.clone();
        let lease = self.lock(&owner.tenant, &owner.cluster, "import").await?;
        let imported = import(&lease, export).await;
        let released = lease.release(if imported.is_ok() { "succeeded" } else { "failed" }).await;
        imported.and(released).map(|()| owner.cluster)
    }
}

async fn open(bytes: &[u8], passphrase: &SecretString) -> Result<Contents> {
    let foreign = || Failure::invalid("it was not made by `engine state export`");
    let rest = bytes.strip_prefix(MAGIC.as_bytes()).ok_or_else(foreign)?;
    let sealed = rest.strip_prefix(FORMAT.as_bytes()).ok_or_else(newer)?.to_vec();
    let source = KeySource::Passphrase(passphrase.clone());
    let plain = slowly(move || source.open(&[MAGIC, FORMAT], &sealed)).await?;
    Contents::decode(plain.expose_secret()).ok_or_else(newer)
}

async fn import(lease: &Lease, mut export: Contents) -> Result<()> {
    if let Some(present) = lease.store.rows(&lease.tenant, &lease.cluster).await? {
        // For a damaged record, even an older export is the way back.
        let is_sound = present.of_same_cluster(&export.state)?.is_some();
        if is_sound && present.serial > export.state.serial {
            return Err(Failure::state(format!(
                "the state of `{}` is newer than the backup (serial {}, against {})",
                lease.cluster, present.serial, export.state.serial
            ))
            .help("nothing was changed; import it into another state with `--state`"));
        }
        export.state.serial = present.serial.max(export.state.serial);
    }
    lease.replace(&export).await
}
