# shellcheck shell=bash
# Each file has its authority after the certificate. Authorities are not renewed.
cd /var/lib/rancher/k3s
for file in server/tls/client-{admin,auth-proxy,controller,kube-apiserver,scheduler}.crt \
    server/tls/serving-kube-apiserver.crt server/tls/etcd/{client,server-client,peer-server-client}.crt \
    agent/{client,serving}-kubelet.crt; do
    [[ ! -f $file ]] || sed '/^-----END CERTIFICATE-----/q' "$file"
done
