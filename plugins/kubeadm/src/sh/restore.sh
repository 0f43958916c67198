# shellcheck shell=bash
# NAME SNAPSHOT ADDRESS VERSION IMAGE-REPOSITORY
snapshot=$2 data=/var/lib/etcd host=$3 task=poolwright-restore
[[ $host != *:* ]] || host=[$host]
trap 'rm -f "$snapshot"' EXIT

wanted=$(kubeadm config images list --kubernetes-version "$4" ${5:+--image-repository "$5"} | grep /etcd:)
# containerd puts `docker.io/` before a name that has no host.
image=$(cri images ls -q | grep -xF -e "$wanted" -e "docker.io/$wanted" | tail -n 1) || die "the image $wanted is missing"

cri tasks delete --force $task &>/dev/null || true
cri containers delete $task &>/dev/null || true
mkdir -p $data
chmod 700 $data
rm -rf "${data:?}"/{member,restored}
# Clients have seen later revisions, so the revision jumps past them and all watches start over.
# The token makes it another cluster to any old member that comes back.
cri run --rm --mount "type=bind,src=$data,dst=/data,options=rbind:rw" \
    --mount "type=bind,src=$snapshot,dst=/snapshot.db,options=rbind:ro" "$image" $task \
    etcdutl snapshot restore /snapshot.db --data-dir /data/restored --name "$1" \
    --initial-cluster "$1=https://$host:2380" --initial-advertise-peer-urls "https://$host:2380" \
    --initial-cluster-token "restored-$EPOCHSECONDS" --bump-revision 1000000000 --mark-compacted </dev/null
mv $data/restored/member $data/
rm -r $data/restored
advance restored
