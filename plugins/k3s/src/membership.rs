//! How machines found, join and leave the cluster.
//!
//! k3s takes up an unfinished start where it stopped, so nothing here resets a machine.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::outside::{after_endpoint, support};
use poolwright_sdk::linux::script::{AWAIT, FILES, MEMBERS, Script};
use poolwright_sdk::linux::vip::KubeVip;
use poolwright_sdk::linux::{diagnose, script, withdraw};

use crate::install::{SERVICE, START_SECONDS};
use crate::settings::Store;
use crate::{AGENT_TOKEN, Node, SERVER_CA, SERVER_TOKEN};

pub(crate) const API: &str = include_str!("sh/api.sh");
pub(crate) const TOKENS: &str = include_str!("sh/tokens.sh");

const START: Script = script!("start", AWAIT, FILES, SERVICE, API, TOKENS);
const OBSERVE: Script = script!("observe", MEMBERS, API);
const CHECK_API: Script = script!("check-api", API);
const RETIRE: Script = script!("retire", FILES);
const REMOVE_MEMBER: Script = script!("remove-member", AWAIT, MEMBERS, API);

const ADMIN_KUBECONFIG: &str = "/etc/rancher/k3s/k3s.yaml";

impl Node<'_> {
    pub(crate) fn join(&self) -> Unit {
        let (user, password) =
            if self.is_server() { ("server", SERVER_TOKEN) } else { ("node", AGENT_TOKEN) };
        let ca_hash = secret(SERVER_CA).with(Transform::Sha256);
        let token = text!["K10", ca_hash, "::", user, ":", secret(password)];
        let read_ca =
            step::capture_file("/var/lib/rancher/k3s/server/tls/server-ca.crt", SERVER_CA);
        self.after_services(unit::once("join", Moment::Join))
            .step(read_ca.on_control_plane())
            .step(self.start(Moment::Join, token))
    }

    pub(crate) fn remove(&self) -> Unit {
        unit::once("remove", Moment::Remove)
            .steps(self.remove_member())
            .step(self.delete_password())
    }

    /// With it in place, k3s refuses a new machine of the same name.
    pub(crate) fn delete_password(&self) -> Step {
        let password = KubernetesObject {
            api_version: "v1".into(),
            kind: "Secret".into(),
            namespace: Some("kube-system".into()),
            name: format!("{}.node-password.k3s", self.machine.name),
        };
        step::delete("Delete the node's password", password).on_control_plane()
    }

    pub(crate) fn server_units(&self) -> Vec<Unit> {
        let (cluster, machine) = (self.cluster, self.machine);
        let kube_vip = self.kube_vip();
        let observe = OBSERVE.run("Check the API server", argv![self.settings.datastore.name()]);
        let mut units = vec![
            // No CA exists yet, so the first server's token cannot pin one.
            self.after_services(unit::once("initialise", Moment::Initialise))
                .step(self.start(Moment::Initialise, secret(SERVER_TOKEN).into()))
                .steps(kube_vip.install(cluster, machine)),
            unit::once("credentials", Moment::Credentials)
                .step(step::capture_file(ADMIN_KUBECONFIG, KUBECONFIG).until_deadline()),
            unit::once("observe", Moment::Observe).step(observe.deadline(30)),
            // The member goes while it still runs: with two, the quorum needs it for that.
            unit::once("leave", Moment::Leave)
                .steps(kube_vip.release(cluster))
                .step(RETIRE.run("Keep k3s from starting again", argv![]))
                .steps(self.remove_member())
                .step(step::run("Stop k3s", ["systemctl", "stop", "k3s"])),
            diagnose::check(
                "api-server",
                CHECK_API.run("Ask the API server", argv![&machine.name]),
            ),
        ];
        units.extend(kube_vip.unit(cluster, machine));
        units.extend(withdraw::units(cluster, machine, &kube_vip));
        units
    }

    pub(crate) fn kube_vip(&self) -> KubeVip<'_> {
        KubeVip {
            image: &self.settings.images.kube_vip,
            manifests: "/var/lib/rancher/k3s/agent/pod-manifests",
            kubeconfigs: &[ADMIN_KUBECONFIG],
        }
    }

    /// What `write_tokens` reads.
    pub(crate) fn tokens(&self, own: Text) -> Text {
        if self.is_server() { text![own, "\n", secret(AGENT_TOKEN), "\n"] } else { own.then("\n") }
    }

    fn start(&self, moment: Moment, token: Text) -> Step {
        let mut arguments = argv![self.service(), self.registration(moment).yaml()];
        // After restoring etcd, k3s drops its own earlier password by itself.
        if moment == Moment::Initialise && self.settings.datastore != Store::Etcd {
            arguments.push(self.machine.name.as_str().into());
        }
        START.run("Start k3s", arguments).stdin(self.tokens(token)).deadline(START_SECONDS)
    }

    fn after_services(&self, unit: Unit) -> Unit {
        let unit = after_endpoint(self.cluster, unit);
        let uses_database = self.is_server() && self.settings.datastore == Store::Support;
        if uses_database { unit.needs(support::BARRIER) } else { unit }
    }

    fn remove_member(&self) -> Option<Step> {
        (self.is_server() && self.settings.datastore == Store::Etcd).then(|| {
            let arguments = argv![&self.machine.name, machine_address(self.machine)];
            REMOVE_MEMBER
                .run("Remove the etcd member", arguments)
                .on_control_plane()
                .until_deadline()
        })
    }
}
