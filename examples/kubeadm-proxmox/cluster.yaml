# kubeadm on Proxmox: three control planes with stacked etcd behind HAProxy, three workers, and an
# NFS server with a storage class.
#
#   engine run examples/kubeadm-proxmox/cluster.yaml --simulate
#
# The pod network is flannel. examples/addons-proxmox has Cilium, MetalLB and a CSI driver.
name: k8s

flavour:
  use: kubeadm
  version: v1.34.3

endpoint: { balancer: balancer }

# ssh: { authorized-keys-file: ./authorized_keys }

networks:
  lan:
    cidr: 192.168.0.0/24
    gateway: 192.168.0.1
    nameservers: [192.168.0.1]
    bridge: vmbr0

defaults:
  cores: 2
  disk: 20GiB
  storage: local-lvm
  image: { template: ubuntu-24.04 }
  proxmox: { cpu-type: host }

pools:
  balancer:
    role: balancer
    size: 1
    addresses: 192.168.0.121-192.168.0.121
    memory: 2GiB
    disk: 30GiB

  control:
    role: control-plane
    size: 3
    addresses: 192.168.0.122-192.168.0.129
    memory: 4GiB

  workers:
    size: 3
    addresses: 192.168.0.130-192.168.0.139
    cores: 4
    memory: 8GiB

  # Its storage class is named after the machine: k8s-nfs-1.
  nfs:
    role: nfs
    size: 1
    addresses: 192.168.0.140-192.168.0.149
    memory: 2GiB
    disk: 100GiB
    image: { template: debian-12 }
