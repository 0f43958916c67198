# shellcheck shell=bash
# NAME; standard input holds kubeadm's configuration. Prints the one that the cluster has, and then
# each component's manifest as it is and as it would be.
wanted=$(cat)
[[ -f ${manifests:?}/kube-apiserver.yaml ]] || exit 0
stored_configuration | grep . || die "the cluster has no ConfigMap kube-system/kubeadm-config"
for component in "${components[@]:?}"; do
    render "$wanted" "$component"
    for file in {"$manifests","${scratch:?}"}/"$component.yaml"; do printf '\n---\n%s\n' "$(<"$file")"; done
done
