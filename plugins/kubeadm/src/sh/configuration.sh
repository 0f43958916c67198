# shellcheck shell=bash
# Turns kubeadm's configuration, which names no version, into files. Needs components.sh and scratch.sh.
components=(kube-apiserver kube-controller-manager kube-scheduler)
# The configuration that the manifests follow. It is empty while that is not known.
applied=/etc/poolwright/kubeadm-applied.yaml

# version_of COMPONENT: only an upgrade changes it.
version_of() {
    sed -En 's/^ *image: .*:(v[^:@]+)$/\1/p' "$manifests/$1.yaml" 2>/dev/null | grep . ||
        kubelet --version | cut -d' ' -f2
}

# with_version CONFIGURATION VERSION [LINE]: prints the name of a file that has them all.
with_version() {
    printf '%s\n' "$1" "kubernetesVersion: $2" "${3:-}" >"${scratch:?}/kubeadm.yaml"
    echo "$scratch/kubeadm.yaml"
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    local said
    said=$("$@" 2>&1) || die "$said"
}

# render CONFIGURATION COMPONENT: leaves its manifest at $scratch/COMPONENT.yaml.
render() {
    mkdir "$scratch/dry-run"
    KUBEADM_INIT_DRYRUN_DIR=$scratch/dry-run quietly kubeadm init phase control-plane "${2#kube-}" \
        --dry-run --config "$(with_version "$1" "$(version_of "$2")")"
    # Some releases make a further folder.
    find "$scratch/dry-run" -name "$2.yaml" -exec mv {} "$scratch/" \;
    rm -r "$scratch/dry-run"
    [[ -s $scratch/$2.yaml ]] || die "kubeadm wrote no manifest for $2"
}
