# shellcheck shell=bash
# Standard input holds kubeadm's configuration. Pulls only what is missing, as `kubeadm init` would.
[[ $(progress) =~ ^(none|restoring|restored)$ ]] || die "this machine has not been reset; run \`engine restore\` again"
refuse_foreign_node
advance restoring
cat >"${scratch:?}/init.yaml"
kubeadm init phase preflight --config "$scratch/init.yaml" --ignore-preflight-errors DirAvailable--var-lib-etcd
