# shellcheck shell=bash
# end_kube_vip VIP: the kubelet starts it again while it has the manifest. VIP may be empty.
end_kube_vip() {
    local process
    [[ -n $1 ]] || return 0
    for process in $(pgrep -x kube-vip); do
        ! grep -qszxF "address=$1" "/proc/$process/environ" || kill "$process" 2>/dev/null || true
    done
}
