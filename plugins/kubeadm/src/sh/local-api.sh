# shellcheck shell=bash
# local_kubeconfig FILE: admin.conf, pointed at this machine instead of the endpoint.
local_kubeconfig() {
    sed -E 's|^( *server:).*|\1 https://127.0.0.1:6443|' /etc/kubernetes/admin.conf >"$1"
}

# Needs $scratch/admin.conf from local_kubeconfig.
local_kubectl() {
    kubectl --kubeconfig "${scratch:?}/admin.conf" --cache-dir "$scratch/cache" --request-timeout 30s "$@"
}
