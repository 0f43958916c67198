# shellcheck shell=bash
# VERSION
check_version "$1" kubeadm kubelet kubectl
owe kubelet
settle kubelet restart
confirm_kubelet
