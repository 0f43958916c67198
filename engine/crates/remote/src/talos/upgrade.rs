//! Bringing a machine to a version of Talos and a schematic.

use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};

use super::connection::{Connection, failure};
use super::messages::{Acknowledgement, UpgradeRequest};
use super::resources::{self, Kind};
use super::{Node, boot_id, configuration, members, service, version};

const EXTENSIONS: Kind = Kind("runtime", "ExtensionStatuses.runtime.talos.dev");
/// Image Factory's ID for Talos with nothing added.
const PLAIN_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

pub async fn upgrade(node: &Node<'_>, image: String, wanted: &str) -> Result<()> {
    let mut api = node.connect().await?;
    if version(&mut api).await? == wanted && has_content_of(&mut api, &image).await? {
        return Ok(());
    }
    // Talos makes this check too, but from 1.12 on not for an upgrade that keeps the data.
    if service(&mut api, "etcd").await?.is_some() && members(&mut api).await?.len() == 2 {
        return Err(Failure::step(format!(
            "it must reboot into {image}, and etcd has two members"
        ))
        .help(
            "etcd would stop meanwhile. Add a third control plane; or, for a new machine, set \
                 `image` to one of this version and schematic and `engine replace` it",
        ));
    }
    let (boot, added) = (boot_id(&mut api).await?, schematic_in(&image).map(str::to_owned));
    let request = UpgradeRequest { image, preserve: true };
    api.unary::<Acknowledgement>("Upgrade", request).await.map_err(failure)?;

    let mut api = node.await_reboot(&boot).await?;
    let running = version(&mut api).await?;
    let missing = match added.filter(|id| id != PLAIN_SCHEMATIC) {
        _ if running != wanted => format!("with Talos {}, not {wanted}", printable(&running)),
        Some(id) if schematic(&mut api).await?.as_ref() != Some(&id) => {
            format!("without the schematic {id}")
        }
        _ => return Ok(()),
    };
    Err(Failure::step(format!("the machine came back {missing}"))
        .help("Talos rolls back an upgrade that does not boot: see `talosctl dmesg`"))
}

/// Only Image Factory's images say what they are. Of another, and of one with nothing added, the
/// machine is taken to hold what its configuration names.
async fn has_content_of(api: &mut Connection, image: &str) -> Result<bool> {
    match (schematic_in(image), schematic(api).await?) {
        (Some(wanted), Some(running)) if wanted == running => Ok(true),
        (Some(wanted), _) if wanted != PLAIN_SCHEMATIC => Ok(false),
        _ => {
            let text = resources::configuration(api).await?.spec.yaml;
            let named = configuration::installer(text.as_bytes());
            Ok(named.is_none_or(|named| repository(&named) == repository(image)))
        }
    }
}

/// Image Factory adds an extension whose version is the schematic's ID.
async fn schematic(api: &mut Connection) -> Result<Option<String>> {
    let mut all = EXTENSIONS.list(api).await?.into_iter().map(|status| status.content());
    let found = all.find(|status| status["metadata"]["name"] == "schematic");
    Ok(found.and_then(|status| Some(status["metadata"]["version"].as_str()?.to_owned())))
}

fn repository(image: &str) -> &str {
    image.rsplit_once(':').map_or(image, |(repository, _)| repository)
}

fn schematic_in(image: &str) -> Option<&str> {
    let name = repository(image).rsplit('/').next();
    name.filter(|id| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
