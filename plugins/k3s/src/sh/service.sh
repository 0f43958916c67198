# shellcheck shell=bash
# What k3s reads when it starts. k3s itself does not notice a change.
fingerprint() {
    local file
    for file in /usr/local/bin/k3s /etc/rancher/k3s/{config,poolwright-registries}.yaml \
        /etc/rancher/k3s/config.yaml.d/10-poolwright-interface.yaml "/etc/systemd/system/$1.service"; do
        [[ ! -f $file ]] || sha256sum "$file"
    done
}

stamp=/etc/poolwright/k3s-started

is_up() { systemctl --quiet is-active "$1"; }
note_started() { mkdir -p /etc/poolwright; fingerprint "$1" >$stamp; }
restarts() { systemctl show -P NRestarts "$1"; }

# launch SERVICE: restarts it unless it runs with what is on disk. Does not wait.
launch() {
    if [[ -e /run/poolwright-owed-$1 || $(cat $stamp 2>/dev/null) != "$(fingerprint "$1")" ]]; then
        [[ ! -f $stamp ]] || : >$stamp
        rm -f "/run/poolwright-owed-$1"
        systemctl stop "$1"
    fi
    # Sets the count of restarts to zero. It fails for a service that systemd has not loaded.
    systemctl reset-failed "$1" 2>/dev/null || true
    # A start that fails is tried again by systemd.
    systemctl start --no-block "$1"
}

# give_up SERVICE REASON
give_up() {
    journalctl --no-pager -o cat -n 30 -u "$1" >&2
    die "$1 $2"
}

# await_ready SERVICE [CHECK]
await_ready() {
    await 540 "${2:-is_up}" "$1" || give_up "$1" "did not become ready in 540 s"
    note_started "$1"
}

# For a node that has run before, where k3s has no reason to exit but its settings.
stays_up() {
    local before
    before=$(restarts "$1")
    ((before < 3)) || give_up "$1" "exits whenever it starts; if the log above blames a setting, take that back and run again"
    is_up "$1" || return
    # It was not restarted.
    [[ ! -s $stamp ]] || return 0
    # The kubelet and the controllers read their flags only after k3s has said that it is ready.
    sleep 3
    is_up "$1" && [[ $(restarts "$1") == "$before" ]]
}

# restart SERVICE: whether or not anything has changed.
restart() {
    owe "$1"
    launch "$1"
    await_ready "$1"
}
