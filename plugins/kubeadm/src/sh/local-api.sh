# shellcheck shell=bash
# local_kubeconfig FILE: admin.conf, pointed at this machine instead of the endpoint. Every API
# server's certificate has the name `kubernetes`, and an adopted one's may lack 127.0.0.1.
local_kubeconfig() {
    sed -E '/^ *tls-server-name:/d; s|^( *)server:.*|\1server: https://127.0.0.1:6443\n\1tls-server-name: kubernetes|' \
        /etc/kubernetes/admin.conf >"$1"
}

# Needs $scratch/admin.conf from local_kubeconfig.
local_kubectl() {
    kubectl --kubeconfig "${scratch:?}/admin.conf" --cache-dir "$scratch/cache" --request-timeout 30s "$@"
}
