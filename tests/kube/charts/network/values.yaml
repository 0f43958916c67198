# The images that the kubeadm flavour names are the ones in the lab's registry.
image: ghcr.io/flannel-io/flannel:v0.28.9
pluginImage: ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3
