# shellcheck shell=bash
# FOLDER ADDRESS KUBECONFIG...; standard input holds the pod.
pod=$(cat)
read -r _ interface _ < <(ip -o address show to "$2") || die "no interface has the address $2"

# The first that exists, or else the first, which is about to be written.
kubeconfig=$3
for candidate in "${@:3}"; do
    [[ ! -f $candidate ]] || { kubeconfig=$candidate; break; }
done
mkdir -p /etc/poolwright
ln -sfn "$kubeconfig" /etc/poolwright/kube-vip.conf
put "$1/kube-vip.yaml" 600 <<<"${pod/@INTERFACE@/"$interface"}"
