# shellcheck shell=bash
# ADDRESS

# kubeadm writes this file once, when the machine joins.
flags=/var/lib/kubelet/kubeadm-flags.env
if [[ -f $flags ]]; then
    new=$(sed -E "s|--node-ip=[^ ,\"]*|--node-ip=$1|" $flags)
    put $flags 644 kubelet <<<"$new"
    unmanage $flags
fi
settle kubelet try-restart
