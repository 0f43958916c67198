use poolwright_sdk::flavour::*;

const ADMIN: &str = "/etc/kubernetes/admin.conf";
const JOIN: &str = "/run/join-command";

/// One control plane and any number of workers, on an image that has containerd and kubeadm.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Small {}

impl Flavour for Small {
    const NAME: &str = "small";

    fn for_cluster(&self, cluster: &Cluster, _: &[Peer]) -> Answer<Blueprint> {
        let mut blueprint = blueprint(Access::Ssh, Datastore::Single);
        blueprint.roles = vec![declare::role(CONTROL_PLANE, &[]), declare::role(WORKER, &[])];
        blueprint.versions = vec![declare::version(KUBERNETES, &cluster.version)];
        blueprint.ports = poolwright_sdk::linux::network::node_ports();
        let invitation = declare::captured("invitation").lifetime(Lifetime::Attempt);
        blueprint.secrets = vec![invitation.for_roles(&[WORKER])];
        declare::endpoints(&mut blueprint, &[]);
        declare::operations(&mut blueprint, &[]);
        Ok(blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, _: &[Peer]) -> Answer<Recipe> {
        let sysctl = "/etc/sysctl.d/90-kubernetes.conf";
        let forwarding = unit::converge("forwarding", Moment::Prepare, Impact::Live)
            .step(step::write_file(sysctl, 0o644, "net.ipv4.ip_forward = 1\n"))
            .step(step::run("Forward packets", ["sysctl", "--load", sysctl]));
        let reset = step::run("Undo what was begun", ["kubeadm", "reset", "--force"]);

        if machine.role == WORKER {
            let invite = ["kubeadm", "token", "create", "--ttl=15m", "--print-join-command"];
            let join = unit::once("join", Moment::Join)
                .step(step::run("Invite it", invite).on_control_plane().capture("invitation"))
                .step(step::write_file(JOIN, 0o600, secret("invitation")))
                .step(step::run("Join", ["sh", JOIN]).recovery(Recovery::CleanUp))
                .clean_up(reset);
            return Ok(recipe([forwarding, join]));
        }

        let init = argv![
            "kubeadm",
            "init",
            "--skip-token-print",
            text!["--apiserver-advertise-address=", machine_address(machine)],
            format!("--kubernetes-version={}", cluster.version),
            format!("--pod-network-cidr={}", cluster.pod_ranges.join(",")),
            format!("--service-cidr={}", cluster.service_ranges.join(",")),
        ];
        let ready = ["kubectl", "--kubeconfig", ADMIN, "get", "--raw", "/readyz"];
        Ok(recipe([
            forwarding,
            unit::once("initialise", Moment::Initialise)
                .step(step::run("Initialise", init).deadline(900).recovery(Recovery::CleanUp))
                .clean_up(reset),
            unit::once("credentials", Moment::Credentials)
                .step(step::capture_file(ADMIN, KUBECONFIG)),
            unit::once("health", Moment::Observe).step(step::run("Ask", ready).deadline(20)),
        ]))
    }
}

poolwright_sdk::export_flavour!(Small);
