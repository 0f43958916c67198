# shellcheck shell=bash
# SERVICE MACHINE
state=$(systemctl is-active "$1") && exit
case $state in
    inactive) echo "$1 is stopped" ;;
    failed) echo "$1 has failed" ;;
    activating) echo "$1 is starting, or fails whenever it starts" ;;
    *) echo "$1 is not active (${state:-systemd does not say why})" ;;
esac
echo "mend: engine ssh $2 -- sudo systemctl restart $1"
journalctl --quiet --no-pager -o cat -n 20 -u "$1" || true
exit 1
