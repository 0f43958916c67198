//! Uploading a disk image to Glance.

use std::path::Path;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::hardware::Artefact;
use poolwright_model::{Failure, Labels, Result};
use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};

use super::Target;
use crate::api::objects::Image;
use crate::api::{Payload, Service};

const ACTIVATION: Duration = Duration::from_secs(15 * 60);

impl Target<'_> {
    pub(super) async fn images(&self) -> Result<Vec<Image>> {
        let filter = [("poolwright_mark", &*self.mark()), ("owner", &self.api.project)];
        let mut images: Vec<Image> = self.api.list(&filter).await?;
        images.retain(|image| self.is_mine(image));
        Ok(images)
    }

    pub(super) async fn image(&self, artefact: &Artefact, properties: &Labels) -> Result<()> {
        let found = self.images().await?;
        if found.iter().any(Image::is_active) {
            return Ok(());
        }
        // What an interrupted upload left may never finish, and nothing can have booted from it.
        for image in found {
            self.api.delete::<Image>(&image.id).await?;
        }
        self.report.progress("fetching");
        let file = self.artefacts.fetch_unpacked(artefact).await?;

        let mut fields = json!(properties);
        fields["name"] = json!(self.name());
        fields["visibility"] = json!("private");
        fields["container_format"] = json!("bare");
        fields["disk_format"] = json!(disk_format(&file).await?);
        fields["poolwright_mark"] = json!(self.mark());
        fields["poolwright_sha256"] = json!(artefact.checksum);
        let image: Image = self.api.create(fields).await?;

        self.report.progress("uploading");
        let path = format!("images/{}/file", image.id);
        self.api.call(Method::PUT, Service::Image, &path, Payload::File(&file)).await?;
        self.await_active(&image.id).await
    }

    async fn await_active(&self, id: &str) -> Result<()> {
        let deadline = Instant::now() + ACTIVATION;
        loop {
            let status = self.api.get::<Image>(id).await?.map(|image| image.status);
            match status.as_deref().unwrap_or("deleted") {
                "active" => return Ok(()),
                status @ ("killed" | "deleted" | "queued") => {
                    return Err(Failure::site(format!("image {id} is {status} after its upload")));
                }
                status if Instant::now() > deadline => {
                    return Err(Failure::timeout(format!(
                        "waited {} minutes for image {id} to become active; it is {status}",
                        ACTIVATION.as_secs() / 60
                    )));
                }
                _ => sleep(Duration::from_secs(2)).await,
            }
        }
    }
}

/// Glance must be told, and names such as `.img` are used for both formats.
async fn disk_format(path: &Path) -> Result<&'static str> {
    let reading = format!("cannot read {}", path.display());
    let file = tokio::fs::File::open(path).await.doing(&reading)?;
    let mut magic = Vec::new();
    file.take(4).read_to_end(&mut magic).await.doing(&reading)?;
    Ok(if magic == b"QFI\xfb" { "qcow2" } else { "raw" })
}
