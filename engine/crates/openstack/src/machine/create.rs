//! Creating a machine, or finishing one that an earlier attempt began.

use jiff::Timestamp;
use poolwright_model::provider::Login;
use poolwright_model::{Failure, Result};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::supplies::Supplies;
use super::{ASKED, Work, tags, user_data};
use crate::api::objects::Port;
use crate::api::{Payload, Service};
use crate::catalogue::{Catalogue, failure, image_id, missing};
use crate::volumes::boots_from_volume;
use crate::{keys, mark};

impl Work<'_> {
    pub async fn create(&self, supplies: &Supplies, login: Option<&Login>) -> Result<()> {
        let catalogue = &supplies.catalogue;
        let key = keys::server_group(self.job.machine, supplies.group_size);
        let group = key.map(|key| catalogue.made(&catalogue.server_groups, &key)).transpose()?;
        let throttle = group.map_or(&supplies.ungrouped, |group| &supplies.throttles[&group.id]);

        // A second create call would take the ports from the first server, so it is never made
        // without a look at what became of the first.
        let id = if let Some(server) = self.server().await? {
            let id = server.id.clone();
            self.found(&id).await?;
            throttle.pass(self.bring_up(&id, Some(server))).await?;
            id
        } else {
            self.remember(|footprint| footprint.id = None).await?;
            self.job.log.progress("making its ports");
            let ports = self.make_ports(supplies).await?;
            self.finish_wiring(catalogue, &ports).await?;
            self.join_balancer(supplies, &ports).await?;
            let mut request = self.request(catalogue, &ports, login).await?;
            if let Some(group) = group {
                request["os:scheduler_hints"] = json!({ "group": group.id });
            }
            self.job.log.progress("waiting for its turn with the scheduler");
            throttle.pass(self.build(&request)).await?
        };
        self.check_attached(&id).await
    }

    async fn request(
        &self,
        catalogue: &Catalogue,
        ports: &[Port],
        login: Option<&Login>,
    ) -> Result<Value> {
        let machine = self.job.machine;
        let flavor = catalogue.flavor(&machine.hardware).map_err(failure)?;
        let image = match image_id(&machine.hardware.image) {
            Some(id) => id,
            None => {
                let image = catalogue.image(&machine.hardware.image).map_err(failure)?;
                &image.ok_or_else(|| missing(&self.api.region, "image"))?.id
            }
        };
        let is_on_volume = boots_from_volume(&machine.hardware, flavor);
        let mut volumes = self.make_volumes(is_on_volume.then_some(image)).await?;
        if !is_on_volume && !volumes.is_empty() {
            // Once disks are listed, Nova wants the one to boot from among them.
            let root = json!({
                "uuid": image,
                "source_type": "image",
                "destination_type": "local",
                "boot_index": 0,
                "delete_on_termination": true,
            });
            volumes.insert(0, root);
        }
        let networks: Vec<Value> = ports.iter().map(|p| json!({ "port": p.head.id })).collect();
        let mut server = json!({
            "name": machine.name,
            "flavorRef": flavor.id,
            "imageRef": if is_on_volume { "" } else { image },
            "networks": networks,
            "metadata": mark::metadata(&self.mark()),
            "tags": tags(machine),
            // A subnet without a router often has no way to the metadata service.
            "config_drive": true,
        });
        if !volumes.is_empty() {
            server["block_device_mapping_v2"] = volumes.into();
        }
        if let Some(zone) = &machine.zone {
            server["availability_zone"] = json!(zone);
        }
        let boot = self.job.log.boot_data().await?;
        let boot = boot.as_ref().map(ExposeSecret::expose_secret);
        if let Some(encoded) = user_data::encode(&machine.name, login, boot)? {
            server["user_data"] = json!(encoded);
        }
        Ok(json!({ "server": server }))
    }

    async fn build(&self, request: &Value) -> Result<String> {
        self.job.log.progress("building the server");
        let now = Timestamp::now().to_string();
        self.remember(|footprint| drop(footprint.notes.insert(ASKED.to_owned(), now))).await?;
        let asking =
            self.api.call(Method::POST, Service::Compute, "servers", Payload::Json(request));
        let reply = match asking.await {
            Ok(reply) => reply,
            Err(refusal) => {
                if refusal.status.is_some_and(|status| status < 500) {
                    self.remember(|footprint| drop(footprint.notes.remove(ASKED))).await?;
                }
                return Err(refusal.into());
            }
        };
        let id = reply["server"]["id"].as_str();
        let id = id.ok_or_else(|| Failure::transient("Nova's answer does not name the server"))?;
        self.found(id).await?;
        self.bring_up(id, None).await?;
        Ok(id.to_owned())
    }

    async fn found(&self, id: &str) -> Result<()> {
        self.remember(|footprint| {
            footprint.id = Some(id.to_owned());
            footprint.notes.remove(ASKED);
        })
        .await
    }

    /// `ACTIVE` alone does not say that a server has its addresses.
    async fn check_attached(&self, id: &str) -> Result<()> {
        let (machine, ports) = (self.job.machine, self.ports().await?);
        for (index, nic) in machine.hardware.nics.iter().enumerate() {
            let key = keys::nic_port(&machine.name, index);
            if !ports.iter().any(|port| self.key_of(port) == key && port.device_id == id) {
                let network = &nic.name;
                return Err(Failure::site(format!(
                    "server {id} has no port on network `{network}`"
                ))
                .help("run again to replace it"));
            }
        }
        Ok(())
    }
}
