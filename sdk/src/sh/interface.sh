# shellcheck shell=bash
# SERVICE ADDRESS FILE...

# find_interface ADDRESS FILE...: writes the name of the interface that has the address into
# kube-vip's manifest and k3s's configuration, where they exist.
find_interface() {
    local interface='' file new
    for _ in {1..60}; do
        read -r _ interface _ < <(ip -o address show to "$1") && break
        sleep 1
    done
    [[ -n $interface ]] || die "no interface has the address $1"
    for file in "${@:2}"; do
        [[ -f $file ]] || continue
        new=$(sed -E -e "s|^(flannel-iface:).*|\1 \"$interface\"|" \
            -e "/name: \"vip_interface\"/{n;s|(value:).*|\1 \"$interface\"|}" "$file")
        [[ $new == "$(<"$file")" ]] || put "$file" 600 <<<"$new"
    done
}

printf '%s\n' 'set -euo pipefail' "$(declare -f die owe put find_interface)" 'find_interface "$@"' |
    put /etc/poolwright/find-interface 644
# If it fails, the service still starts, with the last name.
printf '[Service]\nExecStartPre=-/bin/bash /etc/poolwright/find-interface %s\n' "${*:2}" |
    put "/etc/systemd/system/$1.service.d/poolwright-interface.conf" 644
systemctl daemon-reload
find_interface "${@:2}"
