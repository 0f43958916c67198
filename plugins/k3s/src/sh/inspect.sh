# shellcheck shell=bash
# SERVICE ENDPOINT. Prints facts, and then the settings from the weakest to the strongest.
data=/var/lib/rancher/k3s
as_documents() { while IFS= read -r pair; do echo ---; field "${pair%%=*}" "${pair#*=}"; done; }

field program "$(command_line | sed -n 1p)"
truth etcd test -d $data/server/db/etcd -a ! -f $data/server/db/state.db
truth registries test -s /etc/rancher/k3s/registries.yaml
truth endpoint curl -fs --noproxy '*' --max-time 10 --cacert $data/server/tls/server-ca.crt "https://$2/cacerts"
field vip "$(vip_of $data/agent/pod-manifests)"
variables | as_documents
configuration
arguments | as_documents
