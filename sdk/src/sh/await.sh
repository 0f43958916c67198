# shellcheck shell=bash
# await SECONDS COMMAND...: fails if the command has not succeeded by then.
await() {
    local end=$((SECONDS + $1))
    until "${@:2}"; do ((SECONDS < end)) || return 1; sleep 0.5; done
}
