# shellcheck shell=bash
# [MAC DESTINATION NEXT-HOP]...  where `-` is no next hop

# change_routes VERB: runs `ip route VERB` for each line of standard input. Its interface is found by
# its MAC, since the name can differ from boot to boot.
change_routes() {
    local mac to via interface status=0
    while read -r mac to via; do
        read -r _ interface _ < <(ip -o link | grep -iF "link/ether $mac ") || true
        [[ $via != - ]] || via=''
        ip route "$1" "$to" ${via:+via "$via"} dev "${interface%%[@:]*}" || status=1
    done
    return $status
}

list=/etc/poolwright/routes service=poolwright-routes
wanted=$(if (($#)); then printf '%s %s %s\n' "$@"; fi)
[[ -z $wanted ]] || change_routes replace <<<"$wanted" || die "a route cannot be set"
[[ ! -f $list ]] || systemctl stop $service || true
[[ ! -f $list ]] || grep -vxFf <(echo "$wanted") $list | change_routes del 2>/dev/null || true

if [[ -z $wanted ]]; then
    [[ ! -f $list ]] || systemctl disable -q $service || true
    drop /etc/systemd/system/$service.service
    drop /etc/poolwright/keep-routes
    drop $list
    exec systemctl daemon-reload
fi
put $list 644 <<<"$wanted"
# The network's manager drops routes that are not its own whenever it sets a link up anew.
printf '%s\n' "$(declare -f change_routes)" \
    "while :; do change_routes replace <$list; sleep 10; done" | put /etc/poolwright/keep-routes 644
put /etc/systemd/system/$service.service 644 <<'UNIT'
[Unit]
Description=Routes from the cluster file
Wants=network-online.target
After=network-online.target

[Service]
ExecStart=/bin/bash /etc/poolwright/keep-routes
Restart=always

[Install]
WantedBy=multi-user.target
UNIT
systemctl daemon-reload
systemctl enable -q --now $service
