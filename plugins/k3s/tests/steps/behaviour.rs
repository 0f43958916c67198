//! What the steps promise, read from the steps themselves.

use poolwright_sdk::linux::testing::{
    changed, compact, peers, refusals, secrets, stdin, steps, unit,
};
use poolwright_sdk::{call, testing};

use super::*;

fn blueprint_of(cluster: &Cluster) -> Blueprint {
    call::for_cluster::<K3s>(cluster, &peers(cluster)).unwrap()
}

fn config(cluster: &Cluster, role: &str) -> serde_json::Map<String, Value> {
    let text = stdin(unit(&recipe(cluster, role), "k3s").steps.last().unwrap());
    serde_saphyr::from_str(&text.to_string()).unwrap()
}

#[test]
fn an_agent_gets_the_agent_token_only_with_a_pinned_ca_and_never_in_argv() {
    let cluster = with_every_role(VERSION, json!({ "datastore": "support" }));
    let agent = recipe(&cluster, WORKER);
    let mut received = Vec::new();
    for step in steps(&agent) {
        if let Action::Run(command) = &step.action {
            assert_eq!(command.argv.iter().flat_map(secrets).count(), 0, "{}", step.title);
        }
        received.extend(secrets(&stdin(step)).map(String::from));
    }
    assert_eq!(received, ["server-ca", "agent-token"]);
    assert!(
        compact([unit(&agent, "join")])
            .contains("K10«secret server-ca|Sha256»::node:«secret agent-token»")
    );
    let declared = blueprint_of(&cluster).secrets;
    let for_agents =
        declared.iter().filter(|secret| secret.roles.iter().any(|role| role == WORKER));
    assert_eq!(
        for_agents.map(|secret| &secret.name).collect::<Vec<_>>(),
        ["agent-token", "server-ca"]
    );
}

#[test]
fn an_agents_configuration_has_no_server_keys() {
    let cluster = sample(json!({
        "disable": ["traefik"],
        "server-config": { "secrets-encryption": true },
        "node-config": { "kubelet-arg": [AWKWARD] },
    }));
    let agent = config(&cluster, WORKER);
    assert_eq!(
        agent.keys().collect::<Vec<_>>(),
        ["kubelet-arg", "node-ip", "node-name", "token-file"]
    );
    assert_eq!(agent["kubelet-arg"], json!([AWKWARD]));
    assert_eq!(config(&cluster, CONTROL_PLANE)["secrets-encryption"], true);
}

#[test]
fn an_edited_setting_restarts_the_nodes_that_it_concerns() {
    let plain = sample(json!({}));
    let edits = [
        (json!({ "proxy": { "url": "http://proxy.example:3128" } }), "system", true),
        (json!({ "node-config": { "debug": true } }), "k3s", true),
        (json!({ "registries-secret": "logins" }), "k3s", true),
        (json!({ "disable": ["traefik"] }), "k3s", false),
        (json!({ "extra-sans": ["k8s.example"] }), "k3s", false),
    ];
    for (settings, name, agents_too) in edits {
        let edited = sample(settings);
        for (role, concerned) in [(CONTROL_PLANE, true), (WORKER, agents_too)] {
            let after = recipe(&edited, role);
            assert_eq!(changed(&recipe(&plain, role), &after).contains(&name), concerned);
            assert_eq!(unit(&after, name).mode, Mode::Converge(Impact::Restart));
        }
        assert_eq!(blueprint_of(&plain).fixed, blueprint_of(&edited).fixed);
    }
}

#[test]
fn what_all_servers_must_agree_on_is_fixed() {
    let plain = blueprint_of(&sample(json!({}))).fixed;
    for settings in [
        json!({ "server-config": { "flannel-backend": "none" } }),
        json!({ "disable": ["servicelb"] }),
        json!({ "dns-domain": "demo.local" }),
        json!({ "datastore": "external", "datastore-secret": "postgres" }),
    ] {
        assert_ne!(blueprint_of(&sample(settings.clone())).fixed, plain, "{settings}");
    }
}

#[test]
fn taints_are_registered_and_an_edit_to_them_restarts_nothing() {
    let cluster = sample(json!({}));
    let mut machine = testing::machine(WORKER, 1);
    machine.taints.push(Taint {
        key: "gpu".into(),
        value: Some("yes".into()),
        effect: TaintEffect::NoExecute,
    });
    machine.labels.push(("tier".into(), "gpu".into()));
    let tainted = call::for_machine::<K3s>(&cluster, &machine, &[]).unwrap();
    assert_eq!(changed(&recipe(&cluster, WORKER), &tainted), ["join"]);
    assert!(compact([unit(&tainted, "join")]).contains("\"gpu=yes:NoExecute\""));
}

#[test]
fn only_the_initialise_unit_can_start_a_new_cluster() {
    let server = recipe(&sample(json!({})), CONTROL_PLANE);
    let founding = server.units.iter().filter(|unit| compact([*unit]).contains("cluster-init"));
    assert_eq!(founding.map(|unit| unit.moment).collect::<Vec<_>>(), [Moment::Initialise]);
}

#[test]
fn removing_any_node_deletes_its_password() {
    for (role, name) in [(CONTROL_PLANE, "demo-control-1"), (WORKER, "demo-workers-1")] {
        let recipe = recipe(&sample(json!({})), role);
        let last = &unit(&recipe, "remove").steps.last().unwrap().action;
        let Action::Kubernetes(KubernetesCall::Delete(object)) = last else { panic!("{last:?}") };
        assert_eq!(object.name, format!("{name}.node-password.k3s"));
    }
}

#[test]
fn a_lone_database_is_warned_of_and_cannot_also_be_the_endpoint() {
    let mut cluster = with_every_role(VERSION, json!({ "datastore": "support" }));
    assert!(blueprint_of(&cluster).warnings[0].contains("the only copy"));
    assert_eq!(blueprint_of(&sample(json!({}))).warnings, [""; 0]);
    cluster.endpoint.kind = EndpointKind::Balancer("support".into());
    assert!(
        refusals::<K3s>(&cluster)
            .starts_with("/endpoint/balancer: the pool `support` has the role `support`")
    );
}

#[test]
fn bad_settings_are_all_refused_at_once() {
    let mut cluster = sample(json!({
        "datastore": "sqlite",
        "datastore-secret": "postgres",
        "artefact": "k3s",
        "sha256": "abc",
        "registries": { "configs": { "registry.example": { "auth": { "password": "hunter2" } } } },
        "server-config": { "token": "hunter2", "--debug": true, "etcd-arg": { "a": "b" } },
        "node-config": { "disable-network-policy": true },
    }));
    cluster.version = "stable".into();
    cluster.pools[1].settings =
        json!({ "node-config": { "node-taint": ["a:NoSchedule"] } }).to_string();
    insta::assert_snapshot!(refusals::<K3s>(&cluster));
}
