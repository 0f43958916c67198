# shellcheck shell=bash
# NAME COMPONENT
if [[ ! -f ${manifests:?}/$2.yaml ]]; then
    echo "$manifests/$2.yaml is gone"
    if [[ $2 == etcd ]]; then echo "mend: engine replace $1"; else echo "mend: engine run --reapply $1"; fi
    exit 1
fi
why=$(health "$2" 2>&1) && exit
if is_running "$2" 2>/dev/null; then echo "$2 runs, but is not healthy"; else echo "$2 is not running"; fi
[[ ! -f ${pki:?}/apiserver.crt ]] || openssl x509 -noout -checkend 0 -in "$pki/apiserver.crt" >/dev/null ||
    echo "mend: engine renew"
grep -vF '[+]' <<<"$why" | tail -n 5 || true
log_tail "$2"
exit 1
