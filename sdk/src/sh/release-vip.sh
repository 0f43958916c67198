# shellcheck shell=bash
# FOLDER VIP
vip_is_gone() { [[ -z $(ip -o address show to "$1") ]]; }

drop "$1/kube-vip.yaml"
# kube-vip gives up its lease through the local API. Should it not, the lease runs out by itself.
await 45 vip_is_gone "$2" || echo "kube-vip still holds $2" >&2
