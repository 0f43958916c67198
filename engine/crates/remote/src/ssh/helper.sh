#!/bin/sh
# Poolwright's side of a call on a machine. It is never installed: each call sends it, with its
# arguments, as the first line of standard input. The rest of the input is the call's data.
set -eu
umask 077
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin
export PATH

state=/var/lib/poolwright
memory=/run/poolwright
kept_output=65536
scratch=

trap '[ -z "$scratch" ] || rm -f -- "$scratch"' EXIT
trap 'exit 1' HUP PIPE TERM

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

has_digest() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$2  -" ]; }

# receive FOLDER SHA256: reads the input into a private file, $scratch. A dropped connection looks
# like the end of the input; only the digest tells them apart.
receive() {
    scratch=$(mktemp -- "$1/.poolwright.XXXXXXXX")
    cat >"$scratch"
    has_digest "$scratch" "$2" || fail "the data did not arrive whole"
}

make_state() {
    [ -d "$state" ] || mkdir -p "$state"
    # The login user must reach its uploads.
    chmod 711 "$state"
}

# Prints the status and errors of cloud-init's long report, on one line.
cloud_init_words() {
    printf '%s\n' "$1" | sed -E -e '/^recoverable_errors:/,$d' -e '/^errors: \[\]/d' \
        -e '/^(extended_status|boot_status_code|last_update|time):/d' |
        tr -s '[:space:]' ' ' | cut -c1-1000
}

await_boot() {
    error=
    if command -v cloud-init >/dev/null; then
        # 1 is an error. 2 is only a warning, such as of a deprecated key in Proxmox's user data.
        status=0
        timeout 5 cloud-init status --wait >/dev/null 2>&1 || status=$?
        if [ $status -ne 0 ] && [ $status -ne 2 ]; then
            # This one decides: on a slow machine, the first may not even have got to look.
            status=0
            report=$(timeout 120 cloud-init status --long 2>&1) || status=$?
            case "$status $report" in
                124* | *'status: running'* | *'status: not '* | *'status: error - running'*)
                    echo waiting
                    cloud_init_words "$report"
                    return
                    ;;
                '1 '*) error=$(cloud_init_words "$report") ;;
            esac
        fi
    fi
    case $(uname -m) in
        x86_64) architecture=amd64 ;;
        aarch64) architecture=arm64 ;;
        armv7l) architecture=armhf ;;
        ppc64le) architecture=ppc64el ;;
        *) architecture=$(uname -m) ;;
    esac
    # shellcheck source=/dev/null
    . /etc/os-release
    printf 'exited 0\n%s\n%s\n%s\n' \
        "${ID:-linux}${ID_LIKE:+ $ID_LIKE}" "$architecture" "$(cat /etc/machine-id)"
    [ -z "$error" ] || printf '%s\n' "$error"
}

