# shellcheck shell=bash
# Standard input holds the machine's token and, for a server, the agents' token.
write_tokens() {
    local file token
    for file in /etc/rancher/k3s/{token,agent-token}; do
        read -r token || break
        put "$file" 600 <<<"$token"
        unmanage "$file"
    done
}
