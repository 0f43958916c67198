# shellcheck shell=bash
# ETCD-HOST
pki=/etc/kubernetes/pki
answer=$(curl -sS --fail-with-body --noproxy '*' --max-time 10 --cacert $pki/ca.crt \
    --cert $pki/apiserver-kubelet-client.crt --key $pki/apiserver-kubelet-client.key \
    --resolve kubernetes:6443:127.0.0.1 https://kubernetes:6443/readyz) ||
    die "the API server is not ready: $(grep -F '[-]' <<<"$answer")"

members "$1" | while read -r _ standing address name; do
    [[ $standing != voter ]] || echo "${name:-$address}"
done
