# shellcheck shell=bash
pki=/etc/kubernetes/pki
cat $pki/{apiserver,apiserver-{etcd,kubelet}-client,front-proxy-client,etcd/{server,peer,healthcheck-client}}.crt
for file in /etc/kubernetes/{admin,super-admin,controller-manager,scheduler}.conf; do
    [[ ! -f $file ]] || sed -n 's/^ *client-certificate-data: //p' "$file" | base64 -d
done
# The kubelet's is its own affair until it lapses. Its file also holds the key.
kubelet=/var/lib/kubelet/pki/kubelet-client-current.pem
[[ ! -f $kubelet ]] || openssl x509 -noout -checkend 0 -in $kubelet >/dev/null || openssl x509 -in $kubelet
