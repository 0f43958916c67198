# shellcheck shell=bash
# SERVICE NAME. Prints the secret of that name.
data=/var/lib/rancher/k3s/server
password_in() { sed -E 's/^K10[0-9a-f]+::[^:]*://' "$1" | tr -d '\n'; }
datastore() {
    { variables; configuration | sed -E "s/^(datastore-endpoint): *[\"']?(.*[^\"' ])[\"']? *$/\1=\2/"; arguments; } |
        sed -n 's/^datastore-endpoint=//p' | tail -n 1 | tr -d '\n'
}

case $2 in
    server-token) password_in $data/token ;;
    # Where agents have no token of their own, they use the servers'.
    agent-token) if [[ -f $data/agent-token ]]; then password_in $data/agent-token; else password_in $data/token; fi ;;
    datastore-endpoint) datastore ;;
    database-password) datastore | sed -E 's|^[^:]*://[^:]*:(.*)@.*|\1|' ;;
esac
