# shellcheck shell=bash
# How far this machine has come. Only what was begun here is ever reset.
progress() { cat /etc/poolwright/kubeadm-progress 2>/dev/null || echo none; }
is_node() { [[ $(progress) =~ ^(initialised|joined)$ ]]; }
advance() {
    mkdir -p /etc/poolwright
    echo "$1" >/etc/poolwright/kubeadm-progress.new
    sync -f /etc/poolwright
    mv /etc/poolwright/kubeadm-progress{.new,}
    sync /etc/poolwright
}

refuse_foreign_node() {
    [[ $(progress) != none || (! -e /etc/kubernetes/kubelet.conf && ! -e /var/lib/etcd/member) ]] ||
        die "this machine is a Kubernetes node that Poolwright did not set up; replace it or clean its image"
}
