# shellcheck shell=bash
# BINARY VERSION
binary=$1
trap 'rm -f "$binary"' EXIT
require_version "$binary" "$2"
