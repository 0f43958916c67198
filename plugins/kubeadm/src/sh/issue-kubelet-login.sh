# shellcheck shell=bash
# NAME. Prints a certificate and key for that node. Its kubelet replaces them before they end.
pki=/etc/kubernetes/pki
openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "${scratch:?}/key"
printf '%s\n' keyUsage=critical,digitalSignature extendedKeyUsage=clientAuth >"$scratch/uses"
openssl req -new -key "$scratch/key" -subj "/O=system:nodes/CN=system:node:$1" |
    openssl x509 -req -CA $pki/ca.crt -CAkey $pki/ca.key -set_serial "0x$(openssl rand -hex 16)" \
        -days 7 -extfile "$scratch/uses"
cat "$scratch/key"
