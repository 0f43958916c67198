# shellcheck shell=bash
# set_proxy SERVICE: standard input holds the variables, or nothing. SERVICE may be empty.
set_proxy() {
    local variables
    variables=$(cat)
    if [[ -z $variables ]]; then
        drop /etc/poolwright/proxy.env ${1:+"$1"}
        return
    fi
    [[ -z $1 ]] || printf '[Service]\nEnvironmentFile=-/etc/poolwright/proxy.env\n' |
        put "/etc/systemd/system/$1.service.d/poolwright-proxy.conf" 644 "$1"
    put /etc/poolwright/proxy.env 600 ${1:+"$1"} <<<"$variables"
}
