# shellcheck shell=bash
# 4|6 POD-RANGES KUBECONFIG...
# A balancer tries another control plane when it is refused. A client of the Service `kubernetes`
# does not, so nodes and pods are still let in.
nodes=
for kubeconfig in "${@:3}"; do
    [[ -f $kubeconfig ]] || continue
    # If this fails, the control plane is ill, and the change may be what heals it.
    nodes=$(kubectl --kubeconfig "$kubeconfig" --cache-dir /dev/null --request-timeout 10s get nodes \
        -o 'jsonpath={.items[*].status.addresses[?(@.type=="InternalIP")].address}') || true
    break
done

{
    echo '-i lo -j RETURN'
    for source in $2 $nodes; do
        [[ $1$source != 4*:* && $1$source != 6*.* ]] || continue
        echo "-s $source -j RETURN"
    done
    echo '-p tcp -j REJECT --reject-with tcp-reset'
} | filter_connections "$1"
