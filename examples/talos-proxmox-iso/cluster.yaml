# Talos from an ISO, with static addresses, encrypted disks, and Cilium in place of kube-proxy.
#
#   engine run examples/talos-proxmox-iso/cluster.yaml --simulate
#
# A checksum of all zeros is a placeholder, which a real run refuses. To get the real one:
#
#   curl -L URL | sha256sum
name: talos

flavour:
  use: talos
  version: v1.12.6
  settings:
    kubernetes: v1.34.3
    disk-encryption: true
    cni: none
    kube-proxy: false
    extra-sans: [talos-cluster.local]
    patches:
      - machine:
          kubelet:
            extraArgs: { cloud-provider: external, rotate-server-certificates: "true" }
          network:
            extraHostEntries: [{ ip: 10.0.0.100, aliases: [talos-cluster.local] }]
    control-plane-patches:
      # The cloud controller manager reads machines' facts through the Talos API.
      - machine:
          features:
            kubernetesTalosAPIAccess:
              enabled: true
              allowedRoles: ["os:reader"]
              allowedKubernetesNamespaces: [kube-system]

endpoint: { vip: 10.0.0.100 }

networks:
  lan: { cidr: 10.0.0.0/24, gateway: 10.0.0.1, nameservers: [10.0.0.1], bridge: vmbr0 }

# What differs from host to host. A pool's own keys and labels win.
hosts:
  pve1: { bridge: vmbr0, storage: local-lvm, labels: { rack: left } }
  pve2: { bridge: vmbr0, storage: local-lvm, labels: { rack: left } }
  pve3: { bridge: vmbr0, storage: ceph, labels: { rack: right } }

defaults:
  # The nocloud ISO reads its address from Proxmox's cloud-init drive. The metal ISO needs DHCP.
  image:
    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/nocloud-amd64.iso
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
  cores: 4
  memory: 16GiB
  disk: { size: 16GiB, bus: virtio, cache: writethrough, iothread: true, backup: false }
  labels: { bgp-peering: default }
  proxmox: { cpu-type: host }

pools:
  control:
    role: control-plane
    size: 3
    addresses: 10.0.0.111-10.0.0.119
    cores: 2
    memory: 4GiB
    disk: { size: 10GiB }
    proxmox: { first-vmid: 8101 }

  general:
    size: 2
    hosts: [pve1]
    addresses: 10.0.0.121-10.0.0.129
    proxmox: { first-vmid: 8201 }

  storage:
    size: 1
    hosts: [pve3]
    addresses: 10.0.0.131-10.0.0.139
    memory: 8GiB
    labels: { storage: local }
    data-disks:
      - { slot: 1, size: 100GiB, bus: virtio, storage: local-lvm, cache: none, iothread: true, backup: true }
    proxmox: { first-vmid: 8301 }
    settings:
      patches:
        - machine:
            disks: [{ device: /dev/vdb, partitions: [{ mountpoint: /var/mnt/data }] }]
            kubelet:
              extraMounts:
                - { source: /var/mnt/data, destination: /var/mnt/data, type: bind, options: [bind, rshared, rw] }

addons:
  - name: cloud-controller-manager
    url: https://raw.githubusercontent.com/siderolabs/talos-cloud-controller-manager/v1.11.0/docs/deploy/cloud-controller-manager-daemonset.yml
    sha256: a404e8bf5d7ce0a4389b0ac4c6c1941168ca631fee7553507dd5eb53156534c0
    wait: false
  - name: cilium
    namespace: kube-system
    chart: { repo: "https://helm.cilium.io", name: cilium, version: 1.18.2 }
    timeout: 15m
    values:
      ipam: { mode: kubernetes }
      bgpControlPlane: { enabled: true }
      # KubePrism: without kube-proxy, the API's Service address leads nowhere yet.
      kubeProxyReplacement: true
      k8sServiceHost: localhost
      k8sServicePort: 7445
      # Talos mounts cgroups itself, and lets no workload load kernel modules.
      cgroup: { autoMount: { enabled: false }, hostRoot: /sys/fs/cgroup }
      securityContext:
        capabilities:
          cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
          ciliumAgent: [CHOWN, DAC_OVERRIDE, FOWNER, IPC_LOCK, KILL, NET_ADMIN, NET_RAW, SETGID, SETUID, SYS_ADMIN, SYS_RESOURCE]
  - { name: bgp, file: ./bgp.yaml }
  - name: metrics-server
    url: https://github.com/kubernetes-sigs/metrics-server/releases/download/v0.8.0/components.yaml
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    wait: false
  - name: argo-cd
    url: https://raw.githubusercontent.com/argoproj/argo-cd/v3.2.1/manifests/ha/install.yaml
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    namespace: argocd
    wait: false
