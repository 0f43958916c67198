# shellcheck shell=bash
# field KEY VALUE: one line of YAML, whatever the two hold.
field() { printf "'%s': '%s'\n" "${1//\'/\'\'}" "${2//\'/\'\'}"; }

# truth KEY COMMAND...: whether that succeeds, as one line of YAML.
truth() { if "${@:2}" &>/dev/null; then echo "$1: true"; else echo "$1: false"; fi; }

# vip_of FOLDER: the address that the static pod of kube-vip there serves, if there is one.
vip_of() {
    grep -sA1 -E 'name: "?(vip_)?address"?$' "$1/kube-vip.yaml" | sed -En 's/.*value: "?([^"]*)"?$/\1/p' || true
}
