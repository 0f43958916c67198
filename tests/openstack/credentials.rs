//! A login without a password, as the `openstack` client hands it out.

use serde_json::Value;

use crate::cloud::{Cloud, DESTROY, ONE, PLAN, RUN, client, clouds_file, small_cluster, text};
use crate::support::Project;

#[test]
#[ignore = "needs the OpenStack lab"]
fn an_application_credential_in_variables_builds_and_destroys_the_machines_of_k3s() {
    let cloud = Cloud::member();
    let before = cloud.everything(&[ONE]);
    let credential = &client("lab", ONE, "application credential create engine")[0];
    let clouds: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(clouds_file()).unwrap()).unwrap();

    let mut project = Project::new();
    project.env("OS_AUTH_URL", text(&clouds["clouds"]["lab"]["auth"]["auth_url"]));
    project.env("OS_REGION_NAME", ONE);
    project.env("OS_APPLICATION_CREDENTIAL_ID", text(&credential["id"]));
    project.env("OS_APPLICATION_CREDENTIAL_SECRET", text(&credential["secret"]));
    let cluster = small_cluster("light", "  workers: { size: 1, machine-name: 'node-{n:02}' }");
    project.write(
        "cluster.yaml",
        cluster.replace("kubeadm, version: v1.34.3", "k3s, version: v1.34.3+k3s1"),
    );

    project.engine(RUN).success();
    project.assert_no_changes(PLAN);
    assert_eq!(cloud.named(ONE, "servers/detail", "node-01")["status"], "ACTIVE");
    project.engine(DESTROY).success();
    assert_eq!(cloud.everything(&[ONE]), before);
}
