# shellcheck shell=bash
# NAME
# The kubelet forgets what it knew of the later cluster.
systemctl restart kubelet
confirm_kubelet
is_known() {
    kubectl --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir /dev/null --request-timeout 10s get node "$1" -o name
}
await 120 is_known "$1" &>/dev/null || is_known "$1"
