# shellcheck shell=bash
# RUNTIME SYSCTLS COMMAND:PACKAGE...
swapoff -a
[[ ! -f /etc/fstab ]] || sed -Ei 's/^\s*[^#[:space:]]\S*\s+\S+\s+swap\s/# &/' /etc/fstab
# systemd also finds swap partitions that fstab does not list.
ln -sfn /dev/null /etc/systemd/system/swap.target

printf '%s\n' overlay br_netfilter | put /etc/modules-load.d/poolwright.conf 644
modprobe -a overlay br_netfilter
put /etc/sysctl.d/90-poolwright.conf 644 <<<"$2"
sysctl -qep /etc/sysctl.d/90-poolwright.conf

need "${@:3}"
fetch_lists
settle "$1" try-restart
