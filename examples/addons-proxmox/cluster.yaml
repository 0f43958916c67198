# kubeadm with Cilium, MetalLB, and the Proxmox cloud controller and CSI driver, all from charts.
# docs/guides/addons.md says how far they have been checked.
#
#   CCM_TOKEN=x CSI_TOKEN=y engine run examples/addons-proxmox/cluster.yaml --simulate
name: charts
flavour:
  use: kubeadm
  version: v1.34.3
  settings: { cni: none, kube-proxy: false, kubelet-args: { cloud-provider: external } }
endpoint: { vip: 192.168.0.200 }
networks:
  lan: { cidr: 192.168.0.0/24, gateway: 192.168.0.1, bridge: vmbr0 }
defaults:
  cores: 2
  memory: 4GiB
  disk: 20GiB
  storage: local-lvm
  image: { template: debian-12 }
  proxmox: { provider-id-region: home }
pools:
  control: { role: control-plane, size: 1, addresses: 192.168.0.201-192.168.0.207 }
  workers: { size: 2, addresses: 192.168.0.10-192.168.0.99 }

# The secret halves of two API tokens. Each chart's README lists the privileges that it needs.
secrets:
  ccm-token: { env: CCM_TOKEN }
  csi-token: { env: CSI_TOKEN }

addons:
  - name: cilium
    namespace: kube-system
    chart: { repo: "https://helm.cilium.io", name: cilium, version: 1.18.2 }
    timeout: 10m
    values:
      ipam: { mode: kubernetes }
      # Without kube-proxy, the API's Service address leads nowhere until Cilium runs.
      kubeProxyReplacement: true
      k8sServiceHost: $(poolwright.endpoint.host)
      k8sServicePort: $(poolwright.endpoint.port)

  # Next, since a node takes no ordinary pod until this has seen it.
  - name: cloud-controller
    namespace: kube-system
    chart: { repo: "oci://ghcr.io/sergelogvinov/charts", name: proxmox-cloud-controller-manager, version: 0.2.28 }
    values:
      config:
        clusters:
          - url: https://pve.example.org:8006/api2/json
            token_id: kubernetes@pve!ccm
            token_secret: $(poolwright.secrets.ccm-token)
            region: home

  - name: csi
    namespace: csi-proxmox
    chart: { repo: "oci://ghcr.io/sergelogvinov/charts", name: proxmox-csi-plugin, version: 0.5.9 }
    values:
      config:
        clusters:
          - url: https://pve.example.org:8006/api2/json
            token_id: kubernetes-csi@pve!csi
            token_secret: $(poolwright.secrets.csi-token)
            region: home
      storageClass:
        - { name: proxmox, storage: local-lvm, reclaimPolicy: Delete, fstype: ext4 }

  - name: metallb
    namespace: metallb-system
    chart: { repo: "https://metallb.github.io/metallb", name: metallb, version: 0.15.3 }

  # An add-on of its own, so that MetalLB's webhook runs by then. No pool of machines has these addresses.
  - name: metallb-pool
    namespace: metallb-system
    manifest: |
      apiVersion: metallb.io/v1beta1
      kind: IPAddressPool
      metadata: { name: lan }
      spec: { addresses: [192.168.0.240-192.168.0.250] }
      ---
      apiVersion: metallb.io/v1beta1
      kind: L2Advertisement
      metadata: { name: lan }
