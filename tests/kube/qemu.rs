//! A worker with its own kernel and disk, for what namespaces cannot show.

use crate::lab::{Kind, NEWER, succeed};
use crate::readme::WORKER;
use crate::site::Site;

const CONTROL: &str = "demo-control-1";
/// The next hop is outside the subnet.
const ROUTES: &str = "routes: [{ to: 172.30.0.0/16, via: 203.0.113.1 }, { to: 203.0.113.1/32 }],";

#[test]
#[ignore = "needs root and the kube lab with QEMU"]
fn a_real_guest_boots_grows_its_disk_joins_and_stays_reachable_under_a_new_instance_id() {
    let site = Site::with_readme_file("qemu");
    site.lab.use_kind_for(WORKER, Kind::Qemu);
    site.edit("cluster.yaml", "control-plane, size: 3,", "control-plane, size: 1,");
    site.edit("cluster.yaml", "bridge:", "ipv6: { cidr: 'fd77::/64' }, bridge:");
    for (old, ipv6) in [("192.168.0.201-192.168.0.207", "fd77::1"), ("192.168.0.208/28", "fd77::2")]
    {
        site.edit("cluster.yaml", old, &format!("[{old}, '{ipv6}0-{ipv6}f']"));
    }
    site.stage("run");
    site.converge();
    site.fetch_kubeconfig();
    site.assert_nodes(&[CONTROL, WORKER], NEWER);
    assert_eq!(site.ssh(WORKER, "systemd-detect-virt"), "qemu\n");
    assert_eq!(site.ssh(WORKER, "stat -fc %T /sys/fs/cgroup"), "cgroup2fs\n");
    assert_eq!(root_gibibytes(&site), 20, "the image has 1");
    assert_eq!(interface(&site), "eth0", "the kernel's name is ens18");
    site.stage("pods on two nodes");
    site.assert_pods_reach_each_other("first", CONTROL, WORKER);

    site.ssh(WORKER, "timeout 20 bash -c 'exec 3<>/dev/tcp/fd77::10/22'");

    site.stage("a larger disk, a route, a provider ID, and a new instance ID");
    site.edit("cluster.yaml", "bridge:", &format!("{ROUTES} bridge:"));
    site.edit("cluster.yaml", "defaults: {", "defaults: { proxmox: { provider-id-region: lab },");
    site.edit("cluster.yaml", "workers: { size: 1,", "workers: { size: 1, disk: 24GiB,");
    site.converge();
    site.restart_with_a_new_instance_id(WORKER);
    site.await_ready_since_boot(WORKER, 480);
    assert_eq!(root_gibibytes(&site), 24);
    assert_eq!(interface(&site), "eth0");
    site.assert_pods_reach_each_other("again", CONTROL, WORKER);
    let id = site.kubectl(&format!("get node {WORKER} -o jsonpath={{.spec.providerID}}"));
    assert!(id.strip_prefix("proxmox://lab/").is_some_and(|id| id.parse::<u32>().is_ok()), "{id}");

    site.stage("the route, after a reboot and once it is taken out");
    let routes = || [CONTROL, WORKER].map(|node| site.ssh(node, "ip route show 172.30.0.0/16"));
    assert!(routes().iter().all(|route| route.contains("via 203.0.113.1")), "{:?}", routes());
    site.edit("cluster.yaml", ROUTES, "");
    site.converge();
    assert_eq!(routes(), ["", ""]);

    a_new_host_key_is_refused_until_it_is_trusted(&site);
}

fn root_gibibytes(site: &Site) -> u64 {
    let shown = site.ssh(WORKER, "df --block-size=1G --output=size / | tail -n 1");
    shown.trim().parse().unwrap()
}

fn interface(site: &Site) -> String {
    let shown = site.ssh(WORKER, "ip -brief address show to 192.168.0.0/24");
    shown.split(' ').next().unwrap().to_owned()
}

fn a_new_host_key_is_refused_until_it_is_trusted(site: &Site) {
    site.stage("a new host key");
    let renew = "sudo sh -c 'cd /etc/ssh && rm ssh_host_* && ssh-keygen -A >&2 && systemctl restart ssh' \
        && ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub";
    let shown = site.ssh(WORKER, renew);
    let refused = site.engine(&["ssh", WORKER, "--", "true"]).output().unwrap();
    let message = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && message.contains("engine trust"), "{message}");

    let fingerprint = shown.split(' ').nth(1).unwrap();
    succeed(&mut site.engine(&["trust", WORKER, "--fingerprint", fingerprint]));
    assert_eq!(site.ssh(WORKER, "hostname"), format!("{WORKER}\n"));
}
