# shellcheck shell=bash
# MACHINE
answer=$(api /readyz --max-time 7 2>&1) && exit
echo "the API server is not ready"
echo "mend: engine ssh $1 -- sudo systemctl restart k3s"
grep -E '^(\[-\]|curl:)' <<<"$answer" || true
journalctl --quiet --no-pager -o cat -n 20 -u k3s || true
exit 1
