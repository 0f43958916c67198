# shellcheck shell=bash
# Needs local-api.sh and manifests.sh.

stored_configuration() {
    local_kubeconfig "${scratch:?}/admin.conf"
    local_kubectl -n kube-system get configmap kubeadm-config --ignore-not-found \
        -o 'jsonpath={.data.ClusterConfiguration}'
}

# upload_configuration CONFIGURATION: joins and upgrades read it. Its version is the cluster's,
# which this machine may not have yet.
upload_configuration() {
    local version
    version=$(stored_configuration | sed -n 's/^kubernetesVersion: //p')
    quietly kubeadm init phase upload-config kubeadm --kubeconfig "$scratch/admin.conf" \
        --config "$(with_version "$1" "${version:-$(version_of kube-apiserver)}")"
}
