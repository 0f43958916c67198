//! How machines found, join and leave the cluster.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::network::speaks_ipv6;
use poolwright_sdk::linux::outside::after_endpoint;
use poolwright_sdk::linux::script::{AWAIT, FILES, MEMBERS, Script};
use poolwright_sdk::linux::vip::KubeVip;
use poolwright_sdk::linux::{interface, script, withdraw};

use crate::scripts::{COMPONENTS, ETCD, LOCAL_API, PROGRESS, RESET_NODE, SCRATCH};
use crate::{CA_HASH, Node};

const INITIALISE: Script = script!("initialise", PROGRESS, SCRATCH);
const UNDO_INITIALISE: Script = script!("undo-initialise", PROGRESS, RESET_NODE);
const INVITE: Script = script!("invite", SCRATCH, LOCAL_API);
const JOIN: Script = script!("join", PROGRESS, SCRATCH);
const UNDO_JOIN: Script = script!("undo-join", PROGRESS, RESET_NODE, AWAIT, MEMBERS, ETCD);
const NODE_ADDRESS: Script = script!("node-address", FILES);
const OBSERVE: Script = script!("observe", MEMBERS, ETCD);
const STOP_API: Script = script!("stop-api", AWAIT);
const MOVE_CLIENTS: Script = script!("move-clients", AWAIT, MEMBERS, ETCD, COMPONENTS);
const REMOVE_MEMBER: Script = script!("remove-member", MEMBERS, ETCD);

/// Long enough to pull the control plane's images, and shorter than the life of a join token.
pub(crate) const KUBEADM_SECONDS: u32 = 1200;
const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";

impl Node<'_> {
    /// For a machine whose address is a DHCP lease.
    pub(crate) fn follow_lease(&self) -> Option<Unit> {
        self.machine.nics.first().filter(|nic| nic.address.is_none())?;
        let step =
            NODE_ADDRESS.run("Tell the kubelet its address", argv![machine_address(self.machine)]);
        Some(unit::converge("node-address", Moment::Prepare, Impact::Live).step(step))
    }

    pub(crate) fn join(&self) -> Unit {
        let machine = self.machine;
        let invite = INVITE.run("Make a join token", argv![&machine.role]).stdin(self.invitation());
        let join = JOIN.run("kubeadm join", argv![]).stdin(self.join_configuration());
        let undo = argv![control_plane_address(), &machine.name, machine_address(machine)];
        let node = KubernetesObject {
            api_version: "v1".into(),
            kind: "Node".into(),
            namespace: None,
            name: machine.name.clone(),
        };
        after_endpoint(self.cluster, unit::once("join", Moment::Join))
            .step(invite.on_control_plane().capture(CA_HASH))
            .step(join.deadline(KUBEADM_SECONDS).recovery(Recovery::CleanUp))
            .clean_up(UNDO_JOIN.run("Undo the unfinished join", undo))
            // kubeadm refuses to join under the name of a Node that still counts as Ready.
            .clean_up(step::delete("Delete the half-joined Node", node))
    }

    pub(crate) fn control_plane_units(&self) -> Vec<Unit> {
        let (cluster, machine) = (self.cluster, self.machine);
        let kube_vip = KubeVip {
            image: &self.settings.images.kube_vip,
            manifests: "/etc/kubernetes/manifests",
            // admin.conf has no rights until `kubeadm init` has reached the API through the VIP.
            kubeconfigs: &["/etc/kubernetes/super-admin.conf", ADMIN_CONF],
        };
        let init = INITIALISE.run("kubeadm init", argv![]).stdin(self.init_configuration());
        let observe = OBSERVE.run("Check the API server and etcd", argv![self.etcd_host()]);
        let member = argv![self.etcd_host(), &machine.name, machine_address(machine)];
        let remove_member = REMOVE_MEMBER
            .run("Remove the etcd member", member)
            .on_control_plane()
            .until_deadline()
            .deadline(180);
        let mut units = vec![
            after_endpoint(cluster, unit::once("initialise", Moment::Initialise))
                .steps(kube_vip.install(cluster, machine))
                .step(init.deadline(KUBEADM_SECONDS).recovery(Recovery::CleanUp))
                .clean_up(UNDO_INITIALISE.run("Undo the unfinished kubeadm init", argv![])),
            unit::once("credentials", Moment::Credentials)
                .step(step::capture_file(ADMIN_CONF, KUBECONFIG)),
            unit::once("observe", Moment::Observe).step(observe.deadline(30)),
            // The member goes while it still runs: with two, the quorum needs it for that.
            unit::once("leave", Moment::Leave)
                .steps(kube_vip.release(cluster))
                .step(STOP_API.run("Stop serving the API", argv![]))
                .step(remove_member.clone()),
            unit::once("remove", Moment::Remove).step(remove_member),
        ];
        units.extend(kube_vip.unit(cluster, machine));
        units.extend(interface::unit(machine, "kubelet", kube_vip.manifest(cluster)));
        let move_clients = MOVE_CLIENTS
            .run("Move its clients and etcd's leadership", argv![&machine.name, self.etcd_host()]);
        units.extend(withdraw::units_with(cluster, machine, &kube_vip, move_clients));
        units
    }

    /// etcd listens on the loopback address of the control planes' family only. The API server
    /// listens on both.
    pub(crate) fn etcd_host(&self) -> &'static str {
        if speaks_ipv6(self.machine) { "::1" } else { "127.0.0.1" }
    }
}
