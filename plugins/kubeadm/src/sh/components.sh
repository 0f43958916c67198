# shellcheck shell=bash
# The static pods of this control plane, seen through containerd, since the API may be down and
# crictl missing. A script that uses these has the machine's name as its first argument.
node=$1 manifests=/etc/kubernetes/manifests pki=/etc/kubernetes/pki

cri() { ctr --connect-timeout 3s -n k8s.io "$@"; }

# containers COMPONENT: their IDs, running or not.
containers() {
    cri containers ls -q "labels.\"io.kubernetes.pod.name\"==\"$1-$node\",labels.\"io.kubernetes.container.name\"==\"$1\""
}

# running IDS: prints those that run, and fails if none does.
running() { cri tasks ls | awk '$3 == "RUNNING" { print $1 }' | grep -xF "$1"; }
have_ended() { ! running "$1" >/dev/null; }
is_running() { running "$(containers "$1")" >/dev/null; }

# signal SIGNAL IDS
signal() {
    local id
    for id in $(running "$2"); do cri tasks kill -s "$1" "$id" 2>/dev/null || true; done
}

# flag COMPONENT NAME: its value in the manifest.
flag() { sed -En "s/^ *- ['\"]?--$2=([^'\"]*).*/\1/p" "$manifests/$1.yaml" | tail -n 1; }

# health COMPONENT: fails, and prints why, unless it says that it is well.
health() {
    local ask=(curl -sS --noproxy '*' --max-time 5) host port
    case $1 in
        etcd) "${ask[@]}" --fail-with-body "$(flag etcd listen-metrics-urls)/health"; return ;;
        kube-apiserver)
            "${ask[@]}" --fail-with-body --cacert "$pki/ca.crt" --cert "$pki/apiserver-kubelet-client.crt" \
                --key "$pki/apiserver-kubelet-client.key" --resolve kubernetes:6443:127.0.0.1 https://kubernetes:6443/readyz
            return ;;
        kube-controller-manager) port=10257 ;;
        kube-scheduler) port=10259 ;;
    esac
    host=$(flag "$1" bind-address)
    [[ $host != *:* ]] || host=[$host]
    port=$(flag "$1" secure-port | grep . || echo "$port")
    # Its certificate is its own. A refusal, where no anonymous request is allowed, shows that it is up.
    "${ask[@]}" --insecure -w '\nstatus %{http_code}\n' "https://${host:-127.0.0.1}:$port/healthz" |
        awk '{ print } /^status (200|401|403)$/ { up = 1 } END { exit !up }'
}
is_well() { health "$1" &>/dev/null; }

# log_tail COMPONENT: the end of what its latest container wrote, or else what the kubelet says of it.
log_tail() {
    local log latest=
    for log in /var/log/pods/kube-system_"$1-$node"_*/"$1"/*.log; do
        [[ ! -s $log || $latest -nt $log ]] || latest=$log
    done
    if [[ -n $latest ]]; then
        tail -n 2000 "$latest" | awk '$2 == "stderr"' | tail -n 10 | cut -d' ' -f4- | cut -c-400
    else
        kubelet_says "$1"
    fi
}
kubelet_says() { journalctl -q --no-pager -o cat -n 500 -u kubelet | grep -F "$1" | tail -n 5 | cut -c-400 || true; }

# restart COMPONENT: does not wait until it is well. Needs `await`.
restart() {
    local old
    old=$(containers "$1")
    [[ -n $old ]] || return 0
    # An API server first tells its clients to go elsewhere, and finishes their requests. It would
    # then wait a minute for their watches.
    signal SIGTERM "$old"
    await 5 have_ended "$old" || { signal SIGKILL "$old"; await 10 have_ended "$old"; } || die "$1 does not end"
    # The kubelet pauses for up to five minutes before it starts what has ended often, until it restarts.
    await 12 is_running "$1" || systemctl restart kubelet
}

# serves HOST:PORT CERTIFICATE
serves() {
    local served
    served=$(timeout 5 openssl s_client -connect "$1" </dev/null 2>/dev/null) || true
    [[ $served == *"$(<"$2")"* ]]
}
