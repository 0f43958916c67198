# shellcheck shell=bash
# Takes away all that kubeadm made, and leaves users' own files. Needs progress.sh.
reset_node() {
    local folder=/etc/kubernetes file link
    local aside=$folder/manifests.aside pki=$folder/pki
    # With admin.conf in place, kubeadm waits for an API that may never answer.
    rm -f $folder/admin.conf
    # It empties the folder of manifests, and the one that it is told holds the certificates.
    mkdir -p $aside $folder/manifests
    for file in "$folder"/manifests/*; do
        [[ ! -e $file || ${file##*/} =~ ^(etcd|kube-(apiserver|controller-manager|scheduler|vip))\.yaml$ ]] || mv "$file" $aside/
    done
    kubeadm reset --force --skip-phases remove-etcd-member --cert-dir $folder/no-certificates \
        --cri-socket unix:///run/containerd/containerd.sock
    for file in "$aside"/*; do [[ ! -e $file ]] || mv "$file" $folder/manifests/; done
    rm -rf $aside /var/lib/etcd/{member,restored} $pki/sa.{key,pub} $pki/etcd/{ca,server,peer,healthcheck-client}.{crt,key} \
        $pki/{ca,apiserver,apiserver-{etcd,kubelet}-client,front-proxy-{ca,client}}.{crt,key}
    rm -f /etc/poolwright/kubeadm-applied.yaml

    # The next Node may get another range for its pods, which the bridge would refuse.
    for link in cni0 flannel.1 flannel-v6.1; do ip link delete $link 2>/dev/null || true; done
    rm -rf /var/lib/cni/{networks,flannel} /run/flannel/subnet.env
    advance none
}
