# shellcheck shell=bash
# SERVICE VERSION
require_version /usr/local/bin/k3s "$2"
restart "$1"
