name: demo
flavour: { use: kubeadm, version: v1.33.4 }
endpoint: { vip: 192.168.0.200 }
networks:
  lan: { cidr: 192.168.0.0/24, gateway: 192.168.0.1, nameservers: [192.168.0.1], bridge: vmbr0 }
defaults: { cores: 2, memory: 4GiB, disk: 20GiB, storage: local-lvm, image: { template: ubuntu-24.04 } }
pools:
  control: { role: control-plane, size: 3, addresses: 192.168.0.201-192.168.0.207 }
  workers: { size: 2, addresses: 192.168.0.208/28 }
