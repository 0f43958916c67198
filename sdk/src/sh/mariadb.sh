# shellcheck shell=bash
# ADDRESS; standard input holds the SQL.
printf '[mysqld]\nbind-address = %s\nskip-name-resolve\n' "$1" |
    put /etc/mysql/mariadb.conf.d/90-poolwright.cnf 644 mariadb
# It cannot bind its address before the network is up.
printf '[Unit]\nWants=network-online.target\nAfter=network-online.target\n' |
    put /etc/systemd/system/mariadb.service.d/poolwright.conf 644 mariadb
settle mariadb restart
systemctl --quiet enable --now mariadb
mariadb --batch --skip-print-query-on-error
