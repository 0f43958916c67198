# shellcheck shell=bash
# DATABASE. Prints compressed SQL.
as_client mariadb-dump --single-transaction --hex-blob "$1" | gzip
