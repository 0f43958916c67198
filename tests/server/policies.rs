//! A tenant's guards, overrides, and the site's word on layouts and signatures.

use poolwright_model::plugin::World;
use serde_json::{Value, json};

use crate::forge::Forge;
use crate::platform::{Platform, assert_failed, cluster_file, path_of};

on_both!(a_tenants_guard_is_passed_only_with_an_override_that_is_audited);

/// It has no window that is ever open.
const FROZEN: &str = "guards: [{ use: guardrails, settings: { windows: [] } }]";

fn a_tenants_guard_is_passed_only_with_an_override_that_is_audited(platform: Platform) {
    let server = platform.serve("");
    let (red, blue) =
        (platform.tenant(&server, "red", 1, FROZEN), platform.tenant(&server, "blue", 2, ""));
    red.build(&cluster_file(1, "shop", 10, 2));
    blue.build(&cluster_file(2, "shop", 10, 1));
    let destroy = json!({ "destroy": { "cluster": "shop" } });
    let approve = |user: &crate::platform::User<'_>, run: &Value, reason: &str| {
        let approval =
            json!({ "digest": run["plan"]["digest"], "override": reason, "allow_removal": true });
        user.post(&format!("{}/approve", path_of(run)), approval).0
    };

    // An override covers what its giver saw, and not a guard that came afterwards.
    let run = blue.propose(destroy.clone());
    assert_eq!(run["plan"]["summary"]["findings"], json!([]));
    platform.set_tenant("blue", &crate::platform::tenant_file(2, FROZEN)).success();
    assert_eq!(approve(&blue, &run, "in advance"), 200);
    assert_eq!(blue.settled(&run)["phase"], "failed");

    // Nor a second guard of the same name.
    let run = blue.propose(destroy);
    let twice = FROZEN.replace("}]", "}, { use: guardrails, settings: { windows: [] } }]");
    platform.set_tenant("blue", &crate::platform::tenant_file(2, &twice)).success();
    assert_eq!(approve(&blue, &run, "only one"), 200);
    assert_eq!(blue.settled(&run)["phase"], "failed");

    let run = red.plan(&cluster_file(1, "shop", 10, 1));
    assert_eq!(run["plan"]["summary"]["findings"][0]["needs_approval"], true, "{run}");
    let (status, refusal) = red.approve(&run);
    assert_eq!((status, &refusal["kind"]), (409, &json!("unconfirmed")));
    assert_eq!(approve(&red, &run, ""), 422);
    assert_eq!(approve(&red, &run, "agreed with the shop"), 200);
    assert_eq!(red.settled(&run)["phase"], "succeeded");
    let audited = |tenant| {
        Vec::from_iter(platform.audit(tenant).into_iter().filter(|it| it.starts_with("override")))
    };
    assert!(
        matches!(&audited("red")[..], [it] if it.contains("agreed with the shop (guardrails: shop:"))
    );
    assert_eq!((audited("blue").len(), platform.vm_names().len()), (1, 4));

    let mut command = platform.project.command(&[
        "destroy",
        "--yes",
        "--server",
        &red.url,
        "--override",
        "closed",
    ]);
    assert!(command.env("POOLWRIGHT_TOKEN", &red.token).output().unwrap().status.success());
    assert_eq!(audited("red").len(), 2);
}

#[test]
fn a_simulated_server_has_the_sites_policy_and_it_keeps_tenants_apart() {
    let platform = Platform::new(None);
    let layout = "layout: { use: spread, settings: { apart-from-other-clusters: true } }";
    platform.project.write("rules.yaml", layout);
    let server = platform.serve("--simulate --site rules.yaml");
    let mut hosts = Vec::new();
    for (name, n) in [("red", 1), ("blue", 2)] {
        platform.project.write("tenant.yaml", crate::platform::tenant_file(n, ""));
        platform.project.engine(&format!("tenant set {name} tenant.yaml --simulate")).success();
        let user = platform.user(&server, &format!("{name} --simulate"), "apply");
        // The workers leave the first host the roomiest.
        let file = cluster_file(n, name, 10, 2)
            .replace("workers: {", "workers: { memory: 16GiB, hosts: [pve2, pve3],");
        hosts.push(user.build(&file)["plan"]["summary"]["changes"][0]["host"].take());
        assert_failed(&user.plan(&format!("{file}layout: {{ use: pack }}")), "the site chooses");
    }
    assert_eq!(hosts, ["pve1", "pve2"]);
}

#[test]
fn a_file_needs_a_signature_when_the_site_says_so() {
    let platform = Platform::new(None);
    let key =
        rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().public_key_pem();
    platform.project.write("cosign.pub", key);
    let site = platform.project.read("site.yaml");
    for (allow_local, phase) in [(false, "failed"), (true, "planned")] {
        let signatures =
            format!("signatures: {{ keys: [./cosign.pub], allow-local: {allow_local} }}");
        platform.project.write("site.yaml", format!("{site}{signatures}"));
        let server = platform.serve("");
        let red = platform.tenant(&server, "red", 1, "");
        let digest = red.upload(&Forge::new(World::Guard).answers("check", json!([])).build());
        let run = red.plan(&format!(
            "{}guards: [{{ use: 'sha256:{digest}' }}]",
            cluster_file(1, "shop", 10, 1)
        ));
        assert_eq!(run["phase"], phase);
        assert_eq!(run["failures"].to_string().contains("a file has no signature"), !allow_local);
    }
}