make_folder() {
    folder=${1%/*}/
    [ -d "$folder" ] || (umask 022 && mkdir -p -- "$folder")
}

# put_in_place PATH MODE: makes $scratch, which is in $folder, that file.
put_in_place() {
    chown "$(id -u):$(id -g)" "$scratch"
    chmod "$2" "$scratch"
    sync "$scratch"
    mv -fT -- "$scratch" "$1"
    scratch=
    sync "$folder"
}

# write_file PATH MODE SHA256
write_file() {
    make_folder "$1"
    receive "$folder" "$3"
    put_in_place "$1" "$2"
}

# receive_snapshot PATH MODE: the last 64 bytes of the input are the digest of the rest.
receive_snapshot() {
    make_folder "$1"
    # What a power cut left may be large.
    rm -f -- "$1".poolwright.*
    scratch=$(mktemp -- "$1.poolwright.XXXXXXXX")
    cat >"$scratch"
    digest=$(tail -c 64 "$scratch" | tr -cd 0-9a-f)
    truncate -s -64 "$scratch"
    has_digest "$scratch" "$digest" || fail "the snapshot did not arrive whole"
    put_in_place "$1" "$2"
}

read_file() { cat -- "$1"; }

read_keys() { [ ! -e "$HOME/.ssh/authorized_keys" ] || cat "$HOME/.ssh/authorized_keys"; }

write_keys() { write_file "$HOME/.ssh/authorized_keys" 600 "$1"; }

# begin_upload PATH MODE SHA256 USER NAME: prints where to send the file, unless it is there.
begin_upload() {
    if has_digest "$1" "$3"; then
        chown 0:0 "$1"
        chmod "$2" "$1"
        return
    fi
    make_state
    install -d -m 700 -o "$4" "$state/uploads"
    printf %s "$state/uploads/$5"
}

# end_upload PATH MODE SHA256 NAME
end_upload() {
    exec <"$state/uploads/$4"
    rm -f "$state/uploads/$4"
    write_file "$1" "$2" "$3"
}

# Descriptor 8 is held for as long as anything works on the receipt.
hold_receipt() {
    receipt=$state/receipts/$1
    [ -d "$memory" ] || mkdir -p "$memory"
    exec 8>"$memory/receipt-$1.lock"
    flock 8
}

record() {
    echo "$1" >"$receipt/ending.new"
    sync "$receipt/ending.new"
    mv -f "$receipt/ending.new" "$receipt/ending"
    sync "$receipt"
}

trim() {
    [ "$(wc -c <"$1")" -gt $kept_output ] || return 0
    tail -c $kept_output "$1" >"$1.new"
    mv -f "$1.new" "$1"
}

# run NAME SECONDS capture|keep PURPOSE SHA256 ARGV...
# From the lock to the receipt nothing touches the connection, so losing it changes nothing.
run() {
    hold_receipt "$1"
    deadline=$2 output=$3 purpose=$4
    rm -rf "$receipt"

    # Secrets live in memory, in files that have lost their names.
    receive "$memory" "$5"
    exec 3<"$scratch"
    rm -f "$scratch"
    shift 5

    exec 9>"$memory/machine.lock"
    flock -w "$deadline" 9 || { echo waiting; return; }
    make_state
    mkdir -p "$receipt"
    printf '%s\n' "$purpose" >"$receipt/purpose"
    : >"$receipt/stdout"
    : >"$receipt/stderr"
    if [ "$output" = capture ]; then
        : >"$receipt/captured"
        scratch=$(mktemp "$memory/output.XXXXXXXX")
        # shellcheck disable=SC2094 # written now, read when the command has ended
        exec 4>>"$scratch" 5<"$scratch"
        rm -f "$scratch"
    else
        exec 4>>"$receipt/stdout"
    fi
    scratch=
    record lost

    # timeout holds the locks. The command must not, or a daemon that it starts would keep them.
    timeout -k 5 "$deadline" sh -c 'umask 022 && cd / && exec "$@" 3<&- 4>&- 5<&- 8>&- 9>&-' \
        poolwright "$@" <&3 >&4 2>>"$receipt/stderr" &
    group=$!
    began=$(cut -d. -f1 /proc/uptime)
    status=0
    wait $group 2>/dev/null || status=$?
    case $status in
        124 | 137)
            if [ $(($(cut -d. -f1 /proc/uptime) - began + 1)) -ge "$deadline" ]; then
                kill -KILL -$group 2>/dev/null || :
                echo "poolwright: ended at its deadline of $deadline s" >>"$receipt/stderr"
                status=124
            fi
            ;;
    esac
    trim "$receipt/stdout"
    trim "$receipt/stderr"
    record "exited $status"
    exec 9>&-

    echo "exited $status"
    if [ "$output" = capture ]; then cat <&5; else cat "$receipt/stdout"; fi
    cat "$receipt/stderr" >&2
}

# ask SECONDS ARGV...: a command that only reads, so it needs no lock and no receipt.
ask() {
    cd /
    timeout -k 1 "$@"
}

# save_snapshot SECONDS BASE64-INPUT ARGV...: its output goes straight to the connection.
save_snapshot() {
    deadline=$1 input=$2
    shift 2
    cd /
    status=0
    printf %s "$input" | base64 -d | timeout -k 5 "$deadline" "$@" || status=$?
    [ $status -ne 124 ] || echo "poolwright: ended at its deadline of $deadline s" >&2
    return $status
}

recall() {
    hold_receipt "$1"
    [ -s "$receipt/ending" ] || { echo never-started; return; }
    read -r ending <"$receipt/ending"
    # The output was the point of it, and is gone.
    if [ "$ending" = "exited 0" ] && [ -e "$receipt/captured" ]; then ending=lost; fi
    echo "$ending"
    tail -c $kept_output "$receipt/stdout"
    tail -c $kept_output "$receipt/stderr" >&2
}

# What the login shell or sudo printed comes before these lines.
echo '--poolwright--'
echo '--poolwright--' >&2
"$@"
