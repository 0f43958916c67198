# shellcheck shell=bash
# ETCD-HOST SECONDS. Prints the snapshot, which touches no disk here.
# etcd sends lines of JSON with a piece each. The last piece is the SHA-256 of the others.
pieces() {
    SUM=${scratch:?}/stated awk '
        !match($0, /"blob": ?"/) { print "etcd says: " substr($0, 1, 400) >"/dev/stderr"; exit 1 }
        { piece = substr($0, RSTART + RLENGTH); piece = substr(piece, 1, index(piece, "\"") - 1); print piece }
        END { print piece >ENVIRON["SUM"] }'
}

mkfifo "$scratch/copy"
head -c -32 <"$scratch/copy" | openssl dgst -sha256 -binary | base64 >"$scratch/found" &
etcd_call "$1" maintenance/snapshot '{}' "$2" | pieces | base64 -d | tee "$scratch/copy"
wait $!
cmp -s "$scratch/stated" "$scratch/found" || die "etcd's snapshot does not match its own checksum"
