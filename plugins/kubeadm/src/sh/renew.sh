# shellcheck shell=bash
# NAME ETCD-HOST; standard input holds kubeadm's configuration. Needs neither API nor quorum.
kubeadm certs renew all --config "$(with_version "$(cat)" "$(version_of kube-apiserver)")"

# etcd reads its files for each new connection, so it runs on, unless it is down or proves otherwise.
host=$2
[[ $host != *:* ]] || host=[$host]
serves "$host:2379" "${pki:?}/etcd/server.crt" || restart etcd
restart kube-apiserver
# The others end if they start without it. It may be waiting for other members to be renewed.
await 30 is_well kube-apiserver || echo "the API server is not ready yet"
for component in kube-vip kube-controller-manager kube-scheduler; do restart $component; done
