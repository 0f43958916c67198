//! Servers that real OpenTofu has made. They run no cluster, so only the cloud's side is adopted.

use std::process::Command;

use serde_json::json;

use crate::cloud::{Cloud, DESTROY, ONE, PLAN, RUN, clouds_file, output, project, text};
use crate::support::repository;

#[test]
#[ignore = "needs the OpenStack lab and OpenTofu"]
fn opentofu_lets_go_of_its_servers_and_neither_tool_plans_a_change() {
    let (cloud, project) = (Cloud::member(), project(""));
    let empty = cloud.everything(&[ONE]);
    let tofu = |line: &str| {
        let mut tofu = Command::new("tofu");
        tofu.current_dir(project.path("")).env("OS_CLIENT_CONFIG_FILE", clouds_file());
        output(tofu.env("TF_VAR_nodes", "3").args(line.split(' ')), "")
    };
    let module = std::fs::read_to_string(repository("tests/lab/tofu-baseline.tf")).unwrap();
    let module = module.replace(
        "  port_security_enabled = false",
        "  description = \"Made by the platform team\"",
    );
    project.write("main.tf", &module);
    tofu("init");
    tofu("apply -auto-approve");
    let seen = || {
        let servers = (1..=3).map(|n| cloud.named(ONE, "servers/detail", &format!("node-{n}")));
        let servers = servers.map(|it| json!([it["id"], it["metadata"], it["tags"], it["status"]]));
        let port = cloud.named(ONE, "ports", "node-2-inside");
        (
            Vec::from_iter(servers),
            json!([port["description"], port["security_groups"]]),
            cloud.everything(&[ONE]),
        )
    };
    let before = seen();

    let flags = "--name prod --flavour k3s --flavour-version v1.34.1+k3s1 --removed removed.tf";
    let file = project.engine(&format!("import terraform.tfstate {flags}")).success().stdout;
    project.write("shown.json", tofu("show -json"));
    assert_eq!(project.engine(&format!("import shown.json {flags}")).success().stdout, file);
    eprintln!("{file}");
    project.write("cluster.yaml", &file);
    project.write(
        "main.tf",
        module.split_once("resource \"openstack_networking_port_v2\"").unwrap().0,
    );
    tofu("apply -auto-approve");
    assert_eq!(seen(), before);

    project.engine("adopt --skip-bootstrap --yes").success();
    project.assert_no_changes(PLAN);
    tofu("plan -detailed-exitcode");
    assert_eq!(cloud.everything(&[ONE]), before.2);
    project.engine("release --skip-bootstrap --yes").success();
    assert_eq!(seen(), before);

    project.engine("adopt --skip-bootstrap --yes").success();
    project.edit("cluster.yaml", "size: 2", "size: 3");
    project.edit("cluster.yaml", "\"172.16.0.23\"", "\"172.16.0.23\", 172.16.0.24");
    project.engine(RUN).success();
    project.assert_no_changes(PLAN);
    let (new, old) =
        (cloud.named(ONE, "ports", "node-4-main"), cloud.named(ONE, "ports", "node-3-inside"));
    assert!(new["security_groups"].as_array().unwrap().contains(&old["security_groups"][0]));
    assert_eq!(old["security_groups"].as_array().unwrap().len(), 1);
    assert_eq!(text(&new["fixed_ips"][0]["ip_address"]), "172.16.0.24");

    project.engine(DESTROY).refused(&["is unfinished"]);
    project.engine(&format!("{DESTROY} --skip-bootstrap")).success();
    tofu("destroy -auto-approve");
    assert_eq!(cloud.everything(&[ONE]), empty);
}
