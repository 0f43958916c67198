# shellcheck shell=bash
key=/etc/apt/keyrings/kubernetes.asc
list=/etc/apt/sources.list.d/kubernetes.list

# fetch_key URL: prints the key.
fetch_key() {
    local text
    text=$(download "$1" - | tr -d '\r\0') || return
    [[ $text == *'BEGIN PGP PUBLIC KEY BLOCK'* ]] || die "$1 is not an armoured OpenPGP key"
    echo "$text"
}

# accepts KEY: whether apt reads the repository with that key.
accepts() {
    put $key 644 <<<"$1"
    unmanage $key
    patiently apt-get -q -o Dir::Etc::SourceList=$list -o Dir::Etc::SourceParts=- \
        -o APT::Get::List-Cleanup=false update && ! grep -q '^Err:' <<<"$said"
}

has_expired() { [[ $said == *EXPKEYSIG* || $said == *'Expired on'* ]]; }

# use_repository HOST MINOR KEY: KEY is a key, its URL, or empty for the repository's own.
use_repository() {
    local repository=$1/core:/stable:/v1.$2/deb/ text=$3 attempt minor later
    [[ -n $text && $text != http* ]] || text=$(fetch_key "${3:-${repository}Release.key}") ||
        die "there is no key for $repository; check \`version\`, \`package-mirror\`, \`package-key\`, \`proxy\` and \`ca-certificates\`"
    put $list 644 <<<"deb [signed-by=$key] $repository /"
    unmanage $list
    for attempt in 1 2 3; do
        sleep $((attempt * 10 - 10))
        accepts "$text" && return
        if has_expired; then
            # All minors share one key, and only those that still get releases publish it with its
            # life extended.
            for ((minor = $2 + 1; minor <= $2 + 12 && ${#3} == 0; minor++)); do
                later=$(fetch_key "$1/core:/stable:/v1.$minor/deb/Release.key" 2>/dev/null) || continue
                [[ $later == "$text" ]] || ! accepts "$later" || return 0
            done
            die "the signing key of $repository has expired; set \`package-key\` to a copy that has been extended, or use \`install: binaries\`"
        fi
        [[ $said != *NO_PUBKEY* && $said != *'Missing key'* ]] ||
            die "the key does not fit the signature of $repository; set \`package-key\` to the key that signs it"
    done
    die "apt cannot read $repository: $(apt_cause "$said")"
}
