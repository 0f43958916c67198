# shellcheck shell=bash
# FOLDER. Prints the snapshot, and leaves none behind.
folder=$1 name=poolwright-backup

clear_away() {
    local file
    for file in "$folder/$name"-*; do
        [[ -f $file ]] || continue
        # Through k3s, which keeps a record of each in the cluster.
        k3s etcd-snapshot delete --etcd-s3=false "${file##*/}" >&2 || true
        rm -f "$file"
    done
}

clear_away
k3s etcd-snapshot save --name $name --etcd-snapshot-compress=false --etcd-s3=false >&2
saved=("$folder/$name"-*)
[[ -f ${saved[0]} ]] ||
    die "k3s has saved no snapshot in $folder; if it uses another folder, name that with \`etcd-snapshot-dir\` under \`server-config\`"
exec <"${saved[0]}"
clear_away </dev/null
cat
