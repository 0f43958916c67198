//! Putting the marks on a server that others made and on its ports, and taking marks off.

use poolwright_model::provider::Job;
use poolwright_model::{Failure, Result};
use reqwest::Method;
use serde_json::json;

use super::Work;
use crate::api::objects::{Port, SecurityGroup, Server};
use crate::api::{Payload, Service, unless};
use crate::keys;
use crate::mark::{self, Owned, TAG, USED};

/// The server's property that keeps what a port's description was.
fn former_description(port: &Port) -> String {
    format!("{TAG}-port-{}", port.id())
}

impl Work<'_> {
    pub async fn put_marks(&self) -> Result<()> {
        let Job { owner, machine, log } = *self.job;
        let server = self.recorded_server().await?;
        let server = server.filter(|it| mark::of_server(it).is_none_or(|mark| mark == self.mark()));
        let server = server.ok_or_else(|| {
            Failure::refused(format!(
                "the server of {} is gone, or has got another mark",
                machine.name
            ))
        })?;
        let mut ports: Vec<Port> = self.api.list(&[("device_id", &server.id)]).await?;
        ports.sort_by(|a, b| a.id().cmp(b.id()));
        let nics = log.footprint().nics;
        let mut further = Some(keys::public_port(&machine.name));
        let keyed = ports.iter().filter_map(|port| {
            let index = nics.iter().position(|nic| nic.mac == port.mac());
            Some((
                port,
                index.map(|at| keys::nic_port(&machine.name, at)).or_else(|| further.take())?,
            ))
        });
        let unmarked = Vec::from_iter(keyed.filter(|(port, _)| self.key_of(port).is_empty()));

        let mut metadata = mark::metadata(&self.mark());
        metadata.insert(USED.to_owned(), "true".to_owned());
        let described = unmarked.iter().filter(|(port, _)| !port.head.description.is_empty());
        metadata
            .extend(described.map(|(it, _)| (former_description(it), it.head.description.clone())));
        self.post(&server.id, "metadata", json!({ "metadata": metadata })).await?;
        for (port, key) in unmarked {
            self.api
                .update::<Port>(port.id(), json!({ "description": mark::write(owner, &key) }))
                .await?;
        }
        Ok(())
    }

    /// The server's go last, so that a repeat finds the rest.
    pub async fn remove_marks(&self) -> Result<()> {
        let server = self.recorded_server().await?;
        let is_ours =
            |it: &Server| mark::of_server(it).is_some_and(|it| it.owner == *self.job.owner);
        let Some(Server { id, mut metadata, .. }) = server.filter(is_ours) else { return Ok(()) };
        for port in self.ports().await? {
            // A cluster file may name only groups that have no mark.
            for group in &port.security_groups {
                let found = self.api.get::<SecurityGroup>(group).await?;
                if found.is_some_and(|it| it.key(self.job.owner, &self.api.project).is_some()) {
                    self.api.update::<SecurityGroup>(group, json!({ "description": "" })).await?;
                }
            }
            let description = metadata.get(&former_description(&port)).map_or("", String::as_str);
            self.api.update::<Port>(port.id(), json!({ "description": description })).await?;
        }
        let path = format!("servers/{id}/tags/{TAG}");
        unless(
            &[404],
            self.api.call(Method::DELETE, Service::Compute, &path, Payload::None).await,
        )?;
        metadata.retain(|key, _| !key.starts_with(&format!("{TAG}-")));
        let (path, body) = (format!("servers/{id}/metadata"), json!({ "metadata": metadata }));
        self.api.call(Method::PUT, Service::Compute, &path, Payload::Json(&body)).await?;
        Ok(())
    }

    async fn recorded_server(&self) -> Result<Option<Server>> {
        let Some(id) = self.job.log.footprint().id else { return Ok(None) };
        Ok(self.api.get::<Server>(&id).await?.filter(|server| !server.is_deleted()))
    }
}
