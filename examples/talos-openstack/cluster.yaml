# Talos in two OpenStack regions: three control planes behind a VIP, a web pool that the world can
# reach, and workers.
#
#   OS_CLOUD=NAME engine run examples/talos-openstack/cluster.yaml
#
# Change the regions, the two networks' names, the image, the instance type and `admin-access` to
# your own. `private` must be a network that joins the regions, such as an OVHcloud vRack.
name: talos

flavour:
  use: talos
  version: v1.12.6
  settings:
    kubernetes: v1.34.3
    disk-encryption: true
    extra-sans: [api.cluster.local]
    patches:
      - machine:
          network:
            extraHostEntries: [{ ip: 172.16.4.5, aliases: [api.cluster.local] }]
          time:
            servers: [time.cloudflare.com]
          sysctls: { net.core.somaxconn: "65535", net.core.netdev_max_backlog: "4096" }

endpoint: { vip: 172.16.4.5 }
pod-ranges: [10.32.0.0/12, "fd40:10:32::/56"]
service-ranges: [10.200.0.0/22, "fd40:10:200::/112"]

# Who may reach the Talos and Kubernetes APIs. The engine must be among them.
admin-access: [198.51.100.0/24, "2001:db8:ad::/48"]

# Two subnets in each region, all on one link. The public ports are the way out. They have both
# families, since ghcr.io has no IPv6 address. Flannel is kept on the private ones.
networks:
  front-one:
    cidr: 172.16.4.0/24
    nameservers: &resolvers [1.1.1.1, 8.8.8.8]
    routes: [{ to: 172.16.5.0/24 }, { to: 172.16.8.0/23 }]
    openstack: { network: private, dhcp-range: 172.16.4.128-172.16.4.249 }
  back-one:
    cidr: 172.16.5.0/24
    nameservers: *resolvers
    routes: [{ to: 172.16.4.0/24 }, { to: 172.16.8.0/23 }]
    openstack: { network: private, dhcp-range: 172.16.5.128-172.16.5.249 }
  front-two:
    cidr: 172.16.8.0/24
    nameservers: *resolvers
    routes: [{ to: 172.16.9.0/24 }, { to: 172.16.4.0/23 }]
    openstack: { network: private, dhcp-range: 172.16.8.128-172.16.8.249 }
  back-two:
    cidr: 172.16.9.0/24
    nameservers: *resolvers
    routes: [{ to: 172.16.8.0/24 }, { to: 172.16.4.0/23 }]
    openstack: { network: private, dhcp-range: 172.16.9.128-172.16.9.249 }

defaults:
  # A Glance image, by name. To have one uploaded to each region, write this in its place:
  #
  #   image:
  #     path: ./openstack-amd64.raw.xz
  #     sha256: ...
  #     os: talos
  #     properties: { hw_firmware_type: uefi, hw_disk_bus: scsi, hw_scsi_model: virtio-scsi }
  image: { template: talos, os: talos }
  openstack:
    instance-type: d2-2
    public: { network: Ext-Net, kind: dual-stack }

pools:
  control:
    role: control-plane
    tags: [develop, infra]
    regions:
      RegionOne: { size: 3, network: front-one, addresses: 172.16.4.11-172.16.4.19 }

  web:
    tags: [develop, web]
    labels: { project.io/node-pool: web }
    openstack: { open-ports: [80, 443] }
    regions:
      RegionOne: { size: 1, network: front-one, addresses: 172.16.4.21-172.16.4.127 }
      RegionTwo: { size: 1, network: front-two, addresses: 172.16.8.21-172.16.8.127 }

  worker:
    tags: [develop, worker]
    labels: { project.io/node-pool: worker }
    regions:
      RegionOne: { size: 3, network: back-one, addresses: 172.16.5.21-172.16.5.127 }
      RegionTwo: { size: 1, network: back-two, addresses: 172.16.9.21-172.16.9.127 }
