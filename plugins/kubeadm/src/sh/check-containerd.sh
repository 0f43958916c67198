# shellcheck shell=bash
# VERSION OLDEST ARCHIVE: checks what every node will run, which is the archive if there is one.
if [[ -n $3 ]]; then
    bin=$(unpack_containerd "$3")
    found=$(containerd_version "$bin/containerd")
    is_at_least "$found" "$2" || too_old "$1" "$2" "the artefact holds $found"
    exit
fi

local_kubeconfig "${scratch:?}/admin.conf"
nodes=$(local_kubectl get nodes --no-headers \
    -o custom-columns=NAME:.metadata.name,RUNTIME:.status.nodeInfo.containerRuntimeVersion)
old=
while read -r name runtime; do
    found=${runtime#containerd://}
    [[ $found == "$runtime" ]] || is_at_least "$found" "$2" || old+=", $name has $found"
done <<<"$nodes"
[[ -z $old ]] || too_old "$1" "$2" "${old#, }"
# The nodes may still run a release that the same edit takes away.
found=$(containerd_version containerd)
is_at_least "$found" "$2" || too_old "$1" "$2" "the image has $found"
