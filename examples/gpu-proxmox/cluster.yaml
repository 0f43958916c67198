# kubeadm on Proxmox with UEFI: three control planes and three workers under high availability, and
# two machines with a GPU each.
#
#   engine run examples/gpu-proxmox/cluster.yaml --simulate
#
# It needs a shared storage, a PCI resource mapping called `gpu`, and the privileges under "High
# availability" and "GPUs and other PCI devices" in docs/guides/proxmox-hardware.md. It installs no GPU driver.
name: lab

flavour:
  use: kubeadm
  version: v1.34.3

endpoint: { vip: 192.168.0.100 }

networks:
  lan:
    cidr: 192.168.0.0/24
    gateway: 192.168.0.1
    nameservers: [192.168.0.1]
    bridge: vmbr0

defaults:
  cores: 2
  memory: 4GiB
  disk: 40GiB
  storage: ceph
  image: { template: ubuntu-24.04 }
  proxmox: { bios: ovmf, machine: q35, provider-id-region: lab }

pools:
  control:
    role: control-plane
    size: 3
    machine-name: "cp-{n:02}"
    addresses: 192.168.0.101-192.168.0.109
    proxmox: { ha: true }

  workers:
    size: 3
    machine-name: "worker-{n:02}"
    addresses: 192.168.0.110-192.168.0.129
    cores: 4
    memory: 8GiB
    proxmox: { ha: true }

  # These go to hosts that have a free device.
  gpu:
    size: 2
    machine-name: "gpu-{n:02}"
    addresses: 192.168.0.130-192.168.0.139
    cores: 8
    memory: 32GiB
    storage: local-lvm
    labels: { accelerator: gpu }
    proxmox:
      cpu-type: host
      balloon: false
      pci: [{ mapping: gpu, pcie: true }]
