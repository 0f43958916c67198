# shellcheck shell=bash
# VERSION KUBELET-FLAGS CNI; standard input holds a part of the kubelet's configuration, or nothing.
settings=$(cat)
check_version "$1" kubeadm kubelet kubectl

if [[ $3 == flannel && ! -e /opt/cni/bin/bridge ]]; then
    need /usr/lib/cni/bridge:containernetworking-plugins
    mkdir -p /opt/cni/bin
    cp /usr/lib/cni/{host-local,loopback,portmap,bridge} /opt/cni/bin/
fi

# The packages bring these two files; bare binaries do not.
units=/usr/lib/systemd/system
if ! systemctl cat kubelet.service &>/dev/null; then
    put $units/kubelet.service.d/10-kubeadm.conf 644 kubelet <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
    --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
END
    put $units/kubelet.service 644 kubelet <<'END'
[Unit]
Description=Kubernetes node agent
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=5
[Install]
WantedBy=multi-user.target
END
    unmanage $units/kubelet.service
    unmanage $units/kubelet.service.d/10-kubeadm.conf
fi

flags=$2 part=/etc/poolwright/kubelet.conf.d/50-poolwright.conf
if [[ -n $settings ]]; then
    put $part 644 kubelet <<<"$settings"
    # This flag has to go in the image's variable, whose own flags would be lost.
    [[ -n $flags || ! -e /etc/default/kubelet ]] ||
        flags=$(sed -En "s/^KUBELET_EXTRA_ARGS=([\"']?)(.*)\1\s*$/\2/p" /etc/default/kubelet | tail -1)
    flags="--config-dir=${part%/*} $flags"
else
    drop $part kubelet
fi

override=/etc/systemd/system/kubelet.service.d/90-poolwright.conf
if [[ -n $flags ]]; then
    put /etc/poolwright/kubelet.env 644 kubelet <<<"KUBELET_EXTRA_ARGS=$flags"
    printf '[Service]\nEnvironmentFile=/etc/poolwright/kubelet.env\n' | put $override 644 kubelet
else
    drop $override kubelet
    drop /etc/poolwright/kubelet.env
fi

running=$(systemctl show -P MainPID kubelet)
[[ $running == 0 || /proc/$running/exe -ef $(command -v kubelet) ]] || owe kubelet
settle kubelet try-restart
systemctl --quiet enable kubelet
! is_node || confirm_kubelet
