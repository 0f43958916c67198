# shellcheck shell=bash
# NAME SNAPSHOT VIP. The machine may be in any state.
refuse_foreign_node
advance resetting
take_back
systemctl stop kubelet
systemctl start containerd
# kubeadm only warns of what it cannot stop, and an old member must not meet the new ones.
for component in kube-vip kube-apiserver kube-controller-manager kube-scheduler etcd; do
    old=$(containers $component)
    signal SIGKILL "$old"
    await 30 have_ended "$old" || die "$component does not end"
done
drop "${manifests:?}/kube-vip.yaml"
if [[ -n $3 ]] && read -r _ interface _ address _ < <(ip -o address show to "$3"); then
    ip address delete "$address" dev "$interface"
fi
rm -f "$2"
reset_node
