# engine plugin build && engine run cluster.yaml --simulate
name: demo
flavour: { use: kubeadm, version: v1.34.3 }
guards: [{ use: ./plugin.wasm, settings: { zone: Europe/Berlin } }]
networks:
  lan: { cidr: 192.168.0.0/24, gateway: 192.168.0.1, nameservers: [192.168.0.1], bridge: vmbr0 }
defaults: { storage: local-lvm, image: { template: ubuntu-24.04 } }
pools:
  control: { role: control-plane, size: 1, addresses: 192.168.0.11 }
  workers: { size: 2, addresses: 192.168.0.101-192.168.0.200 }
