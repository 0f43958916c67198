# shellcheck shell=bash
# SERVICE ROLE VERSION ADDRESS ENDPOINT; standard input holds config.yaml.
require_version /usr/local/bin/k3s "$3"

etc=/etc/rancher/k3s
# The last settings that k3s started with, until it has started with the new ones.
proven=/etc/poolwright/k3s-proven.yaml
if [[ -f $etc/config.yaml ]] && grep -qsxF "$(sha256sum $etc/config.yaml)" "${stamp:?}"; then
    cp -p $etc/config.yaml $proven
fi
put $etc/config.yaml 600 "$1"
registries=$etc/poolwright-registries.yaml
if grep -q poolwright-registries $etc/config.yaml; then
    # The step before has written it. This makes it managed.
    # shellcheck disable=SC2094 # `put` reads it all before it replaces anything
    put $registries 600 <$registries
else
    drop $registries
fi

# The cluster may have been given an endpoint since this machine joined.
registration=$etc/config.yaml.d/10-poolwright-registration.yaml
if grep -qs '^server:' $registration; then
    put $registration 600 "$1" <<<"$(sed "s|^server:.*|server: \"https://$5\"|" $registration)"
    unmanage $registration
fi

if [[ -n $4 ]]; then
    read -r _ interface _ < <(ip -o address show to "$4") || die "no interface has the address $4"
    put $etc/config.yaml.d/10-poolwright-interface.yaml 600 "$1" <<<"flannel-iface: \"$interface\""
else
    drop $etc/config.yaml.d/10-poolwright-interface.yaml
fi
for tool in kubectl crictl ctr; do
    command -v $tool >/dev/null || ln -sfn k3s /usr/local/bin/$tool
done

# KillMode=process leaves the pods running while k3s restarts.
put "/etc/systemd/system/$1.service" 644 "$1" <<END
[Unit]
Description=k3s $2
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0
[Service]
Type=notify
ExecStart=/usr/local/bin/k3s $2
Restart=always
RestartSec=5
TimeoutStartSec=infinity
KillMode=process
Delegate=yes
LimitNOFILE=1048576
TasksMax=infinity
[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload

go_back() {
    [[ -f $proven ]] && ! cmp -s $proven $etc/config.yaml || return 0
    put $etc/config.yaml 600 "$1" <$proven
    launch "$1"
    await 120 is_up "$1" || return 0
    note_started "$1"
    echo "$1 does not start with the new settings, and runs with the earlier ones again" >&2
}

# Before it has joined, there is nothing to restart.
if [[ -f $stamp ]]; then
    service=$1
    trap 'go_back "$service"' EXIT
    launch "$1"
    await_ready "$1" stays_up
    trap - EXIT
fi
rm -f $proven
