# shellcheck shell=bash
# Prints a tar archive of `db` and `token`.
server=/var/lib/rancher/k3s/server copy=/var/lib/poolwright/sqlite-copy
trap 'rm -rf $copy' EXIT
rm -rf $copy
(umask 077; mkdir -p $copy/db)

# Every image with cloud-init has Python, and SQLite's backup call lets k3s go on writing.
if python3 -c 'import sqlite3' 2>/dev/null; then
    python3 - $server/db/state.db $copy/db/state.db <<'END'
import sqlite3, sys
live = sqlite3.connect(f"file:{sys.argv[1]}?mode=rw", uri=True, timeout=60)
copy = sqlite3.connect(sys.argv[2])
live.backup(copy)
copy.close()
END
else
    # The database's files agree with each other only while k3s is stopped.
    trap 'rm -rf $copy; systemctl start --no-block k3s' EXIT
    systemctl stop k3s
    cp -p $server/db/state.db* $copy/db/
    launch k3s
    await_ready k3s
fi
tar -cz -C $copy db -C $server token
