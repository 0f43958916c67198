# shellcheck shell=bash
# ENDPOINT ROLE ADDRESS vip|other. Changes only what names another endpoint.
server=https://$1 own=$3
[[ $own != *:* ]] || own=[$own]

answers() { curl -sS --noproxy '*' --max-time 5 --cacert /etc/kubernetes/pki/ca.crt -o /dev/null "$server/livez"; }
await_endpoint() {
    local why
    await 120 answers 2>/dev/null || why=$(answers 2>&1) ||
        die "this machine does not reach the API at $server: $why; mend \`endpoint\`, or take the edit back"
}

server_in() { sed -n 's/^ *server: //p' "$1"; }

# point KUBECONFIG [SERVICE]
point() {
    local new
    [[ -f $1 && $(server_in "$1") != "$server" ]] || return 0
    await_endpoint
    new=$(sed -E "s|^( *server:).*|\1 $server|" "$1")
    put "$1" 600 "${@:2}" <<<"$new"
    unmanage "$1"
}

# point_config_map NAMESPACE NAME [DAEMON-SET]
point_config_map() {
    local old new
    old=$(local_kubectl -n "$1" get configmap "$2" --ignore-not-found -o json)
    new=$(sed -E "s|server: https://[^\\\\\"]+|server: $server|" <<<"$old")
    [[ $new != "$old" ]] || return 0
    await_endpoint
    owe "${@:3}"
    local_kubectl replace -f - <<<"$new"
}

kubelet=/etc/kubernetes/kubelet.conf
# A control plane's kubelet may use the API server beside it, as kubeadm has it do from 1.33 on.
[[ $2 == control-plane && $(server_in $kubelet) == "https://$own:6443" ]] || point $kubelet kubelet
settle kubelet restart
[[ $2 == control-plane ]] || exit 0

point /etc/kubernetes/admin.conf
point /etc/kubernetes/super-admin.conf
local_kubeconfig "${scratch:?}/admin.conf"
point_config_map kube-public cluster-info
point_config_map kube-system kube-proxy kube-proxy
if [[ -e /run/poolwright-owed-kube-proxy ]]; then
    local_kubectl -n kube-system rollout restart daemonset --selector k8s-app=kube-proxy
    rm /run/poolwright-owed-kube-proxy
fi

# A VIP that was tried, and taken back.
if [[ $4 != vip && -L /etc/poolwright/kube-vip.conf ]]; then
    drop /etc/kubernetes/manifests/kube-vip.yaml
    rm /etc/poolwright/kube-vip.conf
fi
