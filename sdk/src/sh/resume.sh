# shellcheck shell=bash
is_withdrawn || exit 0
take_back
# The balancer has to notice before the next control plane is withdrawn.
sleep 3
