# shellcheck shell=bash
# The manifests that a configuration gives. Needs configuration.sh.
components=(kube-apiserver kube-controller-manager kube-scheduler)
# The configuration that the manifests follow. It is empty while that is not known.
# shellcheck disable=SC2034 # not every script with this part reads it
applied=/etc/poolwright/kubeadm-applied.yaml

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    local said
    said=$("$@" 2>&1) || die "$said"
}

# render CONFIGURATION COMPONENT: leaves its manifest at $scratch/COMPONENT.yaml.
render() {
    mkdir "${scratch:?}/dry-run"
    KUBEADM_INIT_DRYRUN_DIR=$scratch/dry-run quietly kubeadm init phase control-plane "${2#kube-}" \
        --dry-run --config "$(with_version "$1" "$(version_of "$2")")"
    # Some releases make a further folder.
    find "$scratch/dry-run" -name "$2.yaml" -exec mv {} "$scratch/" \;
    rm -r "$scratch/dry-run"
    [[ -s $scratch/$2.yaml ]] || die "kubeadm wrote no manifest for $2"
}
