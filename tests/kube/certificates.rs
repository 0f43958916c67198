//! A cluster that is given a VIP, grows to three control planes, and lives on short certificates.

use crate::lab::{NEWER, eventually};
use crate::readme::{CONTROL, NODES, VIP, WORKER};
use crate::site::Site;

const SHORT: &str = "settings: { certificate-lifetime: 6m } }";

#[test]
#[ignore = "needs root and the kube lab"]
fn certificates_are_renewed_before_they_lapse_and_after() {
    let site = Site::with_readme_file("certificates");
    a_cluster_with_no_endpoint_is_given_one_and_grows(&site);
    renew_replaces_them_at_once(&site);
    a_run_renews_them_in_good_time(&site);
    a_cluster_whose_certificates_have_lapsed_recovers(&site);
}

fn a_cluster_with_no_endpoint_is_given_one_and_grows(site: &Site) {
    site.stage("run, with no endpoint");
    site.edit("cluster.yaml", "endpoint:", "#endpoint:");
    site.edit("cluster.yaml", "control-plane, size: 3,", "control-plane, size: 1,");
    site.converge();

    site.stage("give it a VIP");
    site.edit("cluster.yaml", "#endpoint:", "endpoint:");
    site.converge();
    site.fetch_kubeconfig();
    let server = format!("https://{VIP}:6443");
    assert_eq!(site.kubectl("config view -o jsonpath={..server}"), server);
    site.lab.sh(WORKER, &format!("grep -F {server} /etc/kubernetes/kubelet.conf"));
    assert!(site.kubectl("-n kube-system get configmap/kube-proxy -o yaml").contains(&server));

    site.stage("grow");
    site.edit("cluster.yaml", "control-plane, size: 1,", "control-plane, size: 3,");
    site.converge();
    site.assert_nodes(&NODES, NEWER);
}

/// Whether the certificate that each API server presents lasts for so many more seconds.
fn last_for(site: &Site, seconds: u32) -> [bool; 3] {
    let served = "openssl s_client -connect 127.0.0.1:6443 </dev/null";
    let line = format!("{served} | openssl x509 -noout -checkend {seconds}");
    CONTROL.map(|machine| site.lab.try_sh(machine, &line).status.success())
}

fn renew_replaces_them_at_once(site: &Site) {
    site.stage("renew, to six minutes");
    site.edit("cluster.yaml", &format!("v{NEWER} }}"), &format!("v{NEWER}, {SHORT}"));
    site.converge();
    let probe = site.start_probe("renew");
    site.expect(0, &["renew", "--yes"]);
    site.end_probe(probe).iter().for_each(|failure| site.stage(failure));
    assert_eq!((last_for(site, 0), last_for(site, 360)), ([true; 3], [false; 3]));
}

fn a_run_renews_them_in_good_time(site: &Site) {
    site.stage("wait until they are due");
    let is_due = || {
        let plan = site.engine(&["plan", "cluster.yaml", "--detailed-exitcode"]).output().unwrap();
        (plan.status.code() == Some(2)).then_some(())
    };
    eventually("their last third", 360, || (last_for(site, 120) != [true; 3]).then_some(()));
    eventually("a plan that renews", 30, is_due);
    site.stage("run");
    let due = last_for(site, 120).map(|lasts| !lasts);
    assert_eq!(last_for(site, 0), [true; 3]);
    site.expect(0, &["run", "cluster.yaml", "--yes"]);
    assert!(due.iter().zip(last_for(site, 150)).all(|(was_due, lasts)| lasts || !was_due));
}

fn a_cluster_whose_certificates_have_lapsed_recovers(site: &Site) {
    site.stage("wait until all have lapsed");
    site.fetch_kubeconfig();
    eventually("their end", 420, || (last_for(site, 0) == [false; 3]).then_some(()));
    assert_eq!(site.try_kubectl("get nodes"), None);
    // Open connections outlive a certificate, and this ends them all. The run starts the machines.
    for machine in CONTROL {
        site.by_hand(machine, &[("POST", "/status/stop")]);
    }

    site.stage("run, with the usual lifetime");
    site.edit("cluster.yaml", &format!(", {SHORT}"), " }");
    site.converge();
    site.stage("recovered");
    assert_eq!(last_for(site, 300 * 24 * 3600), [true; 3]);
    site.fetch_kubeconfig();
    site.assert_nodes(&NODES, NEWER);
    site.assert_pods_reach_each_other("recovered", CONTROL[0], WORKER);
}
