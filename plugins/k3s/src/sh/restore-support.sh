# shellcheck shell=bash
# FILE DATABASE
as_client mariadb -e "DROP DATABASE IF EXISTS $2; CREATE DATABASE $2"
gzip -dc <"$1" | as_client mariadb "$2"
rm "$1"
