# shellcheck shell=bash
# Only downloads use the proxy: kubeadm would copy the variables into the control plane's pods.
proxied() {
    (
        if [[ -f /etc/poolwright/proxy.env ]]; then
            while IFS= read -r line; do export "${line?}"; done </etc/poolwright/proxy.env
        fi
        exec "$@"
    )
}

# download URL FILE
download() {
    proxied curl -fsSL --connect-timeout 20 --speed-limit 1024 --speed-time 60 \
        --retry 3 --retry-connrefused -o "$2" -- "$1" || die "cannot download $1"
}
