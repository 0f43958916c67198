//! Gateways, IPv6, and the addresses that others have.

use crate::fixture::{WORKER, assert_has, on_each_version};

#[test]
fn a_gateway_outside_the_subnet_needs_a_route_to_it() {
    on_each_version(|fixture, _| {
        fixture.edit("gateway: 192.168.0.1", "gateway: 203.0.113.254");
        fixture.assert_refused(&["add `{ to: \"203.0.113.254/32\" }` to `routes`"]);
        fixture.edit("bridge:", "routes: [{ to: 203.0.113.254/32 }], bridge:");
        fixture.run().success();
        assert_has(&fixture.vm(WORKER).config["ipconfig0"], &["gw=203.0.113.254"]);
    });
}

#[test]
fn one_nic_has_ipv4_and_ipv6() {
    on_each_version(|fixture, _| {
        fixture.edit("bridge:", "ipv6: { cidr: '2001:db8::/64', gateway: 'fe80::1' }, bridge:");
        let range = "192.168.0.20-192.168.0.200";
        fixture.edit(range, &format!("[{range}, '2001:db8::20-2001:db8::2f']"));
        fixture.run().success();
        fixture.assert_settled();
        let config = |name| fixture.vm(name).config["ipconfig0"].clone();
        assert_has(&config(WORKER), &["ip=192.168.0.20/24", "ip6=2001:db8::20/64", "gw6=fe80::1"]);
        assert_has(&config("demo-workers-2"), &["ip6=2001:db8::21/64"]);
        assert_has(&config("demo-control-1"), &["ip=192.168.0.10/24", "ip6=auto"]);
    });
}

#[test]
fn the_addresses_of_other_guests_on_the_same_link_are_not_taken() {
    on_each_version(|fixture, _| {
        let stranger = |vmid, nic: &str, address: &str| {
            let (nic, ip) = (format!("virtio=BC:24:11:AA:AA:01,{nic}"), format!("ip={address}/24"));
            fixture.site.add_vm(vmid, "pve3", &[("name", "x"), ("net1", &nic), ("ipconfig1", &ip)]);
        };
        stranger(500, "bridge=vmbr0", "192.168.0.20");
        stranger(501, "bridge=vmbr0,tag=7", "192.168.0.22");
        stranger(502, "bridge=vmbr0", "192.168.0.10");
        fixture.site.add_container(600, "pve2", "name=eth0,bridge=vmbr0,ip=192.168.0.21/24");
        fixture.assert_refused(&["192.168.0.10 (VM 502)"]);
        fixture.site.delete_vm(502);
        assert!(fixture.warnings().concat().contains("192.168.0.21 (container 600)"));
        fixture.run().success();
        assert_has(&fixture.vm(WORKER).config["ipconfig0"], &["ip=192.168.0.22/24"]);

        // One that has its address already is not moved off it.
        stranger(503, "bridge=vmbr0", "192.168.0.22");
        fixture.assert_settled();
    });
}
