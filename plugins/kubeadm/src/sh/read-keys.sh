# shellcheck shell=bash
# NAME. Prints what a restore needs beside the snapshot, as lines of BASE64 PATH.
files=("${pki:?}"/{ca,front-proxy-ca,etcd/ca}.{crt,key} "$pki"/sa.{key,pub})
encryption=$(flag kube-apiserver encryption-provider-config)
[[ -z $encryption ]] || files+=("$encryption")
for file in "${files[@]}"; do
    [[ -f $file ]] || die "there is no $file, and a restore would need it"
    (($(wc -c <"$file") <= 512 * 1024)) || die "$file is larger than 512 KiB, which a backup has no room for"
    echo "$(base64 -w0 "$file") $file"
done
