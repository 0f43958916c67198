# shellcheck shell=bash
# Standard input holds the configuration.
config=$(cat)
put /etc/poolwright/haproxy.candidate 644 <<<"$config"
haproxy -c -q -f /etc/poolwright/haproxy.candidate || haproxy -c -f /etc/poolwright/haproxy.candidate
put /etc/haproxy/haproxy.cfg 644 haproxy <<<"$config"
drop /etc/poolwright/haproxy.candidate

# A reload keeps open connections.
settle haproxy reload-or-restart
systemctl --quiet enable --now haproxy
