# Cilium tells the router of each node's pods.
apiVersion: cilium.io/v2
kind: CiliumBGPAdvertisement
metadata: { name: pods, labels: { advertise: router } }
spec:
  advertisements: [{ advertisementType: PodCIDR }]
---
apiVersion: cilium.io/v2
kind: CiliumBGPPeerConfig
metadata: { name: router }
spec:
  families: [{ afi: ipv4, safi: unicast, advertisements: { matchLabels: { advertise: router } } }]
---
apiVersion: cilium.io/v2
kind: CiliumBGPClusterConfig
metadata: { name: default }
spec:
  nodeSelector: { matchLabels: { bgp-peering: default } }
  bgpInstances:
    - name: cluster
      localASN: 64500
      peers: [{ name: router, peerASN: 64501, peerAddress: 10.0.0.1, peerConfigRef: { name: router } }]
