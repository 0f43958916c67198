//! When certificates end, renewing them, and the names in the API's.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::network::certificate_names;
use poolwright_sdk::linux::script::{AWAIT, FILES, Script};
use poolwright_sdk::linux::{diagnose, script, vip};

use crate::Node;
use crate::install::{SERVICE, START_SECONDS};
use crate::membership::API;

pub(crate) const KUBE_VIP_PROCESS: &str = include_str!("sh/kube-vip-process.sh");

const PRINT: Script = script!("certificates");
const RENEW: Script = script!("renew", AWAIT, SERVICE, KUBE_VIP_PROCESS);
const DROP_NAMES: Script = script!("drop-names", AWAIT, FILES, SERVICE, API);
const CHECK_AGENT: Script = script!("check-agent-certificate");

impl Node<'_> {
    pub(crate) fn certificate_units(&self) -> Vec<Unit> {
        let vip = vip::address(self.cluster).filter(|_| self.is_server()).unwrap_or_default();
        let renew = RENEW.run("Renew the certificates", argv![self.service(), vip]);
        let renew = unit::once("renew", Moment::Renew).step(renew.deadline(START_SECONDS));
        if !self.is_server() {
            let check = CHECK_AGENT.run("Check the agent's certificate", argv![]);
            return vec![renew, diagnose::check("agent-certificate", check)];
        }
        let names = certificate_names(self.cluster, &self.settings.extra_sans);
        let drop_names = DROP_NAMES.run("Drop old names from the API's certificate", names);
        vec![
            unit::once("certificates", Moment::Certificates)
                .step(PRINT.run("Read the certificates", argv![]).deadline(30)),
            renew,
            // k3s adds names by itself, and never drops one.
            unit::converge("certificate-names", Moment::AfterJoin, Impact::Restart)
                .step(drop_names.deadline(START_SECONDS)),
        ]
    }
}
