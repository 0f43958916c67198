# shellcheck shell=bash
version_of() { "$1" --version 2>/dev/null | awk 'NR == 1 { print $3 }' || true; }

# require_version BINARY VERSION
require_version() {
    local found
    found=$(version_of "$1")
    [[ $found == "$2" ]] ||
        die "the k3s binary is ${found:-not runnable}, but the cluster file asks for $2; see \`sha256\` and \`artefact\`"
}
