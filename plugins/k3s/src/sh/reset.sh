# shellcheck shell=bash
# UPLOAD VIP. Pods go on running. k3s's own snapshots and the user's manifests stay.
data=/var/lib/rancher/k3s
if [[ -f /etc/systemd/system/k3s.service ]]; then
    systemctl daemon-reload
    systemctl --quiet disable --now k3s
fi
# Without this, the units that follow start nothing.
rm -f /etc/poolwright/k3s-started
take_back

drop $data/agent/pod-manifests/kube-vip.yaml
end_kube_vip "$2"
if [[ -n $2 ]]; then
    has_ended() { ! pgrep -x kube-vip >/dev/null; }
    await 15 has_ended || true
    ip -o address show to "$2" | while read -r _ interface _ address _; do
        ip address delete "$address" dev "$interface"
    done
fi

drop /etc/systemd/system/k3s.service.d/poolwright-leaving.conf
drop /etc/rancher/k3s/config.yaml.d/10-poolwright-registration.yaml
# k3s does not start with keys that are newer than the datastore's.
rm -rf $data/server/{tls,cred,token,agent-token,node-token} /etc/rancher/k3s/k3s.yaml \
    $data/server/db/{etcd,etcd-tmp,state.db,state.db-shm,state.db-wal,reset-flag} "$1"
