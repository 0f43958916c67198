# shellcheck shell=bash
# Standard input holds a certificate and key. A kubelet renews its own, unless that has lapsed.
login=$(cat)
folder=/var/lib/kubelet/pki
! openssl x509 -noout -checkend 0 -in $folder/kubelet-client-current.pem &>/dev/null || exit 0

echo "the kubelet's certificate had lapsed"
put $folder/kubelet-client-issued.pem 600 <<<"$login"
unmanage $folder/kubelet-client-issued.pem
ln -sfn $folder/kubelet-client-issued.pem $folder/kubelet-client-current.pem
sed -Ei "s#^( *client-(certificate|key))-data:.*#\1: $folder/kubelet-client-current.pem#" /etc/kubernetes/kubelet.conf
systemctl restart kubelet
