# shellcheck shell=bash
# Turns kubeadm's configuration, which names no version, into files. Needs components.sh and scratch.sh.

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
