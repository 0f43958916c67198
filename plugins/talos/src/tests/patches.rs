use super::*;

fn patched(patches: Value) -> Cluster {
    cluster(json!({ "patches": patches }))
}

#[test]
fn patches_apply_by_cluster_then_role_then_pool() {
    let time = |server: &str| json!([{ "machine": { "time": { "servers": [server] } } }]);
    let cluster = cluster(json!({
        "worker-patches": time("role"),
        "control-plane-patches": time("other role"),
        "patches": time("cluster"),
    }));
    let machine = Machine { settings: json!({ "patches": time("pool") }).to_string(), ..worker() };
    let servers = &main_document(&cluster, &machine)["machine"]["time"]["servers"];
    assert_eq!(*servers, json!(["cluster", "role", "pool"]));
}

#[test]
fn keyed_items_merge_and_an_audit_policy_is_replaced() {
    let exempt = json!({ "exemptions": { "namespaces": ["storage"] } });
    let cluster = patched(json!([{ "cluster": { "apiServer": {
        "admissionControl": [{ "name": "PodSecurity", "configuration": exempt }],
        "auditPolicy": { "rules": [{ "level": "None" }] },
    }}}]));
    let server = &main_document(&cluster, &control_plane())["cluster"]["apiServer"];
    let [plugin] = &server["admissionControl"].as_array().unwrap()[..] else { panic!("{server}") };
    let namespaces = &plugin["configuration"]["exemptions"]["namespaces"];
    assert_eq!(*namespaces, json!(["kube-system", "storage"]));
    assert_eq!(server["auditPolicy"], json!({ "rules": [{ "level": "None" }] }));
}

#[test]
fn false_overrides_a_value_and_an_empty_one_does_not() {
    let cluster = patched(json!([{ "machine": {
        "install": { "disk": "" },
        "features": { "kubePrism": { "enabled": false, "port": 0 }, "hostDNS": null },
    }}]));
    let machine = &main_document(&cluster, &worker())["machine"];
    assert_eq!(machine["install"]["disk"], "/dev/sda");
    assert_eq!(machine["features"]["kubePrism"], json!({ "enabled": false, "port": 7445 }));
    assert_eq!(machine["features"]["hostDNS"]["enabled"], true);
}

#[test]
fn documents_are_matched_by_kind_and_name() {
    let log = |name: &str, key: &str, value: &str| json!({ "apiVersion": "v1alpha1", "kind": "KmsgLogConfig", "name": name, key: value });
    let cluster = patched(json!([
        log("a", "url", "tcp://one"),
        log("b", "url", "tcp://two"),
        log("a", "url", "tcp://three"),
        log("b", "$patch", "delete"),
    ]));
    assert_eq!(documents(&cluster, &worker())[2..], [log("a", "url", "tcp://three")]);
}

#[test]
fn a_secret_in_a_patch_goes_only_to_the_roles_that_it_is_for() {
    let patch = json!({ "machine": { "env": { "TOKEN": { "$secret": "registry" } } } });
    let mut cluster = cluster(json!({ "worker-patches": [patch] }));
    assert_eq!(
        refusal(&cluster, &worker()),
        "/flavour/settings/worker-patches/0: there is no `registry` under `secrets`"
    );
    cluster.supplied_secrets.push("registry".into());
    let declared = declare::supplied("patch-registry", "registry").for_roles(&[WORKER]);
    assert_eq!(blueprint_of(&cluster).secrets.last(), Some(&declared));
    let token = &main_document(&cluster, &worker())["machine"]["env"]["TOKEN"];
    assert_eq!(token, "«secret patch-registry»");
}

#[test]
fn text_that_looks_like_yaml_stays_text() {
    let text = "a\n---\nmachine: {type: \"controlplane\"}\n\t# é";
    let cluster = patched(json!([{ "machine": { "env": { text: text } } }]));
    let documents = documents(&cluster, &worker());
    assert_eq!((documents.len(), &documents[0]["machine"]["env"]), (2, &json!({ text: text })));
}

