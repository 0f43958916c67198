# shellcheck shell=bash
# A server whose etcd member is removed exits, and would join again if systemd restarted it.
leaving=/etc/systemd/system/k3s.service.d/poolwright-leaving.conf
printf '[Service]\nRestart=no\n' | put $leaving 644
unmanage $leaving
systemctl --quiet disable k3s
systemctl daemon-reload
