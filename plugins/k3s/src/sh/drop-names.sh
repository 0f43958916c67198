# shellcheck shell=bash
# ENDPOINT-HOST NAME...
# Servers share one certificate through a Secret, whose annotations list its names. Each running
# server adds the names that it remembers, even to a Secret that was deleted, unless that is marked
# static: then it takes the Secret as it is.
secret=/api/v1/namespaces/kube-system/secrets/k3s-serving
listed=/etc/poolwright/k3s-names
static=listener.cattle.io/static

annotate() {
    api $secret -X PATCH -H 'Content-Type: application/merge-patch+json' \
        -d "{\"metadata\": {\"annotations\": {$1}}}" >/dev/null
}
unmark() { annotate "\"$static\": null"; }

dropped=$(grep -svxF -f <(printf '%s\n' "$@") $listed || true)
if [[ -n $dropped ]]; then
    changes=$(printf '"%s": "true"' $static)
    annotations=$(api $secret | tr -d ' \n' | tr ',{}' '\n' | grep '^"listener.cattle.io/cn-')
    while IFS='"' read -r _ key _ name _; do
        ! grep -qxF -e "$name" <<<"$dropped" || changes+=", \"$key\": null"
    done <<<"$annotations"
    # A static certificate is never renewed, so the mark must not stay.
    trap unmark EXIT
    annotate "$changes"
    sleep 3
    unmark
    trap - EXIT
    # Makes the next start sign a certificate for the names that are left.
    : >/var/lib/rancher/k3s/server/tls/dynamic-cert-regenerate
    restart k3s
fi
printf '%s\n' "${@:2}" | sed '/^$/d' >$listed
