# shellcheck shell=bash
# Standard input holds the login.
login=$(cat)
need mariadb:mariadb-client mariadb-dump:mariadb-client >&2

# as_client PROGRAM ARGUMENT...: from 11.4 on, a client that is to verify the server refuses one
# with no TLS, such as Debian 12's. TLS is still used where the server has it.
as_client() { "$1" --defaults-file=<(echo "$login") --skip-ssl-verify-server-cert "${@:2}"; }
