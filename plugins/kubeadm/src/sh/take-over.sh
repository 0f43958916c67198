# shellcheck shell=bash
# NAME; standard input holds kubeadm's configuration, or nothing for a worker. Restarts nothing.
wanted=$(cat)
# Flags that were added to the manifests by hand would otherwise go with the next join or upgrade.
[[ -z $wanted ]] || upload_configuration "$wanted"
is_node || advance joined
