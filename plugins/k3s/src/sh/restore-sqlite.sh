# shellcheck shell=bash
# FILE. k3s takes its authorities from the database when it starts.
server=/var/lib/rancher/k3s/server
(umask 077; mkdir -p $server)
rm -f $server/db/state.db*
tar -C $server -xzf "$1"
sync -f $server
rm "$1"
