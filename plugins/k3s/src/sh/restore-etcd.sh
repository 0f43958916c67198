# shellcheck shell=bash
# FILE; standard input holds the tokens.
write_tokens
# k3s asks for the token before it reads `token-file`. With S3 on, it would look for the file there.
K3S_TOKEN=$(</etc/rancher/k3s/token) \
    k3s server --cluster-reset --cluster-reset-restore-path="$1" --etcd-s3=false
# It has set aside the empty member with which it began.
rm -rf "$1" /var/lib/rancher/k3s/server/db/etcd-old-*
