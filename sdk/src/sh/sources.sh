# shellcheck shell=bash
# RUNTIME APT-MIRROR APT-SECURITY-MIRROR CERTIFICATE...; standard input holds the proxy's variables.
set_proxy "$1"
set_authorities "$1" "${@:4}"
set_apt_mirror "$2" "$3"
