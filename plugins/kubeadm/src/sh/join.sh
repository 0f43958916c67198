# shellcheck shell=bash
# Standard input holds kubeadm's configuration.
! is_node || exit 0
refuse_foreign_node
cat >"${scratch:?}/join.yaml"
advance joining
kubeadm join --config "$scratch/join.yaml"
# Its manifests follow the cluster's last settings, and no hand has touched them.
[[ ! -e /etc/kubernetes/manifests/kube-apiserver.yaml ]] || : >/etc/poolwright/kubeadm-applied.yaml
advance joined
