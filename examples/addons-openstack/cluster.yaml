# kubeadm with the OpenStack cloud controller and the Cinder CSI driver, from charts.
# docs/guides/addons.md says how far they have been checked.
name: charts
flavour:
  use: kubeadm
  version: v1.34.3
  settings: { kubelet-args: { cloud-provider: external } }
endpoint: { vip: 172.16.0.10, public: Ext-Net }
admin-access: [198.51.100.0/24]
networks:
  lan: { cidr: 172.16.0.0/24, gateway: 172.16.0.1, openstack: { router: Ext-Net } }
defaults:
  image: { template: debian-12 }
  openstack:
    instance-type: b2-7
    provider-id: plain
    public: { network: Ext-Net, kind: floating }
pools:
  control: { role: control-plane, size: 1, addresses: 172.16.0.11-172.16.0.19 }
  workers: { size: 3 }

# From `openstack application credential create`: the cluster's own login, not the engine's.
secrets:
  credential-id: { env: CLUSTER_CREDENTIAL_ID }
  credential-secret: { env: CLUSTER_CREDENTIAL_SECRET }

addons:
  # Both charts read this.
  - name: cloud-config
    namespace: kube-system
    manifest: |
      apiVersion: v1
      kind: Secret
      metadata: { name: cloud-config }
      stringData:
        cloud.conf: |
          [Global]
          auth-url = "https://keystone.example.org/v3"
          region = "RegionOne"
          application-credential-id = $(poolwright.secrets.credential-id|json)
          application-credential-secret = $(poolwright.secrets.credential-secret|json)

  - name: cloud-controller
    namespace: kube-system
    chart:
      repo: https://kubernetes.github.io/cloud-provider-openstack
      name: openstack-cloud-controller-manager
      version: 2.34.2
    values:
      secret: { create: false, name: cloud-config }
      cluster: { name: $(poolwright.name) }
      # Flannel carries the pods' traffic, so Neutron needs no routes.
      enabledControllers: [cloud-node, cloud-node-lifecycle, service]
      # The cluster's DNS has no node to run on until this has started.
      dnsPolicy: Default

  - name: cinder
    namespace: kube-system
    chart:
      repo: https://kubernetes.github.io/cloud-provider-openstack
      name: openstack-cinder-csi
      version: 2.34.3
    values:
      secret: { enabled: true, hostMount: false, name: cloud-config }
      clusterID: $(poolwright.name)
