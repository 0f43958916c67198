use poolwright_sdk::flavour::*;

const TOKEN_FILE: &str = "/etc/rancher/k3s/token";

/// The outline of a flavour: one control plane, on an image that already has k3s.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Outline {}

impl Flavour for Outline {
    const NAME: &str = "outline";

    fn for_cluster(&self, cluster: &Cluster, _peers: &[Peer]) -> Answer<Blueprint> {
        let mut blueprint = Blueprint {
            roles: vec![declare::role(CONTROL_PLANE, &[]), declare::role(WORKER, &[])],
            secrets: vec![declare::token("token", &[32]).for_roles(&[CONTROL_PLANE, WORKER])],
            versions: vec![declare::version(KUBERNETES, &cluster.version)],
            ..blueprint(Access::Ssh, Datastore::Single)
        };
        declare::endpoints(&mut blueprint, &[]);
        declare::operations(&mut blueprint, &[]);
        Ok(blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, _: &[Peer]) -> Answer<Recipe> {
        let start = |moment, arguments: &[&str]| {
            let k3s = ["systemd-run", "--unit=k3s", "k3s"].iter().chain(arguments);
            let argv = k3s.chain(&["--token-file", TOKEN_FILE]).copied();
            unit::once("start", moment)
                .step(step::write_file(TOKEN_FILE, 0o600, secret("token")))
                .step(step::run("Start k3s", argv))
        };
        if machine.role != CONTROL_PLANE {
            let server = format!("https://{}", cluster.endpoint);
            return Ok(recipe([start(Moment::Join, &["agent", "--server", &server])]));
        }
        let ready = step::run("Ask the API", ["k3s", "kubectl", "get", "--raw", "/readyz"]);
        let kubeconfig = step::capture_file("/etc/rancher/k3s/k3s.yaml", KUBECONFIG);
        Ok(recipe([
            start(Moment::Initialise, &["server"]).step(ready.clone().until_deadline()),
            unit::once("credentials", Moment::Credentials).step(kubeconfig),
            unit::once("health", Moment::Observe).step(ready),
        ]))
    }
}

poolwright_sdk::export_flavour!(Outline);

#[cfg(test)]
mod tests {
    use poolwright_sdk::{WORKER, call, serde_json::json, testing};

    #[test]
    fn a_worker_joins_through_the_endpoint() {
        let cluster = testing::cluster("v1.34.1+k3s1", json!({}));
        let recipe = call::for_machine::<super::Outline>(&cluster, &testing::machine(WORKER, 1), &[]);
        assert!(testing::render_recipe(&recipe.unwrap()).contains("https://192.168.0.11:6443"));
    }
}
