# shellcheck shell=bash
# A Node counts as Ready for most of a minute after its kubelet has ended, so a roll would not
# notice one that refuses its settings.
confirm_kubelet() {
    local process answers=0
    systemctl start kubelet
    process=$(systemctl show -P MainPID kubelet)
    # Its port for this may have been moved, so it is also enough to stay up.
    for _ in {1..20}; do
        [[ $process != 0 && $(systemctl show -P MainPID kubelet) == "$process" ]] ||
            die "the kubelet ends whenever it starts"$'\n'"$(journalctl -q --no-pager -o cat -n 10 -u kubelet | cut -c-400)"
        ! curl -fs --noproxy '*' --max-time 2 -o /dev/null http://127.0.0.1:10248/healthz || ((++answers < 3)) || break
        sleep 1
    done
}
