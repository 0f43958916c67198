# shellcheck shell=bash
# owe SERVICE...: noted before a change, so that a run which is cut short still restarts them.
owe() { local service; for service; do : >"/run/poolwright-owed-$service"; done; }

# put PATH MODE [SERVICE...]: replaces the file with standard input, if that differs. The file is
# then managed: `engine doctor` reports it if anything but `put` or `drop` changes it.
put() {
    local new=${1%/*}/.${1##*/}.new sums=/var/lib/poolwright/managed
    mkdir -p "${1%/*}" $sums
    (umask 077; cat >"$new")
    chmod "$2" "$new"
    if cmp -s "$new" "$1"; then rm "$new"; else owe "${@:3}"; sync "$new"; mv "$new" "$1"; fi
    (umask 077; sha256sum <"$1" >"$sums/${1//\//%}")
}

# unmanage PATH: for a file that others may change, or that no converge unit would write again.
unmanage() { rm -f "/var/lib/poolwright/managed/${1//\//%}"; }

# drop PATH [SERVICE...]
drop() { unmanage "$1"; [[ ! -e $1 ]] || { owe "${@:2}"; rm "$1"; }; }

# settle SERVICE VERB: does what is owed.
settle() {
    [[ -e /run/poolwright-owed-$1 ]] || return 0
    systemctl daemon-reload
    [[ $(systemctl show -P LoadState "$1") != loaded ]] || systemctl "$2" "$1"
    rm "/run/poolwright-owed-$1"
}
