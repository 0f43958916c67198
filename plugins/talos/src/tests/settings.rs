use super::*;

#[test]
fn versions_must_be_exact_and_go_together() {
    let accepts = |talos: &str, kubernetes: &str| {
        let cluster = testing::cluster(talos, json!({ "kubernetes": kubernetes }));
        call::for_cluster::<Talos>(&cluster, &[]).map(drop).map_err(|all| all[0].path.clone())
    };
    for (talos, kubernetes) in [("v1.7.0", "v1.25.0"), ("v1.12.0-beta.1", "v1.35.2")] {
        assert_eq!(accepts(talos, kubernetes), Ok(()));
    }
    for talos in ["v1.6.8", "v1.16.0", "v1.12", "1.12.6", "v1.+9.0", "v1.12.6-a b", ""] {
        assert_eq!(accepts(talos, "v1.30.5"), Err("/flavour/version".into()), "{talos}");
    }
    for (talos, kubernetes) in [("v1.7.7", "v1.31.0"), ("v1.12.6", "v1.29.9"), ("v1.9.6", "latest")]
    {
        assert_eq!(accepts(talos, kubernetes), Err("/flavour/settings/kubernetes".into()));
    }
}

#[test]
fn a_setting_that_cannot_work_is_refused_by_name() {
    let cases = [
        ("schematic", json!("guest-agent")),
        ("installer", json!("ghcr.io/siderolabs/installer:v1.12.6")),
        ("cni", json!({ "urls": [] })),
        ("kube-proxy", json!(false)),
        ("disk-encryption", json!("tpm")),
        ("defaults-version", json!("v1.13")),
        ("dns-domain", json!("cluster..local")),
    ];
    for (key, value) in cases {
        let refusal = refusal(&cluster(json!({ key: value })), &worker());
        assert!(refusal.starts_with(&format!("/flavour/settings/{key}: ")), "{refusal}");
    }
    let mut cluster = cluster(json!({}));
    cluster.pools[1].settings = json!({ "patch": [] }).to_string();
    assert!(refusal(&cluster, &worker()).starts_with("/pools/workers/settings: unknown field"));
}

#[test]
fn the_next_minor_version_gets_a_warning() {
    let warnings =
        |talos| blueprint_of(&testing::cluster(talos, json!({ "kubernetes": "v1.35.0" }))).warnings;
    assert_eq!(warnings("v1.14.1"), [""; 0]);
    assert!(warnings("v1.15.0")[0].starts_with("Talos v1.15.0 is newer than this flavour"));
}

#[test]
fn a_patch_that_turns_flannel_off_turns_its_firewall_rule_off() {
    let opens_flannel = |talos: &str, patches: Value| {
        let cluster =
            testing::cluster(talos, json!({ "kubernetes": "v1.34.3", "patches": patches }));
        blueprint_of(&cluster).ports.iter().any(|port| port.name == "flannel")
    };
    let named = |name: &str| json!({ "cluster": { "network": { "cni": { "name": name } } } });
    assert!(!opens_flannel("v1.12.6", json!([named("none")])));
    assert!(opens_flannel("v1.12.6", json!([named("none"), named("flannel")])));
    let deletion =
        json!({ "apiVersion": "v1alpha1", "kind": "KubeFlannelCNIConfig", "$patch": "delete" });
    assert!(!opens_flannel("v1.14.1", json!([deletion])));
}

#[test]
fn versions_may_be_written_without_their_v() {
    let document = |v: &str| {
        let versions =
            json!({ "kubernetes": format!("{v}1.34.3"), "defaults-version": format!("{v}1.11") });
        main_document(&testing::cluster("v1.12.6", versions), &control_plane())
    };
    assert_eq!(document(""), document("v"));
}
