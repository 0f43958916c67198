# shellcheck shell=bash
# SERVICE VIP
service=$1 admin=/var/lib/rancher/k3s/server/tls/client-admin.crt
# This deletes the certificates, and the next start issues new ones.
trap 'systemctl start --no-block "$service"' EXIT
systemctl stop "$1"
k3s certificate rotate
launch "$1"
[[ $1 == k3s ]] || { await_ready "$1"; exit; }

# A server is ready only with a quorum, which may need the others renewed first.
has_kubeconfig() { [[ -f $admin && ! $admin -nt /etc/rancher/k3s/k3s.yaml ]]; }
await 300 has_kubeconfig || give_up "$1" "has not issued new certificates in 300 s"
# It reads the kubeconfig only when it starts.
end_kube_vip "$2"
