# shellcheck shell=bash
# k3s brings its own iptables and kubectl.
PATH+=:/var/lib/rancher/k3s/data/current/bin:/var/lib/rancher/k3s/data/current/bin/aux
chain=POOLWRIGHT-WITHDRAW
new_connections=(INPUT -p tcp --dport 6443 --syn -j "$chain")
# Names the iptables that has the chain. Both go with a reboot.
withdrawn=/run/poolwright-withdrawn

is_withdrawn() { [[ -s $withdrawn ]]; }

# filter_connections 4|6: standard input holds rules for new connections to the API, one a line.
filter_connections() {
    local iptables=iptables
    [[ $1 == 4 ]] || iptables=ip6tables
    echo "$iptables" >"$withdrawn"
    { printf '*filter\n:%s - [0:0]\n' "$chain"; sed "s/^/-A $chain /"; echo COMMIT; } |
        "$iptables-restore" --wait --noflush
    "$iptables" --wait -C "${new_connections[@]}" 2>/dev/null || "$iptables" --wait -I "${new_connections[@]}"
}

take_back() {
    local iptables
    is_withdrawn || return 0
    iptables=$(<"$withdrawn")
    if "$iptables" --wait -S "$chain" &>/dev/null; then
        "$iptables" --wait -F "$chain"
        ! "$iptables" --wait -C "${new_connections[@]}" 2>/dev/null || "$iptables" --wait -D "${new_connections[@]}"
        "$iptables" --wait -X "$chain"
    fi
    rm "$withdrawn"
}
