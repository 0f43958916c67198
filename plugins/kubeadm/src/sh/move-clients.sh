# shellcheck shell=bash
# NAME ETCD-HOST
# Writes wait for an election if etcd's leader stops without notice.
give_up_leadership() {
    local status own id standing
    status=$(etcd_call "$1" maintenance/status '{}' | tr -d ' ') || return
    [[ $status =~ \"member_id\":\"([0-9]+)\" ]] || return
    own=${BASH_REMATCH[1]}
    [[ $status == *"\"leader\":\"$own\""* ]] || return 0
    while read -r id standing _; do
        [[ $id != "$own" && $standing == voter ]] || continue
        ! etcd_call "$1" maintenance/transfer-leadership "{\"targetID\":\"$id\"}" >/dev/null || return 0
    done < <(members "$1")
    return 1
}

# The change may be what heals an ill one, so nothing here stops it.
is_well kube-apiserver || exit 0
# Only an API server that ends asks its clients to move their open connections, with no request lost.
restart kube-apiserver
give_up_leadership "$2" || echo "etcd's leadership was not handed over" >&2
await 90 is_well kube-apiserver || echo "the API server is not ready again" >&2
