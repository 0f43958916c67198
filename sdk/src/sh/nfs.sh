# shellcheck shell=bash
# FOLDER; standard input holds the exports.
mkdir -p "$1"
put /etc/exports.d/poolwright.exports 644
systemctl --quiet enable --now nfs-server
exportfs -ra
