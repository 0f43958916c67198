# shellcheck shell=bash
# etcd_call HOST METHOD JSON [SECONDS], through etcd's HTTP gateway.
etcd_call() {
    local pki=/etc/kubernetes/pki/etcd host=$1
    [[ $host != *:* ]] || host=[$host]
    curl -sS --fail-with-body --noproxy '*' --max-time "${4:-10}" --cacert $pki/ca.crt \
        --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key \
        -d "$3" "https://$host:2379/v3/$2"
}

members() { etcd_call "$1" cluster/member/list '{"linearizable":true}' | parse_members; }

# remove_member HOST NAME ADDRESS
remove_member() {
    local list id address name answer
    list=$(members "$1") && [[ -n $list ]] || return 1
    while read -r id _ address name; do
        [[ $name == "$2" || (-z $name && $address == "$3") ]] || continue
        answer=$(etcd_call "$1" cluster/member/remove "{\"ID\":\"$id\"}") || { echo "$answer" >&2; return 1; }
    done <<<"$list"
}
