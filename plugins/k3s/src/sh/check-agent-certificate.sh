# shellcheck shell=bash
# An agent gets new certificates only when it starts, so they may end before the servers' do.
file=/var/lib/rancher/k3s/agent/client-kubelet.crt
[[ -f $file ]] || exit 0
openssl x509 -noout -checkend $((30 * 86400)) -in $file >/dev/null && exit
echo "the agent's certificates end within 30 days"
echo "mend: engine renew"
openssl x509 -noout -enddate -in $file
exit 1
