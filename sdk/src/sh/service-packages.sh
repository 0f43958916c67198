# shellcheck shell=bash
# COMMAND:PACKAGE...
need "$@"
fetch_lists
