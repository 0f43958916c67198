# shellcheck shell=bash
# NAME, of a control plane that is about to join. kubeadm refuses the name of a Node that counts
# as Ready, and looks for etcd's members among the pods.
local_kubeconfig "${scratch:?}/admin.conf"
local_kubectl delete node "$1" --ignore-not-found --wait=false
local_kubectl -n kube-system delete pods --selector tier=control-plane --field-selector "spec.nodeName=$1" \
    --force --wait=false
