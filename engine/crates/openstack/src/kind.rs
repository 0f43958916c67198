//! OpenStack, as it is registered.

use std::sync::Arc;

use clap::{Args, FromArgMatches};
use ipnet::IpNet;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::hardware::Network;
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::site::ProviderSite;
use poolwright_model::units::AddressRange;
use poolwright_provider_kit::init::Questions;
use poolwright_provider_kit::{Check, Environment, Part, PoolExtent, ProviderKind, Variables};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::init::Flags;
use crate::options::{
    GROUP_GRANTS, KEY, OpenstackKeys, OpenstackNetwork, OpenstackOptions, check_network,
    check_pool, granted_groups,
};
use crate::site;

pub struct OpenstackKind;

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct InSite {
    /// An OpenStack project.
    openstack: Option<site::Keys>,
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
        let keys = check.decode("/openstack", written)?;
        Some(Arc::new(site::read(check, keys)))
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
        check_pool(check, &at, grants, &options);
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
        check_network(check, &at, cidr, grants, &options);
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
