# shellcheck shell=bash
# Standard input holds kubeadm's configuration.
! is_node || exit 0
refuse_foreign_node
cat >"${scratch:?}/init.yaml"
skipped=show-join-command options=()
case $(progress) in
    restoring) die "the restore on this machine was cut short; run \`engine restore\` again" ;;
    restored)
        # The data has the add-ons, as their users left them.
        skipped+=,addon options=(--ignore-preflight-errors DirAvailable--var-lib-etcd)
        # Never `initialising`, which is undone and would then make an empty cluster.
        advance restoring ;;
    *) advance initialising ;;
esac
kubeadm init --config "$scratch/init.yaml" --skip-token-print --skip-phases "$skipped" "${options[@]}"
: >/etc/poolwright/kubeadm-applied.yaml
advance initialised
