//! OpenStack, as it is registered.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, FromArgMatches};
use ipnet::IpNet;
use poolwright_model::Result;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::hardware::Network;
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::site::ProviderSite;
use poolwright_model::units::AddressRange;
use poolwright_provider_kit::init::Questions;
use poolwright_provider_kit::{Check, Environment, Part, PoolExtent, ProviderKind, Variables};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Openstack;
use crate::init::Flags;
use crate::options::{
    GROUP_GRANTS, KEY, OpenstackKeys, OpenstackNetwork, OpenstackOptions, granted_groups,
};

pub struct OpenstackKind;

#[derive(Debug, Clone)]
pub struct OpenstackSite {
    /// A cloud's name in `clouds.yaml`. None: the `OS_*` variables.
    pub cloud: Option<String>,
    pub clouds_file: Option<PathBuf>,
}

impl ProviderSite for OpenstackSite {
    fn connect(&self, grants: &Grants, artefacts: Arc<dyn Artefacts>) -> Result<Arc<dyn Provider>> {
        let (cloud, file) = (self.cloud.as_deref(), self.clouds_file.as_deref());
        Ok(Arc::new(Openstack::new(cloud, file, grants, artefacts)?))
    }
}

/// With no `cloud`, the `OS_*` variables are used.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename = "Openstack", rename_all = "kebab-case")]
struct SiteKeys {
    /// A cloud's name in `clouds.yaml`.
    cloud: Option<String>,
    /// Where `clouds.yaml` is, if not in one of its usual places.
    clouds_file: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct InSite {
    /// An OpenStack project.
    openstack: Option<SiteKeys>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct InPoolOrNetwork<T> {
    /// Settings for OpenStack only.
    openstack: Option<T>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "kebab-case")]
#[expect(dead_code, reason = "only its schema is used")]
struct InGrants {
    /// For `openstack.security-groups`.
    security_groups: Option<Vec<String>>,
}

impl ProviderKind for OpenstackKind {
    fn key(&self) -> &'static str {
        KEY
    }

    fn schema(&self, part: Part, generator: &mut SchemaGenerator) -> Option<Schema> {
        match part {
            Part::Site => Some(InSite::json_schema(generator)),
            Part::Grants => Some(InGrants::json_schema(generator)),
            Part::Pool => Some(InPoolOrNetwork::<OpenstackOptions>::json_schema(generator)),
            Part::Network => Some(InPoolOrNetwork::<OpenstackNetwork>::json_schema(generator)),
        }
    }

    fn site(
        &self,
        written: Value,
        _: Environment,
        check: &mut dyn Check,
    ) -> Option<Arc<dyn ProviderSite>> {
        let SiteKeys { cloud, clouds_file } = check.decode("/openstack", written)?;
        let clouds_file = clouds_file.and_then(|path| check.local("/openstack/clouds-file", &path));
        Some(Arc::new(OpenstackSite { cloud, clouds_file }))
    }

    fn variables(&self) -> Variables {
        Variables { pattern: "OS_*", main: "OS_CLOUD" }
    }

    fn site_from_variables(&self, environment: Environment) -> Option<Value> {
        let cloud = environment("OS_CLOUD");
        (cloud.is_some() || environment("OS_AUTH_URL").is_some()).then(|| json!({ "cloud": cloud }))
    }

    fn pool_options(
        &self,
        written: Value,
        pool: PoolExtent<'_>,
        grants: &Grants,
        check: &mut dyn Check,
    ) -> Option<Value> {
        let at = format!("{}/{KEY}", pool.path);
        let options: OpenstackOptions = check.decode(&at, written)?;
        if let Some(public) = &options.public {
            let at = format!("{at}/public/network");
            check.grant(&at, "network", &grants.networks, &public.network);
        }
        if let Some(index) = options.open_ports.iter().position(|port| port.read().is_none()) {
            let message =
                "write a port from 1 to 65535 or a range, as in `443`, `53/udp` or `30000-32767`";
            check.refuse(format!("{at}/open-ports/{index}"), message);
        }
        for name in &options.security_groups {
            check.grant(
                &format!("{at}/{GROUP_GRANTS}"),
                "security group",
                granted_groups(grants),
                name,
            );
        }
        Some(json!(options))
    }

    fn network_options(
        &self,
        written: Value,
        (path, cidr): (&str, IpNet),
        grants: &Grants,
        check: &mut dyn Check,
    ) -> Option<Value> {
        let at = format!("{path}/{KEY}");
        let options: OpenstackNetwork = check.decode(&at, written)?;
        if let Some(range) = options.dhcp_range
            && !(cidr.contains(&range.first()) && cidr.contains(&range.last()))
        {
            let message = format!("{range} is not inside the network {cidr}");
            check.refuse(format!("{at}/dhcp-range"), message);
        }
        for (key, name) in [("network", &options.network), ("router", &options.router)] {
            if let Some(name) = name {
                check.grant(&format!("{at}/{key}"), "network", &grants.networks, name);
            }
        }
        Some(json!(options))
    }

    /// A tenant has no security group unless its own grants say so.
    fn narrow_grants(&self, own: &Grants, site: &Grants, both: &mut ProviderKeys) {
        let own = granted_groups(own).iter().flatten();
        both.set(
            GROUP_GRANTS,
            Vec::from_iter(own.filter(|name| allows(granted_groups(site), *name))),
        );
    }

    fn network_name_key(&self) -> Option<&'static str> {
        Some("network")
    }

    fn dhcp_range(&self, network: &Network) -> Option<AddressRange> {
        network.openstack().dhcp_range
    }

    fn add_init_flags(&self, command: clap::Command) -> clap::Command {
        Flags::augment_args(command.next_help_heading("OpenStack"))
    }

    fn init_questions(&self, flags: &clap::ArgMatches) -> Result<Box<dyn Questions>, clap::Error> {
        Ok(Box::new(Flags::from_arg_matches(flags)?))
    }
}