#[test]
fn a_patch_that_cannot_work_is_refused_by_its_place() {
    let delete = json!({ "$patch": "delete" });
    let cases = [
        (json!({ "op": "remove", "path": "/machine" }), "a patch cannot start with `op`"),
        (json!({ "kind": "TimeSyncConfig" }), "a document with a `kind` needs an `apiVersion`"),
        (json!({ "machine": { "type": "init" } }), "a patch may not change `machine.type`"),
        (
            json!({ "machine": { "network": delete } }),
            "a patch may not change `machine.network.hostname`",
        ),
        (json!({ "machine": { "certSANs": "a" } }), "`machine.certSANs` must be a list"),
        (
            json!({ "machine": { "kubelet": { "$patch": "replace" } } }),
            "`machine.kubelet.$patch` can only be `delete`",
        ),
        (
            json!({ "machine": { "sysctls": { "a": delete } } }),
            "`$patch` finds nothing to delete under `machine.sysctls`",
        ),
        (
            json!({ "machine": { "network": { "interfaces": [delete] } } }),
            "`machine.network.interfaces` has no such item to delete",
        ),
    ];
    for (patch, message) in cases {
        let refusal = refusal(&patched(json!([{}, patch])), &worker());
        assert_eq!(refusal, format!("/flavour/settings/patches/1: {message}"));
    }
}

#[test]
fn a_patch_for_another_version_is_refused_with_the_way_on() {
    let kubelet = json!({ "machine": { "kubelet": { "extraArgs": { "v": "2" } } } });
    let new = |settings| testing::cluster("v1.14.1", settings);
    let mut settings = json!({ "kubernetes": "v1.34.3", "patches": [kubelet] });
    assert!(
        refusal(&new(settings.clone()), &worker())
            .ends_with("`machine.kubelet` beside a `KubeletConfig`")
    );
    settings["defaults-version"] = json!("v1.13");
    assert_eq!(
        main_document(&new(settings), &worker())["machine"]["kubelet"]["extraArgs"]["v"],
        "2"
    );
    let newer = json!([{ "apiVersion": "v1alpha1", "kind": "VRFConfig" }]);
    assert!(refusal(&patched(newer), &worker()).ends_with("Talos v1.12.6 has no `VRFConfig`"));
}

#[test]
fn a_resolver_document_takes_over_the_networks_name_servers_and_search_domain() {
    let resolver = json!({ "apiVersion": "v1alpha1", "kind": "ResolverConfig", "searchDomains": { "disableDefault": true } });
    let mut machine =
        Machine { extra: json!({ "search-domains": ["lan"] }).to_string(), ..worker() };
    machine.nics[0].nameservers = vec!["192.0.2.1".into()];
    let documents = documents(&patched(json!([resolver])), &machine);
    assert_eq!(documents[0]["machine"]["network"].get("nameservers"), None);
    assert_eq!(documents[2]["nameservers"], json!([{ "address": "192.0.2.1" }]));
    assert_eq!(
        documents[2]["searchDomains"],
        json!({ "disableDefault": true, "domains": ["lan"] })
    );
}

#[test]
fn search_domains_are_appended_until_1_13_and_replaced_from_1_14() {
    let patch = |domain| json!({ "apiVersion": "v1alpha1", "kind": "ResolverConfig", "searchDomains": { "domains": [domain] } });
    let domains = |version: &str| {
        let settings = json!({ "kubernetes": "v1.34.3", "patches": [patch("a"), patch("b")] });
        let all = documents(&Cluster { version: version.into(), ..cluster(settings) }, &worker());
        all.iter().find(|it| it["kind"] == "ResolverConfig").unwrap()["searchDomains"]["domains"]
            .clone()
    };
    assert_eq!([domains("v1.13.9"), domains("v1.14.1")], [json!(["a", "b"]), json!(["b"])]);
}
